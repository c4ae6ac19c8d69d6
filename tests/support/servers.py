"""Servers that are started on first use and shared by the rest of the test run."""

import functools
from contextlib import ExitStack

running = ExitStack()


def shared_server(build):
    """Decorates a function that returns a server as a context manager."""
    return functools.cache(lambda *arguments: running.enter_context(build(*arguments)))
