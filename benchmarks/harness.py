"""Runs the timed process, and prints results."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cdc_engine


class Result(NamedTuple):
    rate: float
    """Events a second, from the first to the last."""
    cpu_per_event: float
    megabytes: float
    first_event: float
    """Seconds from starting the process."""
    last_event: float
    compiled: bool


def run_consumer(source, expected, plain=False, **options):
    """Drain that many events in a new process. `plain` leaves the mypyc builds out."""
    with tempfile.TemporaryDirectory() as folder:
        skipped = shutil.ignore_patterns(*(["*.so", "*.pyd"] if plain else []))
        shutil.copytree(cdc_engine.__path__[0], Path(folder, "cdc_engine"), ignore=skipped)
        script = shutil.copy(Path(__file__).with_name("consumer.py"), folder)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        arguments = {"source": source, "expected": expected, "launched": time.time(), **options}
        command = [sys.executable, script, json.dumps(arguments)]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=1800).stdout
    return json.loads(output)


def consume(source, expected, **options):
    return Result(**run_consumer(source, expected, **options))


def median(results):
    return Result(*map(statistics.median_low, zip(*results, strict=True)))


def report(label, rate, peer=None, result=None):
    line = f"{label:<46}{rate:>10,.0f}/s" + (f"{rate / peer:>7.1f}x" if peer else " " * 8)
    if result:
        line += f"{result.cpu_per_event * 1e6:>7.1f} µs CPU{result.megabytes:>6.0f} MB"
        line += f"  first event after {result.first_event:.2f} s"
    print(line, flush=True)


def measure(label, run, runs, peer=None, **options):
    """Report the median of that many calls of `run`."""
    result = median([run(**options) for _ in range(runs)])
    report(label + ("" if result.compiled else ", plain Python"), result.rate, peer, result)
    return result


def chosen(description, cases, rows):
    """The cases that the command line names, or all of them, each with its rows and runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases:
        print(f"\n{name}:", flush=True)
        yield name, int(rows * arguments.scale), arguments.runs
