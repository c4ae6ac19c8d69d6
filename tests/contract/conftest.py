"""Every test in this folder runs against every kind of source."""

import pytest

from tests.support.database import all_kinds

KINDS = all_kinds()


@pytest.fixture(params=KINDS)
def db(request):
    with KINDS[request.param]() as database:
        yield database
