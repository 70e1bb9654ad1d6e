"""`scoring` and `sampling`: fifteen decoders, against transformers' warpers."""

from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from pytest_decodeaudit import Decoder
from pytest_decodeaudit.decoders.steps import Temperature, TopK, TopP
from pytest_decodeaudit.models.sampling.engine import Engine
from pytest_decodeaudit.models.sampling.requests import Completed, EngineRequest

from .networks import bench
from .timing import Figures, timed
from .workload import DECODERS, code_prompts

PROMPT_TOKENS = 56
_WARPED_ROWS = 1024
_WARPERS: dict[type, Any] = {
    Temperature: transformers.TemperatureLogitsWarper,
    TopK: transformers.TopKLogitsWarper,
    TopP: transformers.TopPLogitsWarper,
}


def _prompt() -> tuple[int, ...]:
    text = "\n\n".join(code_prompts())
    return tuple(bench().causal.prompter.encode(text, False)[:PROMPT_TOKENS])


def _run(requests: list[EngineRequest], length: int) -> list[Completed]:
    """Nothing stops a draw early, so that both sides do the same work."""
    targets = [Decoder.parse(decoder) for decoder in DECODERS]
    bench().local.labels.tree.forget()
    engine = Engine(bench().local.runners, [Decoder.parse("raw")], [1.0], targets, length)
    steps = engine.run(requests, [_prompt()], len(requests))
    return sorted(chain.from_iterable(steps), key=lambda completed: completed.request.tag)


def _size(quick: bool) -> tuple[int, int]:
    return (8, 8) if quick else (512 if bench().on_gpu else 32, 32)


def _draw(rows: int, length: int) -> list[Completed]:
    prompt, uniforms = _prompt(), np.random.default_rng(0).random((rows, length, 2))
    return _run(
        [EngineRequest(prompt, uniforms=one, tag=at) for at, one in enumerate(uniforms)], length
    )


def _rescore(drawn: list[Completed]) -> list[Completed]:
    requests = [replace(one.request, tokens=one.tokens) for one in drawn]
    return _run(requests, len(drawn[0].tokens))


def _forward(tokens: Tensor) -> Tensor:
    """One pass over prompt and completion, with logits only where a token is scored."""
    prompts = bench().causal.tensor(_prompt()).expand(len(tokens), -1)
    ids = torch.cat([prompts, tokens[:, :-1]], 1)
    logits: Tensor = bench().plain(ids, logits_to_keep=tokens.shape[1], use_cache=False).logits
    return logits


def _forward_sharing_prompt(tokens: Tensor) -> Tensor:
    """The same logits, with the prompt run once and its cache repeated for every row."""
    first = bench().plain(bench().causal.tensor([_prompt()]), logits_to_keep=1, use_cache=True)
    first.past_key_values.batch_repeat_interleave(len(tokens))
    logits: Tensor = bench().plain(tokens[:, :-1], past_key_values=first.past_key_values).logits
    return logits


def _warp(logits: Tensor, tokens: Tensor) -> Tensor:
    """(rows, decoders, 4): log weight, D2, largest log ratio, and log missing mass."""
    p, figures = logits.float().log_softmax(-1), []
    for decoder in DECODERS:
        warped = logits.float()
        for step in Decoder.parse(decoder).steps:
            warped = _WARPERS[type(step)](vars(step)["value"])(None, warped)
        q = warped.log_softmax(-1)
        ratio, missing = q - p, (q.exp() * p.isneginf()).sum(-1).log()
        drawn = ratio.gather(1, tokens[:, None])[:, 0]
        figures.append(torch.stack([drawn, (q + ratio).logsumexp(-1), ratio.amax(-1), missing], -1))
    return torch.stack(figures, 1)


@cache
def _baseline(quick: bool) -> tuple[list[Completed], float, float, Any]:
    """Our draws; then, on their tokens, seconds for a bare pass and the warpers, and figures."""
    drawn = _draw(*_size(quick))
    tokens = bench().causal.tensor([one.tokens for one in drawn])
    forward, logits = timed(lambda: _forward(tokens), 2)
    pieces = (torch.split(x.flatten(0, 1), _WARPED_ROWS) for x in (logits, tokens))
    blocks = list(zip(*pieces, strict=True))
    warpers, figures = timed(lambda: torch.cat([_warp(*block) for block in blocks]), 2)
    return (
        drawn,
        forward,
        warpers,
        figures.view(*tokens.shape, -1, 4).permute(0, 2, 3, 1).cpu().numpy(),
    )


def _agreement(ours: list[Completed], theirs: Any) -> Figures:
    # The warpers sum in float32, which moves the edge of a wide nucleus by a token now and then.
    tolerance, share = (0.25, 0.95) if bench().on_gpu else (1e-3, 0.999)
    scores = np.stack([one.scores for one in ours])
    close = float(np.isclose(scores, theirs, rtol=0, atol=tolerance).mean())
    return {"tolerance": tolerance, "share_within_tolerance": close, "agree": close >= share}


def scoring(quick: bool) -> Figures:
    drawn, forward, warpers, expected = _baseline(quick)
    tokens = bench().causal.tensor([one.tokens for one in drawn])
    sharing, _ = timed(lambda: _forward_sharing_prompt(tokens), 2)
    ours, scored = timed(lambda: _rescore(drawn), 2)
    return {
        "hardware": bench().hardware,
        "tokens": tokens.numel(),
        "forward_seconds": forward,
        "shared_forward_seconds": sharing,
        "baseline_seconds": forward + warpers,
        "seconds": ours,
        "baseline_over_forward": (forward + warpers) / forward,
        "over_forward": ours / forward,
        "over_shared_forward": ours / sharing,
        **_agreement(scored, expected),
    }


def sampling(quick: bool) -> Figures:
    _, forward, warpers, expected = _baseline(quick)
    rows, length = _size(quick)
    prompts = bench().causal.tensor([_prompt()] * rows)
    settings = {
        "do_sample": True,
        "top_k": 0,
        "eos_token_id": None,
        "max_new_tokens": length,
        "attention_mask": torch.ones_like(prompts),
    }
    generate, _ = timed(lambda: bench().plain.generate(prompts, **settings), 2)
    ours, drawn = timed(lambda: _draw(rows, length), 2)
    return {
        "hardware": bench().hardware,
        "tokens": rows * length,
        "generate_seconds": generate,
        "baseline_seconds": generate + forward + warpers,
        "seconds": ours,
        "speedup": (generate + forward + warpers) / ours,
        **_agreement(drawn, expected),
    }
