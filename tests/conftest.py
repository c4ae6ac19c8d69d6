import pytest

from tests.support import servers

pytest.register_assert_rewrite("tests.support.helpers")


@pytest.fixture(scope="session", autouse=True)
def stop_shared_servers():
    with servers.running:
        yield
