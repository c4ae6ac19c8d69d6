import pytest

from cdc_engine.offsets import MemoryStore
from cdc_engine.offsets.contract import OffsetStoreContract, SharedStoreContract, SqlStoreContract
from tests.offsets import places

SQL = ["sqlite", "postgres", "pgbouncer", "mariadb"]
SLOW = [pytest.param(kind, marks=pytest.mark.long) for kind in ("mysql", "sqlalchemy-mysql")]


class TestMemory(SharedStoreContract):
    store = MemoryStore()

    def connect(self):
        return self.store


class Placed:
    @pytest.fixture(autouse=True)
    def place(self, kind, tmp_path):
        self.kind, self.url = kind, places.url_of(kind, tmp_path)

    def connect(self):
        return places.open_store(self.kind, self.url)


@pytest.mark.parametrize("kind", ["file", "redis", "mongodb"])
class TestShared(Placed, SharedStoreContract):
    pass


@pytest.mark.parametrize("kind", [*SQL, *(f"sqlalchemy-{kind}" for kind in SQL), *SLOW])
class TestSql(Placed, SqlStoreContract):
    def execute(self, connection, query):
        places.execute(connection, query)

    def column(self, connection, query):
        return [row[0] for row in places.execute(connection, query)]


class DictStore:
    def __init__(self):
        self.states = {}

    def load(self, name):
        return self.states.get(name)

    def save(self, name, state):
        self.states[name] = state


class TestTwoMethods(OffsetStoreContract):
    store = DictStore()

    def connect(self):
        return self.store


class IgnoresCase(DictStore):
    def load(self, name):
        return super().load(name.lower())

    def save(self, name, state):
        super().save(name.lower(), state)


class Truncates(DictStore):
    def save(self, name, state):
        super().save(name, state[:65535])


class AlwaysSwaps(MemoryStore):
    def swap(self, key, expected, record):
        self._records[key] = record
        return True


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (IgnoresCase, "test_names_are_kept_apart_exactly"),
        (Truncates, "test_a_large_state_stays_whole"),
        (AlwaysSwaps, "test_a_swap_needs_the_stored_version"),
        (AlwaysSwaps, "test_one_of_several_rivals_creates_a_record"),
    ],
)
def test_the_suite_finds_a_broken_store(broken, test):
    suite, store = SharedStoreContract(), broken()
    suite.connect = lambda: store
    suite.setup_method()
    with pytest.raises(AssertionError):
        getattr(suite, test)()
