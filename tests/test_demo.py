import subprocess
import sys

COMMAND = "import sys; from cdc_engine.cli import main; sys.exit(main(['demo']))"


def test_the_demo_shows_each_change_and_cleans_up():
    done = subprocess.run(
        [sys.executable, "-c", COMMAND], capture_output=True, text=True, check=True
    )
    assert [line.split()[0] for line in done.stdout.splitlines() if "table=" in line] == [
        f"op={op}" for op in "rcud"
    ]
    assert "removed" in done.stdout
