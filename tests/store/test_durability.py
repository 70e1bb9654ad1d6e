"""Kills, races and a full disk, with real processes."""

import errno
import os
from functools import partial
from pathlib import Path

import pytest

from pytest_decodeaudit import EvidenceError, Model, compare, record_trace
from pytest_decodeaudit.evidence import trace_units
from pytest_decodeaudit.store.files import Record
from pytest_decodeaudit.store.folder import Store
from tests.processes import forks_with_threads, kill_at, needs_fork, run_together

ROWS, UNIT = 336, 8
pytestmark = [needs_fork, forks_with_threads]


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_units, "UNIT_ROWS", UNIT)
    monkeypatch.setenv("AGENT_LOG", str(path := tmp_path / "log"))
    path.touch()
    return lambda: [line.split() for line in path.read_text().splitlines()]


def record(store):
    model = Model(
        adapter="logging_agent.py",
        revision="1",
        root=Path(__file__).parent,
        device="cpu",
        store=store,
    )
    return record_trace(model, "bart")


def test_twenty_kills_lose_nothing_finished(tmp_path, log):
    store, finished = tmp_path / "store", {}
    for step in range(20):  # at each question of a unit and each step of its save, and on
        kill_at(step, r"/log$|\.parts/", partial(record, store))
        now = {path: Record.read(path).run for path in store.rglob("*.safetensors")}
        assert finished.items() <= now.items()
        finished = now
    before, trace = len(log()), record(store)
    assert finished
    assert not trace.origin.recorded
    assert len(log()) - before == ROWS - UNIT * len(finished)
    assert compare(trace, record(tmp_path / "clean")).tier == "identical"


@pytest.mark.parametrize("refresh", [False, True])
def test_eight_processes_share_one_trace_and_repeat_nothing(tmp_path, log, refresh):
    expected = record(tmp_path / ("store" if refresh else "clean"))
    store = Store(tmp_path / "store", refresh=refresh)
    run_together([partial(record, store)] * 8, trace_units, "ask")
    workers, questions = zip(*log()[ROWS:], strict=True)
    assert len(questions) == len(set(questions)) == ROWS
    assert len(set(workers)) == 8
    assert compare(record(Store(store.root, offline=True)), expected).tier == "identical"
    assert not list(store.root.rglob("*.parts"))


@pytest.mark.parametrize("writes", [5, ROWS // UNIT], ids=["in-a-unit", "in-the-trace"])
def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, log, monkeypatch, writes):
    left = iter(range(writes))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", sync)
        with pytest.raises(
            EvidenceError, match=r"Could not write .*No space left.*Finished work is kept"
        ):
            record(tmp_path / "store")
    assert not list(tmp_path.rglob("*.tmp"))
    before = len(log())
    record(tmp_path / "store")
    assert len(log()) - before == ROWS - UNIT * writes


def test_two_refreshes_of_one_trace_both_finish(tmp_path, log):
    expected = record(tmp_path / "store")
    refreshes = [partial(record, Store(tmp_path / "store", refresh=True)) for _ in range(2)]
    run_together(refreshes, trace_units, "ask")
    assert compare(record(Store(tmp_path / "store", offline=True)), expected).tier == "identical"
