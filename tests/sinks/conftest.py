from tests.postgres.conftest import db

__all__ = ["db"]
