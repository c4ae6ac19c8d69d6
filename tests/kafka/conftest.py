import pytest

from tests.kafka.broker import Broker
from tests.postgres.conftest import db

__all__ = ["db"]


@pytest.fixture
def broker():
    with Broker() as running:
        yield running
