import pytest

from tests.support import servers

pytest.register_assert_rewrite("tests.support.helpers")


@pytest.fixture(scope="session", autouse=True)
def stop_shared_servers():
    with servers.running:
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each slow server's tests on one worker, so that it is started only once."""
    for item in items:
        for server in ("mongodb", "mysql", "mariadb"):
            named = server in item.name or item.path.parent.name == server
            if named and not item.get_closest_marker("long"):
                item.add_marker(pytest.mark.xdist_group(server.replace("mariadb", "mysql")))
                break
