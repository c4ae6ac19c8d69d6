from tests.kafka.conftest import broker, db

__all__ = ["broker", "db"]
