import pytest
from playwright.sync_api import sync_playwright

from tests.mysql import server as mysql
from tests.mysql.database import MySQLDatabase
from tests.postgres.conftest import db, own_db  # noqa: F401
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server
from tests.support import install

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(
    params=["postgres", "mariadb-stock", pytest.param("mysql-stock", marks=pytest.mark.long)]
)
def sql_db(request):
    if request.param == "postgres":
        database = PostgresDatabase(common_server())
    else:
        database = MySQLDatabase(mysql.common_server(request.param))
    with database:
        yield database


@pytest.fixture
def browser():
    program = install.debian_program("chromium", "chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()
