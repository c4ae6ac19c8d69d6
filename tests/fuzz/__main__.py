"""Feeds damaged input to the decoders, which must give a result or a `CDCError`. Needs no server.

An input depends only on the seed, the target and its number, so a finding can be run again.
"""

import argparse
import faulthandler
import resource
import secrets
import sys
import time
import traceback
from collections import Counter

from tests.fuzz import kafka, mongodb, mysql, postgres
from tests.fuzz.target import CPU_SECONDS, MOST_BYTES, OverLimit, is_refused

TARGETS = {t.name: t for source in (mysql, postgres, mongodb, kafka) for t in source.targets()}


def fuzz(targets, seed, seconds, cases):
    """Gives each target the same time, and returns the number of findings."""
    spent, tried, refused, findings = dict.fromkeys(targets, 0.0), Counter(), Counter(), set()
    deadline = time.monotonic() + seconds
    while spent and (started := time.monotonic()) < deadline:
        name = min(spent, key=spent.get)
        number = cases[tried[name]]
        # Compiled code takes no signals, so a hang there ends the process with a traceback.
        faulthandler.dump_traceback_later(20 * CPU_SECONDS, exit=True)
        try:
            refused[name] += is_refused(*TARGETS[name].case(seed, number))
        except (Exception, OverLimit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [(f.filename, f.lineno) for f in frames if "cdc_engine" in f.filename][-1:]
            if (finding := (name, type(error), *place)) not in findings:
                findings.add(finding)
                print(f"\npython -m tests.fuzz --seed {seed} --target {name} --case {number}")
                print("".join(traceback.format_exception(error, limit=-5))[:3000], flush=True)
        spent[name] += time.monotonic() - started
        tried[name] += 1
        if tried[name] == len(cases):
            del spent[name]
    faulthandler.cancel_dump_traceback_later()
    for name in targets:
        print(f"{name:20} {tried[name]:9,} inputs {refused[name]:9,} refused")
    return len(findings)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--case", type=int, help="run only the input with this number")
    options = parser.parse_args()
    faulthandler.enable()
    # A huge allocation then raises MemoryError, even if its pages are never touched.
    resource.setrlimit(resource.RLIMIT_DATA, (8 * MOST_BYTES, 8 * MOST_BYTES))
    cases = range(sys.maxsize) if options.case is None else [options.case]
    print(f"Seed {options.seed}", flush=True)
    findings = fuzz(options.target or list(TARGETS), options.seed, options.seconds, cases)
    return f"Findings: {findings}" if findings else 0


if __name__ == "__main__":
    sys.exit(main())
