"""Packs of draws under kills, races, damage and a full disk, with real processes."""

import errno
import multiprocessing
import os
import random
import shutil
import time

import pandas as pd
import pytest

from pytest_decodeaudit import EvidenceError, Model, draw_samples, matches
from pytest_decodeaudit.evidence import progress
from pytest_decodeaudit.store import formats
from pytest_decodeaudit.store.folder import Store

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models.sampling import slots  # noqa: E402

PROMPTS = [f"Prompt {n}" for n in range(40)]
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def record(tiny_model):
    def record(store, prompts=PROMPTS, draws=4):
        model = Model(tiny_model, store=store, device="cpu")
        return draw_samples(model, prompts, ["topp0.9"], draws_per_prompt=draws, max_new_tokens=4)

    return record


@pytest.fixture
def small_steps(monkeypatch):
    """Every few draws are saved by themselves."""
    monkeypatch.setattr(slots, "_MOST_ROWS", 4)
    monkeypatch.setattr(progress, "_SHORTEST_WAIT", 0)
    monkeypatch.setattr(progress, "_WAIT_SHARE", 0)


def start(work, *arguments, **options):
    def child():
        torch.set_num_threads(1)  # the parent's threads do not survive a fork
        work(*arguments, **options)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    return process


def packs(store, kind="draws"):
    return sorted(store.glob(f"*/samples/{kind}-*/*.parquet"))


def same(one, other):
    weights = (samples.weights("topp0.9").values for samples in (one, other))
    return one.completions == other.completions and next(weights) == pytest.approx(
        next(weights), rel=1e-3
    )


@needs_fork
def test_thirty_kills_lose_nothing_finished(record, tmp_path, small_steps, drawn_rows):
    rng, store, finished = random.Random(0), tmp_path / "store", {}
    clean = record(tmp_path / "clean", draws=16)
    for _ in range(30):
        goal, process = len(finished) + 1, start(record, store, draws=16)
        while len(packs(store)) < goal and process.is_alive():
            time.sleep(0.001)
        time.sleep(rng.random() * 0.02)
        process.kill()
        process.join()
        assert process.exitcode == -9
        now = {path: path.read_bytes() for path in packs(store)}
        assert finished.items() < now.items()
        finished = now
    kept = pd.read_parquet(packs(store)[0].parent)
    assert not kept.duplicated(["prompt_key", "decoder", "index"]).any()
    drawn_rows.clear()
    assert same(record(store, draws=16), clean)
    assert len(drawn_rows) == len(clean) - len(kept)


@needs_fork
def test_four_processes_share_the_draws_and_repeat_none(record, tmp_path, small_steps):
    clean, store = record(tmp_path / "clean"), tmp_path / "store"
    processes = [start(record, store) for _ in range(4)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(pd.read_parquet(packs(store)[0].parent)) == len(clean)
    assert same(record(Store(store, offline=True)), clean)


@needs_fork
def test_two_refreshes_of_one_store_both_finish(record, tmp_path, small_steps):
    clean = record(tmp_path)

    def refresh():
        assert same(record(Store(tmp_path, refresh=True)), clean)

    processes = [start(refresh) for _ in range(2)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert same(record(Store(tmp_path, offline=True)), clean)


@pytest.mark.parametrize("writes", [6, 7], ids=["in-scores", "in-draws"])
def test_a_full_disk_is_named_and_the_run_resumes(
    record, tmp_path, small_steps, monkeypatch, drawn_rows, writes
):
    left = iter(range(writes))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", sync)
        with pytest.raises(EvidenceError, match=r"No space left.*Finished work is kept"):
            record(tmp_path)
    assert not list(tmp_path.rglob("*.tmp"))
    kept = len(pd.read_parquet(packs(tmp_path)[0].parent))
    drawn_rows.clear()
    resumed = record(tmp_path)
    assert 0 < kept == len(resumed) - len(drawn_rows)
    assert same(resumed, record(tmp_path / "clean"))


def test_many_prompts_share_a_file_that_pandas_reads(record, tmp_path):
    samples = record(tmp_path)
    table = pd.read_parquet(packs(tmp_path)[0].parent)
    assert len(packs(tmp_path)) < len(PROMPTS) / 4
    assert sorted(zip(table.prompt, table.completion, strict=True)) == sorted(samples.completions)
    assert table.tokens.map(len).sum() == samples.draws.tokens.lengths.sum()


@pytest.mark.parametrize("kind", ["draws", "scores"])
@pytest.mark.parametrize("damage", ["flip", "truncate", "foreign"])
def test_a_damaged_pack_blocks_and_a_refresh_sets_it_aside(record, tmp_path, kind, damage):
    clean = record(tmp_path / "clean")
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
        future.setitem(formats.VERSIONS, "draws", 3)
        record(tmp_path)
    with pytest.raises(EvidenceError, match=r"format version 3.*Upgrade"):
        record(Store(tmp_path, refresh=True))
    assert packs(tmp_path)
