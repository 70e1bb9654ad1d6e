"""Plain functions for a notebook. The fixtures use the same machinery."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..common.arrays import Floats
from ..common.current_run import log
from ..common.reasons import Reason
from ..common.rows import Fields, Params, Prompt, Row, as_chat, checked_prompt
from ..common.run_log import Note
from ..common.validation import MAX_PROMPTS, refuse_above
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..estimation.samples import Samples
from ..inputs.templates import refuse_unsent
from ..policy.environment import Environment
from ..policy.label_mass import MIN_LABEL_MASS, checked_floor
from ..policy.task import PolicyTask
from ..policy.trace import Trace
from ..sources.agent import DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT, Agent
from ..sources.params import row_params, task_params
from ..sources.task import (
    DEFAULT_DRAWS_PER_PROMPT,
    DEFAULT_MAX_NEW_TOKENS,
    EACH,
    TREE,
    PromptTask,
    Unfinished,
)
from .episodes.job import LocalEpisodes, RemoteEpisodes
from .episodes.tree import TreeEpisodes
from .local_job import LocalJob
from .model import Model
from .remote.job import RemoteJob
from .sample_job import SampleJob
from .traces import TraceJob
from .tree_job import TreeJob

ModelLike = Model | str | os.PathLike[str]


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def sample_job(model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()) -> SampleJob:
    if task.is_tree and not model.is_local:
        raise InputError(
            f'{task.name} has draw_with = "tree", which needs true logits, and the '
            f'{model.backend.kind} {model.name} gives none. Give it a task with draw_with = "each".'
        )
    if task.is_tree:
        return (TreeEpisodes if task.agent else TreeJob)(model, task, expected)
    if model.is_local:
        return (LocalEpisodes if task.agent else LocalJob)(model, task, expected)
    return (RemoteEpisodes if task.agent else RemoteJob)(model, task, expected)


def record_trace(
    model: ModelLike, task: str | Environment | PolicyTask, min_label_mass: float = MIN_LABEL_MASS
) -> Trace:
    """The model's trace of a task, of an environment, or of a built-in one by name.

    Where its label mass is under `min_label_mass`, checks on its figures are inconclusive.
    """
    built = task if isinstance(task, PolicyTask) else PolicyTask(task)
    model, floor = as_model(model), checked_floor(min_label_mass)
    recording = TraceJob(model, built).obtain(built.mappings)
    for note in recording.origin.notes:
        log(Note(f"{model.name}, {built.name}", Reason.of(note)))
    trace = Trace.of(recording, floor)
    trace.on_read = model.note_use
    return trace


def draw_samples(
    model: ModelLike,
    prompts: Sequence[Prompt],
    decoders: Sequence[str | Decoder] = (),
    *,
    draws_per_prompt: int = DEFAULT_DRAWS_PER_PROMPT,
    max_new_tokens: int | None = None,
    draw_with: Sequence[str | Decoder] | None = None,
    seed: int = 0,
    rows: Sequence[Mapping[str, Any]] | None = None,
    stop: str | Sequence[str] | None = None,
    unfinished: Unfinished | None = None,
    max_draws: int | None = None,
    tools: Sequence[Mapping[str, Any]] | None = None,
    response_format: Mapping[str, Any] | None = None,
    agent: Callable[..., Any] | None = None,
    max_turns: int = DEFAULT_MAX_TURNS,
    timeout: float = DEFAULT_TIMEOUT,
    episodes_at_once: int | None = None,
) -> Samples:
    """Draw from `draw_with`, by default raw and `decoders`, and score `decoders` while drawing.

    With "each", "tree" or `max_draws` there is no pool, and a decoder draws when first asked.
    A server or an adapter has no pool either, and draws at once for each decoder that is named.
    `rows` has the fields of each prompt. The other options are those of a prompts task.
    """
    expected = _listed("decoders", decoders, '["temp0.7"]')
    pool: Sequence[str] = EACH
    if isinstance(draw_with, str) and draw_with in (EACH, TREE):
        pool = draw_with
    elif draw_with is not None or (max_draws is None and agent is None):
        given = ["raw", *expected] if draw_with is None else draw_with
        pool = list(map(str, _listed("draw_with", given, '["temp0.7"], or as "each" or "tree"')))
    task = PromptTask(
        "prompts",
        _rows(prompts, rows, {"tools": tools, "response_format": response_format}, bool(agent)),
        draws_per_prompt,
        DEFAULT_MAX_NEW_TOKENS if max_new_tokens is None else max_new_tokens,
        pool,
        seed,
        [stop] if isinstance(stop, str) else _listed("stop", stop or (), '["Question:"]'),
        unfinished or "unknown",
        max_draws=max_draws,
        agent=None if agent is None else Agent(agent, max_turns, timeout, episodes_at_once),
    )
    model = as_model(model)
    if task.is_pooled and (draw_with is not None or model.is_local):
        expected += pool
    job = sample_job(model, task, expected)
    if task.is_pooled:
        for decoder in [None] if job.task.is_pooled else job.expected:
            job.fetch(decoder)
    return Samples(job)


def _listed(name: str, values: Any, example: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give {name} as a list, such as {example}; got {values!r:.80}.")
    return list(values)


def _rows(
    prompts: Sequence[Prompt],
    rows: Sequence[Mapping[str, Any]] | None,
    given: Params,
    has_agent: bool,
) -> list[Row]:
    listed = _listed("prompts", prompts, '["Hello"]')
    refuse_above(len(listed), MAX_PROMPTS, "prompts", "prompts")
    if not listed:
        raise InputError("Give a list of one or more prompts.")
    fields = [{}] * len(listed) if rows is None else _listed("rows", rows, '[{"answer": 4}]')
    if len(fields) != len(listed) or not all(isinstance(one, Mapping) for one in fields):
        raise InputError(
            f"rows needs one dict for each of the {len(listed):,} prompts. For a DataFrame, give "
            'its to_dict("records").'
        )
    of_task = task_params({k: v for k, v in given.items() if v is not None}, "draw_samples")
    built = []
    for number, (prompt, own) in enumerate(zip(listed, map(Fields, fields), strict=True), 1):
        refuse_unsent(f"Row {number}", own)
        params = row_params(own, of_task, f"Row {number}")
        prompt = checked_prompt(prompt, f"prompt {number}")
        is_chat = has_agent or "tools" in params or "tools" in of_task
        built.append(Row.numbered(number, as_chat(prompt) if is_chat else prompt, own, params))
    return built


def score_tokens(
    model: ModelLike, prompt: Prompt, completions: Sequence[Sequence[int]], decoder: str | Decoder
) -> list[Floats]:
    """Each token's log-probability under `decoder`, or -inf. The ids are used as given."""
    model = as_model(model)
    model.store.require_online("Scoring tokens needs the model")
    local = model.local("Scoring").loaded()
    from ..models.sampling.engine import Engine
    from ..models.sampling.requests import EngineRequest

    size = local.causal.config.vocab_size
    lists = [
        _listed("a completion", c, "[5, 7]") for c in _listed("completions", completions, "[[5]]")
    ]
    are_ids = all(t in range(size) for one in lists for t in one)
    if not (lists and all(lists) and are_ids):
        raise InputError(f"Each completion needs one or more ids from 0 to {size - 1}.")
    prompter, longest = local.causal.prompter, max(map(len, lists))
    text = prompter.render(checked_prompt(prompt, "The prompt"), "The prompt")
    ids = tuple(prompter.prompt_ids(text, not isinstance(prompt, str), longest, "The prompt"))
    engine = Engine(local.runners, [model.resolve(decoder)], [1.0], [], longest)
    requests = [
        EngineRequest(ids, tokens=list(map(int, tokens)), tag=at) for at, tokens in enumerate(lists)
    ]
    steps = engine.run(requests, [ids], len(requests))
    found = {one.request.tag: one.log_probabilities for completed in steps for one in completed}
    model.note_use()
    return [found[at] for at in range(len(lists))]
