"""`many_draws` and `rate_memory`: what large samples cost once they are stored."""

import multiprocessing
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from pytest_decodeaudit import Model, Samples, draw_samples, matches
from pytest_decodeaudit.common.arrays import blocks
from pytest_decodeaudit.common.rows import Fields, Row
from pytest_decodeaudit.evidence.local_job import LocalJob
from pytest_decodeaudit.sources.task import EACH, PromptTask
from pytest_decodeaudit.store.draws import REVISION, draws_table, tokens_hash
from pytest_decodeaudit.store.folder import Store

from .timing import Figures, timed

_LENGTH = 256
_DRAWS_PER_PROMPT = 100
_WORDS = np.array([f" w{number}" for number in range(100)])


def save_tiny_model(folder: Path) -> None:
    import torch
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    folder.mkdir()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save_model(str(folder))
    torch.manual_seed(0)
    shape: dict[str, Any] = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 257}
    config: Any = transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)  # type: ignore[no-untyped-call]


def many_draws(quick: bool) -> Figures:
    prompts = [f"Prompt number {number}" for number in range(500 if quick else 10_000)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, store = Path(scratch, "tiny"), Path(scratch, "store")
        save_tiny_model(folder)

        def rate(offline: bool) -> Any:
            model = Model(folder, store=Store(store, offline=offline), device="cpu")
            samples = draw_samples(
                model, prompts, ["temp0.7"], draws_per_prompt=16, max_new_tokens=8
            )
            return samples.rate(matches("[aeiou]"), "temp0.7")

        recording, recorded = timed(lambda: rate(False))
        seconds, cached = timed(lambda: rate(True), 2)
        files = [path for path in store.rglob("*") if path.is_file()]
        return {
            "draws": cached.draws,
            "recording_seconds": recording,
            "cached_seconds": seconds,
            "files": len(files),
            "megabytes": sum(path.stat().st_size for path in files) / 1e6,
            "agree": cached == recorded,
        }


def _job(scratch: Path, prompts: int) -> LocalJob:
    rows = [Row(number, f"Prompt number {number}", Fields()) for number in range(prompts)]
    task = PromptTask("synthetic", rows, _DRAWS_PER_PROMPT, _LENGTH, EACH)
    return LocalJob(Model(scratch / "tiny", store=scratch / "store"), task)


def _store_synthetic_draws(scratch: Path, prompts: int) -> int:
    """Store random words as a model's draws, and count those that begin with the first word."""
    save_tiny_model(scratch / "tiny")
    job, rng, events = _job(scratch, prompts), np.random.default_rng(0), 0
    grid = job.grid(job.resolve("raw"))
    for block in blocks(len(grid), 8000):
        rows, _, indices = grid.locate(np.arange(len(grid))[block])
        tokens = rng.integers(len(_WORDS), size=(len(rows), _LENGTH))
        events += int((tokens[:, 0] == 0).sum())
        draws = [
            {
                "prompt": job.task.prompts[row],
                "completion": "".join(_WORDS[ids]),
                "finish": "stop",
                "prompt_key": grid.prompts.keys[row],
                "decoder": "raw",
                "index": index,
                "tokens_hash": tokens_hash(ids),
                "reasoning": "",
                "after_stop": "",
                "opened_tag": "",
                "length": _LENGTH,
                "tokens": ids,
                "token_characters": np.char.str_len(_WORDS[ids]).tolist(),
                "log_probabilities": [-np.log(len(_WORDS))] * _LENGTH,
            }
            for row, index, ids in zip(rows, indices, tokens.tolist(), strict=True)
        ]
        content: dict[str, Any] = REVISION | {"earlier_stop_ids": {}}
        job.cache.draws_folder.add(draws_table(draws), {"synthetic": True}, content)
    return events


def _peak_megabytes() -> float:
    """Of this process alone. getrusage would count the one that started it, too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _stored_rate(scratch: Path, prompts: int) -> tuple[int, float, float]:
    seconds, rate = timed(lambda: Samples(_job(scratch, prompts)).rate(matches("^ w0 "), "raw"))
    return rate.events, seconds, _peak_megabytes()


def rate_memory(quick: bool) -> Figures:
    prompts = 50 if quick else 1000
    with tempfile.TemporaryDirectory() as scratch:
        expected = _store_synthetic_draws(Path(scratch), prompts)
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            events, seconds, peak = fresh_process.apply(_stored_rate, (Path(scratch), prompts))
    figures = {"draws": prompts * _DRAWS_PER_PROMPT, "seconds": seconds, "peak_megabytes": peak}
    return {**figures, "agree": events == expected}
