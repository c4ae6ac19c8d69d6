import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Properties;

/**
 * Runs Debezium's engine with a properties file. With a count it only counts, and then prints how
 * many records came after the first batch, the seconds and the CPU seconds that they took. With no
 * count it prints every record as a JSON line. With a count and "delays", it first prints the
 * microseconds from each record's commit to its arrival. SIGTERM stops it cleanly.
 */
public class Peer {
    static long seen, firstBatch, startedAt, cpuAtStart;

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().get().toNanos();
    }

    static long delay(String value) {
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        int at = value.indexOf("\"ts_us\":") + 8;
        return now - Long.parseLong(value, at, value.indexOf(',', at), 10);
    }

    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        properties.load(new FileReader(arguments[0], StandardCharsets.UTF_8));
        long count = arguments.length > 1 ? Long.parseLong(arguments[1]) : 0;
        StringBuilder delays = arguments.length > 2 ? new StringBuilder() : null;
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        DebeziumEngine<ChangeEvent<String, String>> engine = DebeziumEngine.create(Json.class)
            .using(properties)
            .using((succeeded, message, error) -> {
                System.err.println(message);
                if (error != null) error.printStackTrace();
                Runtime.getRuntime().halt(succeeded ? 0 : 1);
            })
            .notifying((records, committer) -> {
                for (ChangeEvent<String, String> record : records) {
                    if (delays != null) delays.append(delay(record.value())).append(' ');
                    if (count == 0) {
                        out.println("{\"topic\":\"" + record.destination() + "\",\"key\":"
                            + record.key() + ",\"value\":" + record.value() + "}");
                    }
                }
                if (!records.isEmpty()) committer.markProcessed(records.get(records.size() - 1));
                committer.markBatchFinished();
                if (seen == 0) {
                    firstBatch = records.size();
                    startedAt = System.nanoTime();
                    cpuAtStart = cpuNanos();
                }
                seen += records.size();
                if (count > 0 && seen >= count) {
                    if (delays != null) out.println(delays);
                    out.println((seen - firstBatch) + " " + (System.nanoTime() - startedAt) / 1e9
                        + " " + (cpuNanos() - cpuAtStart) / 1e9);
                    Runtime.getRuntime().halt(0);
                }
            })
            .build();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                engine.close();
            } catch (Exception error) {
                error.printStackTrace();
            }
        }));
        engine.run();
    }
}
