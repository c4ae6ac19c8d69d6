import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.helpers import PATIENCE

ROOT = Path(__file__).parents[2]
_MAIN = "import sys; from cdc_engine.cli import main; sys.exit(main())"
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@contextmanager
def python(*arguments):
    """A process that is killed when the block ends."""
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, text=True, **_PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


def started(source, target, *options):
    return python("-c", _MAIN, "replicate", source, target, "--name", "copy", *options)


def command(source, target, *options):
    """Run `cdc-engine replicate` to its end. Returns its exit code and all that it printed."""
    with started(source, target, *options) as process:
        output = "".join(process.communicate(timeout=2 * PATIENCE))
    return process.returncode, output


@contextmanager
def example(name, *urls):
    """The block runs while the example waits for Enter."""
    with python("-c", f"import runpy; runpy.run_path('docs/examples/{name}.py')", *urls) as process:
        assert "Enter" in process.stdout.readline(), process.stderr.read()
        yield
        _, errors = process.communicate("\n", PATIENCE)
        assert process.returncode == 0, errors
