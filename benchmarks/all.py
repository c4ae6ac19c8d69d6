"""The whole matrix. Arguments such as `--runs 1` go to every module."""

import subprocess
import sys

MODULES = "postgres interfaces mysql mongodb replication unlogged web production"

for module in MODULES.split():
    print(f"\n# {module}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *sys.argv[1:]], check=True)
