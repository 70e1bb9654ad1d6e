"""`masks`: what a `response_format` costs. `real_calls`: Granite's calls and JSON, two ways."""

import json
from collections import Counter
from functools import partial
from itertools import count, islice
from typing import Any

import torch
import transformers
import xgrammar
from scipy.stats import chi2_contingency
from xgrammar.contrib.hf import LogitsProcessor

from pytest_decodeaudit import Decoder, Model, draw_samples

from .networks import bench
from .timing import Figures, timed
from .word_problems import word_problems
from .workload import GRANITE, bank_requests

_WORKING = {
    "type": "object",
    "properties": {"working": {"type": "string"}, "answer": {"type": "integer"}},
    "required": ["working", "answer"],
}
_FRUIT = {
    "type": "object",
    "properties": {"fruit": {"type": "string"}, "ripe": {"type": "boolean"}},
    "required": ["fruit", "ripe"],
}
_ASK_FOR_FRUIT = [{"role": "user", "content": "Pick a fruit at random, and say if it is ripe."}]
_RAREST_CELL = 10
_seeds = count()


def _draw(chats: list[Any], length: int, response_format: Any) -> int:
    bench().local.labels.tree.forget()
    options: dict[str, Any] = {"draws_per_prompt": 8, "max_new_tokens": length}
    options |= {"response_format": response_format, "seed": next(_seeds)}
    samples = draw_samples(bench().model, chats, draw_with="each", **options)
    tokens = samples.source.samples(Decoder.parse("temp0.7+topp0.9")).tokens
    assert tokens is not None
    return int(tokens.lengths.sum())


def masks(quick: bool) -> Figures:
    """Replies are cut so early that nearly all have one length, with the mask or without."""
    problems = islice(word_problems(), 1 if quick else 4)
    chats = [[{"role": "user", "content": question}] for question, _ in problems]
    length, sides = 4 if quick else 16, {"free": None, "masked": _WORKING}
    _draw(chats[:1], 1, None)  # part of loading
    once, _ = timed(partial(_draw, chats[:1], 1, _WORKING))
    speeds = dict.fromkeys(sides, 0.0)
    for side in [*sides] * (1 if quick else 5):
        seconds, tokens = timed(partial(_draw, chats, length, sides[side]))
        speeds[side] = max(speeds[side], tokens / seconds)
    options: dict[str, Any] = {"response_format": _WORKING, "max_new_tokens": length}
    first = draw_samples(bench().model, chats, draw_with="each", **options)
    return {
        "hardware": bench().hardware,
        **{f"{side}_tokens_per_second": speed for side, speed in speeds.items()},
        "share_of_speed_lost": 1 - speeds["masked"] / speeds["free"],
        "first_draw_seconds": once,
        "agree": all(text.startswith("{") for text in first.table("greedy").completion),
    }


def real_calls(quick: bool) -> Figures:
    name, revision = GRANITE
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
    load = transformers.AutoModelForCausalLM.from_pretrained
    plain: Any = load(name, revision=revision, dtype=torch.float32)

    def generate(chats: list[Any], tools: Any = None, **options: Any) -> list[str]:
        how: dict[str, Any] = {"padding": True, "tokenizer_kwargs": {"padding_side": "left"}}
        inputs: Any = tokenizer.apply_chat_template(
            chats, tools=tools, add_generation_prompt=True, return_tensors="pt", **how
        )
        replies = plain.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :]
        return list(tokenizer.batch_decode(replies, skip_special_tokens=True))

    model, (chats, tools) = Model(name, revision=revision, device="cpu"), bank_requests()
    chats = chats[: 1 if quick else None]
    samples = draw_samples(model, chats, draw_with="each", tools=tools, max_new_tokens=64)
    ours = samples.table("greedy").calls
    theirs = map(_calls_in, generate(chats, tools, max_new_tokens=64, do_sample=False))
    spelled = ([{"name": c.name, "arguments": c.arguments} for c in calls] for calls in ours)
    equal = sum(bool(one) and one == other for one, other in zip(spelled, theirs, strict=True))

    draws, length = 32 if quick else 200, 12
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=len(tokenizer))
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_json_schema(json.dumps(_FRUIT))
    torch.manual_seed(0)
    settings = {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "top_k": 0}
    processors = [LogitsProcessor(grammar)]
    by_them = generate(
        [_ASK_FOR_FRUIT] * draws, max_new_tokens=length, logits_processor=processors, **settings
    )
    options: dict[str, Any] = {"draws_per_prompt": draws, "max_new_tokens": length}
    options |= {"draw_with": "each", "response_format": _FRUIT}
    masked = draw_samples(model, [_ASK_FOR_FRUIT], **options)
    cells, p = _compared(list(masked.table("temp0.7+topp0.9").completion), by_them)
    figures: Figures = {"requests": len(chats), "equal_greedy_calls": equal, "draws": draws}
    return figures | {"cells": cells, "p": p, "agree": equal == len(chats) and p > 1e-3}


def _calls_in(text: str) -> list[Any]:
    return [json.loads(part.partition("</tool_call>")[0]) for part in text.split("<tool_call>")[1:]]


def _compared(*sides: list[str]) -> tuple[int, float]:
    """A chi-squared test of homogeneity, with the rare replies in one cell."""
    total = Counter(text for side in sides for text in side)
    counts = [Counter(t if total[t] >= _RAREST_CELL else None for t in side) for side in sides]
    cells = list({*counts[0], *counts[1]})
    return len(cells), float(chi2_contingency([[one[c] for c in cells] for one in counts]).pvalue)
