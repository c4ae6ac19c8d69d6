import secrets
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from cdc_engine import ConfigurationError, Engine, retry
from cdc_engine.offsets import store_from_url
from cdc_engine.offsets.sqlalchemy import SQLAlchemyStore
from tests.offsets import places
from tests.support.helpers import PATIENCE, drain

DIALECTS = ["sqlite", "postgres", "mariadb"]


class Base(DeclarativeBase):
    pass


class Seen(Base):
    __tablename__ = "seen_by_sessions"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)


@pytest.fixture(params=DIALECTS)
def url(request, tmp_path):
    url = places.url_of(request.param, tmp_path)
    database = places.alchemy(url, poolclass=sa.NullPool)
    Base.metadata.create_all(database)
    yield url
    Base.metadata.drop_all(database)


def run(db, store, handler, name=None, **options):
    engine = Engine(db.url, name=name or db.name, offsets=store, **options)
    engine.on_change(handler)
    engine.run(until_caught_up=True, timeout=PATIENCE)


def seen(url):
    return [id for (id,) in places.committed(url, "SELECT id FROM seen_by_sessions ORDER BY id")]


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT", "max_overflow": 0}])
def test_a_session_commits_only_with_the_position(db, url, options):
    store, left_open = SQLAlchemyStore(places.alchemy(url, pool_size=1, **options)), []

    def handle(event):
        id, session = event.key["id"], Session(store.connection())
        session.add(Seen(id=id))
        session.flush()
        if id == 2:
            session.commit()
            raise ValueError("after its commit")
        if id == 3:
            session.rollback()
        if id == 4:
            session.add(Seen(id=1))
            session.flush()
        left_open.append(session)
        if id != 5:
            session.commit()

    db.insert("items", range(1, 7))
    run(db, store, handle, on_error=retry(0, then="skip"))
    assert seen(url) == [1, 5, 6]
    assert drain(db.url, db.name, offsets=store) == []


@pytest.mark.parametrize("action", ["commit", "rollback", "close"])
def test_a_handler_cannot_end_the_transaction(db, url, action):
    store = SQLAlchemyStore(places.alchemy(url))

    def handle(event):
        store.connection().execute(sa.insert(Seen).values(id=1))
        getattr(store.connection(), action)()

    db.insert("items", [1])
    with pytest.raises(ConfigurationError, match="Leave that to the engine"):
        run(db, store, handle, on_error=retry(0, then="skip"))
    assert seen(url) == []
    assert len(drain(db.url, db.name, offsets=store)) == 1


def test_it_shares_positions_with_the_plain_store(url):
    name = secrets.token_hex(5)
    with closing(SQLAlchemyStore(places.alchemy(url))) as store:
        store.save(name, b"state")
    with closing(store_from_url(url)) as plain:
        assert plain.load(name) == b"state"


def test_sqlite_with_the_begin_event_that_sqlalchemy_recommends(db, tmp_path):
    url = places.url_of("sqlite", tmp_path)
    database = places.alchemy(url)
    Base.metadata.create_all(database)
    sa.event.listen(database, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    store = SQLAlchemyStore(database)
    db.insert("items", [1, 2])
    run(db, store, lambda event: store.connection().execute(sa.insert(Seen).values(event.key)))
    assert seen(url) == [1, 2]
    assert drain(db.url, db.name, offsets=database) == []


def test_a_server_that_commits_lazily(db):
    db.sql(f"ALTER DATABASE {db.name} SET synchronous_commit = off")
    with closing(SQLAlchemyStore(places.alchemy(db.url))) as store:
        store.load("name")
        durable = "current_setting('synchronous_commit') = 'on'"
        db.sql(f"ALTER TABLE cdc_engine.offsets ADD CHECK ({durable})")
        store.save("name", b"state")
        assert store.load("name") == b"state"


@pytest.mark.parametrize(
    ("engine", "advice"),
    [("sqlite:///offsets.db", "create_engine"), (sa.create_engine("sqlite://"), "needs a file")],
)
def test_what_cannot_hold_a_position_is_refused(engine, advice):
    with pytest.raises(ConfigurationError, match=advice):
        SQLAlchemyStore(engine)
