"""Goes on where a stopped Debezium left off. Run it beside connector.json and offsets.dat."""

from pathlib import Path

from cdc_engine import ChangeEvent, Engine

engine = Engine.from_debezium("connector.json", start_at=Path("offsets.dat"))


@engine.on_change
def show(event: ChangeEvent) -> None:
    print(event.topic, event.to_json().decode(), flush=True)


if __name__ == "__main__":
    engine.run()
