"""Plain functions for a notebook. The fixtures use the same machinery."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from ..common.arrays import Floats
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..policy.environment import Environment
from ..policy.task import PolicyTask
from ..policy.trace import Trace
from ..transfer.samples import Samples
from ..transfer.task import Prompt, PromptTask
from .model import Model
from .samples import SampleJob
from .traces import TraceJob
from .units import encode_prompt, padded

ModelLike = Model | str | os.PathLike[str]


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def record_trace(model: ModelLike, task: str | Environment | PolicyTask) -> Trace:
    """The model's trace of a task, of an environment, or of a built-in one by name."""
    built = task if isinstance(task, PolicyTask) else PolicyTask(task)
    return TraceJob(as_model(model), built).obtain()


def draw_samples(
    model: ModelLike,
    prompts: Sequence[Prompt],
    decoders: Sequence[str | Decoder] = (),
    *,
    draws_per_prompt: int,
    max_new_tokens: int,
    draw_with: Sequence[str | Decoder] | None = None,
    seed: int = 0,
) -> Samples:
    """Draw from `draw_with`, by default raw and `decoders`, and score `decoders` while drawing."""
    if isinstance(decoders, str) or isinstance(draw_with, str):
        raise InputError('Give decoders and draw_with as lists, such as ["temp0.7"].')
    pool = [str(decoder) for decoder in (("raw", *decoders) if draw_with is None else draw_with)]
    task = PromptTask("prompts", prompts, draws_per_prompt, max_new_tokens, pool, seed)
    return SampleJob(as_model(model), task, [*decoders, *pool]).obtain()


def score_tokens(
    model: ModelLike, prompt: Prompt, completions: Sequence[Sequence[int]], decoder: str | Decoder
) -> list[Floats]:
    """Each token's log-probability under `decoder`, or -inf. The ids are used as given."""
    model = as_model(model)
    model.require_online("Scoring tokens needs the model")
    causal = model.reader("Scoring").model
    from ..models.sampling import Sampler

    vocabulary = range(causal.config.vocab_size)
    if not completions or not all(len(c) and all(t in vocabulary for t in c) for c in completions):
        raise InputError(f"Each completion needs one or more ids from 0 to {vocabulary[-1]}.")
    lengths = np.array([len(completion) for completion in completions])
    ids = encode_prompt(causal, PromptTask("scoring", [prompt], 1, int(lengths.max()), ()), 0)
    tokens = padded(completions, lengths.max(), np.int64)
    sampler = Sampler(causal, ids, [Decoder.parse(decoder)], [1.0], [])
    scored = sampler.rescore(np.zeros(len(tokens), np.int64), tokens, lengths, None)
    return [row[:length] for row, length in zip(scored.log_probabilities, lengths, strict=True)]
