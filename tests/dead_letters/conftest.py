from tests.offsets.conftest import db

__all__ = ["db"]
