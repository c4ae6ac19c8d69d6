import os
import subprocess
import sys
from pathlib import Path

from tests.support.helpers import PATIENCE

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_the_producers_changes_reach_the_consumer(db, broker):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, total numeric(9, 2))")
    db.sql("INSERT INTO orders VALUES (1, 42.5)")
    env = os.environ | {"DATABASE_URL": db.url, "KAFKA_URL": broker.url}

    def run(name):
        command = [sys.executable, EXAMPLES / name, "--until-caught-up"]
        return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE)

    run("kafka_producer.py")
    assert run("kafka_consumer.py") == "r {'id': 1, 'total': Decimal('42.50')}\n"
