"""What is fuzzed, and the limits that each input must stay within."""

import resource
import signal
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from cdc_engine import CDCError
from tests.fuzz.mutations import damaged

CPU_SECONDS = 3
MOST_BYTES = 64 << 20


class OverLimit(BaseException):
    """No `Exception`, so that no decoder can catch it."""


@dataclass
class Target:
    name: str
    seeds: list[tuple[Callable, list[bytes]]]
    """Valid messages, each with the function that decodes them and returns their items."""
    text: bool = False

    def case(self, seed, number):
        random = Random(f"{seed}/{self.name}/{number}")
        decode, messages = random.choice(self.seeds)
        return decode, damaged(random, messages, random.choice(self.seeds)[1], self.text)


def _too_slow(*_):
    raise OverLimit(f"it took more than {CPU_SECONDS} s")


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def is_refused(decode, messages):
    """Raises for all but a result or one of our errors, within the limits."""
    signal.signal(signal.SIGPROF, _too_slow)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    before = _peak_bytes()
    try:
        decode(messages)
        refused = False
    except CDCError:
        refused = True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if (growth := _peak_bytes() - before) > MOST_BYTES:
        raise OverLimit(f"it took {growth >> 20} MB")
    return refused


def written(items):
    """What was decoded must also serve a handler and a sink."""
    for item in items:
        if hasattr(item, "to_json"):
            item.to_json(), item.key_json(), item.id, item.changed
    return items
