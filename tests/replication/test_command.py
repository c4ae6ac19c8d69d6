import pytest

from cdc_engine import ConfigurationError
from cdc_engine.sinks.replication import Replication
from tests.replication.conftest import into, rows
from tests.replication.processes import command, started
from tests.support.helpers import PATIENCE


@into("sqlite")
def test_from_the_first_copy_to_the_cutover(source, target):
    for table in ("items", "other"):
        source.create(table)
    source.insert("items", range(5))

    def run(*options):
        return command(source.url, target.url, "--tables", "items", *options)

    code, output = run("--until-caught-up")
    assert (code, "5 rows copied" in output) == (0, True), output
    assert not target.sql("SELECT 1 FROM sqlite_master WHERE name = 'other'")

    with started(source.url, target.url, "--tables", "items") as live:
        assert "lag 0.0 s" in next(line for line in live.stderr if line.startswith("streaming"))
        source.delete("items", 0)
        code, output = run("--verify")
        assert (code, "public.items: 4 rows, equal" in output) == (0, True), output
        live.terminate()
        assert live.wait(PATIENCE) == 0

    target.sql("UPDATE items SET n = 1 WHERE id = 3")
    code, output = run("--verify")
    assert (code, "1 different (keys: 3)" in output) == (1, True), output
    assert run("--resnapshot", "--verify")[0] == 0
    assert run("--drop")[0] == 0
    assert source.slots() == []
    assert rows(target, "items") == rows(source, "items")


@into("sqlite")
def test_a_refusal_is_one_message(source, target):
    source.create("items")
    target.sql("CREATE TABLE items AS SELECT 1 AS id")
    code, output = command(source.url, target.url, "--quiet")
    assert code != 0
    assert output.startswith("cdc-engine: The target's table items has rows"), output


@pytest.mark.parametrize(
    "source_url, target_url, options, cause",
    [
        ("postgresql://db/shop", "copy.db", {}, "sqlite:///copy.db"),
        ("postgresql://db/shop", "oracle://me:hunter2@db/x", {}, "oracle:// is no target"),
        ("postgresql://db/shop", "mysql://me:hunter2@db", {}, "Name the target's database"),
        ("postgresql://db/shop", "sqlite://", {}, "needs a file"),
        ("postgresql://db/shop", "mongodb://db/shop", {}, "MongoDB replicates to MongoDB"),
        ("mongodb://db/shop", "sqlite:///copy.db", {}, "MongoDB replicates to MongoDB"),
        ("mysql://db/shop", "postgres://db/shop", {"two_way": True}, "PostgreSQL on both sides"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_before_connecting(
    source_url, target_url, options, cause
):
    with pytest.raises(ConfigurationError, match=cause) as caught:
        Replication(source_url, target_url, name="copy", **options)
    assert "hunter2" not in str(caught.value)


def test_its_repr_shows_no_password():
    copy = Replication("postgres://me:hunter2@a/x", "mysql+pymysql://me:hunter2@b/y", name="copy")
    assert "b/y" in repr(copy)
    assert "hunter2" not in repr(copy)
