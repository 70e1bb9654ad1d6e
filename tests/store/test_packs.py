"""Packs of draws under kills, races, damage and a full disk, with real processes."""

import errno
import os
import shutil
from contextlib import contextmanager
from functools import partial

import pandas as pd
import pytest

from pytest_decodeaudit import EvidenceError, Model, draw_samples, matches
from pytest_decodeaudit.evidence import progress
from pytest_decodeaudit.store import formats
from pytest_decodeaudit.store.folder import Store
from tests.processes import forks_with_threads, kill_at, needs_fork, run_together

pytest.importorskip("torch")

from pytest_decodeaudit.models.sampling import slots

PROMPTS = [f"Prompt {n}" for n in range(40)]
pytestmark = forks_with_threads


@pytest.fixture(scope="module")
def record(tiny_model):
    def record(
        store,
    ):
        model = Model(tiny_model, store=store, device="cpu")
        return draw_samples(model, PROMPTS, ["topp0.9"], draws_per_prompt=4, max_new_tokens=4)

    return record


@pytest.fixture(scope="module")
def clean(record, tmp_path_factory):
    """The draws of an untroubled run."""
    return record(tmp_path_factory.mktemp("clean"))


@contextmanager
def small_steps():
    """Each draw is saved by itself, which is slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slots, "_MOST_ROWS", 4)
        patch.setattr(progress, "_SHORTEST_WAIT", 0)
        patch.setattr(progress, "_WAIT_SHARE", 0)
        yield


def packs(store, kind="draws"):
    return sorted(store.glob(f"*/samples/{kind}-*/*.parquet"))


def same(one, other):
    weights = (samples.weights("topp0.9").values for samples in (one, other))
    return one.completions == other.completions and next(weights) == pytest.approx(
        next(weights), rel=1e-3
    )


@needs_fork
def test_a_kill_at_any_step_loses_nothing_finished(record, clean, tmp_path, drawn_rows):
    store, finished = tmp_path / "store", {}
    # A draw takes six steps, with its scores. Each run finishes one or more, and dies in the next.
    for step in range(6, 18):
        with small_steps():
            kill_at(step, "/(draws|scores)-", partial(record, store))
        now = {path: path.read_bytes() for path in packs(store)}
        assert finished.items() < now.items()
        finished = now
    kept = pd.read_parquet(packs(store)[0].parent)
    assert not kept.duplicated(["prompt_key", "decoder", "index"]).any()
    drawn_rows.clear()
    assert same(record(store), clean)
    assert len(drawn_rows) == len(clean) - len(kept)


@needs_fork
def test_four_processes_share_the_draws_and_repeat_none(record, clean, tmp_path):
    store = tmp_path / "store"
    with small_steps():
        run_together([partial(record, store)] * 4, progress.Saver, "add")
    assert len(pd.read_parquet(packs(store)[0].parent)) == len(clean)
    assert same(record(Store(store, offline=True)), clean)


@needs_fork
def test_two_refreshes_of_one_store_both_finish(record, clean, tmp_path):
    record(tmp_path)

    def refresh():
        assert same(record(Store(tmp_path, refresh=True)), clean)

    with small_steps():
        run_together([refresh] * 2, progress.Saver, "add")
    assert same(record(Store(tmp_path, offline=True)), clean)


@pytest.mark.parametrize("writes", [6, 7], ids=["in-scores", "in-draws"])
def test_a_full_disk_is_named_and_the_run_resumes(
    record, clean, tmp_path, monkeypatch, drawn_rows, writes
):
    left = iter(range(writes))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with small_steps(), monkeypatch.context() as full:
        full.setattr(os, "fsync", sync)
        with pytest.raises(EvidenceError, match=r"No space left.*Finished work is kept"):
            record(tmp_path)
    assert not list(tmp_path.rglob("*.tmp"))
    kept = len(pd.read_parquet(packs(tmp_path)[0].parent))
    drawn_rows.clear()
    resumed = record(tmp_path)
    assert 0 < kept == len(resumed) - len(drawn_rows)
    assert same(resumed, clean)


def test_many_prompts_share_a_file_that_pandas_reads(record, tmp_path):
    samples = record(tmp_path)
    table = pd.read_parquet(packs(tmp_path)[0].parent)
    assert len(packs(tmp_path)) < len(PROMPTS) / 4
    assert sorted(zip(table.prompt, table.completion, strict=True)) == sorted(samples.completions)
    assert table.tokens.map(len).sum() == samples.draws.tokens.lengths.sum()


@pytest.mark.parametrize("kind", ["draws", "scores"])
@pytest.mark.parametrize("damage", ["flip", "truncate", "foreign"])
def test_a_damaged_pack_blocks_and_a_refresh_sets_it_aside(record, clean, tmp_path, kind, damage):
    record(tmp_path)
    path = packs(tmp_path, kind)[0]
    content = path.read_bytes()
    if damage == "foreign":
        pd.read_parquet(path).to_parquet(path)
    else:
        flipped = content[:99] + bytes([content[99] ^ 1]) + content[100:]
        path.write_bytes(flipped if damage == "flip" else content[:-20])
    with pytest.raises(EvidenceError, match=f"{path.name} is damaged.*only what this pack"):
        record(tmp_path).rate(matches("a"), "topp0.9")
    assert same(record(Store(tmp_path, refresh=True)), clean)
    assert same(record(Store(tmp_path, offline=True)), clean)


def test_a_pack_of_another_key_is_stale(record, tiny_model, tmp_path):
    record(tmp_path)
    draw_samples(Model(tiny_model, store=tmp_path / "other"), ["a"], max_new_tokens=2)
    shutil.copy(packs(tmp_path / "other")[0], packs(tmp_path)[0].parent)
    with pytest.raises(EvidenceError, match="is stale"):
        record(tmp_path)


def test_a_pack_of_a_newer_version_is_left_alone(record, tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setitem(formats.VERSIONS, "draws", 99)
        record(tmp_path)
    with pytest.raises(EvidenceError, match=r"format version 99.*Upgrade"):
        record(Store(tmp_path, refresh=True))
    assert packs(tmp_path)
