"""Forked processes that die, or meet, at a chosen point of their work."""

import multiprocessing
import os
import re
import signal
import sys
from itertools import count

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
forks_with_threads = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def start(work):
    def child():
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # the parent's threads do not survive a fork
        work()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    return process


def kill_at(step, pattern, work):
    """Kill the work at a step, counted from 0: on creating a file, or before moving or deleting it.

    Only the paths that match count. A save takes three steps.
    """
    steps = count()

    def watch(event, arguments):
        creates = event == "open" and arguments[2] & os.O_CREAT
        changes = creates or event in ("os.rename", "os.remove")
        if changes and re.search(pattern, str(arguments[0])) and next(steps) == step:
            if creates:
                os.open(arguments[0], arguments[2])
            os.kill(os.getpid(), signal.SIGKILL)

    process = start(lambda: sys.addaudithook(watch) or work())
    process.join()
    assert process.exitcode == -signal.SIGKILL


def run_together(works, owner, name):
    """None goes on from its first call of `owner.name` before all have come that far."""
    barrier = multiprocessing.get_context("fork").Barrier(len(works))
    real, calls = getattr(owner, name), count()

    def meeting(*arguments):
        if next(calls) == 0:
            barrier.wait(120)
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, meeting)
        processes = [start(work) for work in works]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(works)
