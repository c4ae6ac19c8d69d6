from tests.cli.conftest import cli  # noqa: F401
from tests.postgres.conftest import db  # noqa: F401
