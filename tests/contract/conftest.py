"""Every test in this folder runs against every kind of source."""

import pytest

from tests.postgres import database as postgres

# Each maps a name to a function that returns a `Database`.
KINDS = {
    **postgres.KINDS,
}


@pytest.fixture(params=KINDS)
def db(request):
    with KINDS[request.param]() as database:
        yield database
