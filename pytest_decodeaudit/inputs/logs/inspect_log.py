"""An Inspect log, through Inspect's own reader. Each epoch of a sample is a draw of one row.

No epoch reducer is applied. A score is a number: C is 1, P is 0.5, and I and N are 0. The field
`scores` has them as they were logged. A sample is unknown if it ended in an error, was filtered or
invalidated, lacks a score or a stop reason, or was answered by a fallback model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from ...common.columns import GuardedFields, guarded, parse_cell
from ...common.rows import Fields, Message, Prompt
from ...common.validation import MAX_PROMPTS, refuse_above
from ...errors import InputError
from ...sources.calls import ToolCall, assistant_message
from ...sources.completions import TableLine
from ...sources.sample import Finish, finish_of
from .inspect_settings import generate_config, stated_settings
from .log import Log, is_no_score, mixed_scores

# As Inspect's metrics count them. Other text stays text, which they would count as 0.
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "no": 0.0}
_GIVE_NO_STOP_REASON = ("hf/", "nnterp/", "transformer_lens/")


def is_inspect(document: Any) -> bool:
    spec = document.get("eval") if isinstance(document, dict) else None
    return isinstance(spec, dict) and spec.keys() >= {"task", "model"}


def read_inspect(path: Path) -> Log:
    if path.suffix.lower() == ".eval":  # only this format's header is quicker to read
        refuse_above(_planned(_read(path, header_only=True)), MAX_PROMPTS, "draws", str(path))
    log = _read(path, resolve_attachments=True)
    samples = log.samples or []
    refuse_above(len(samples), MAX_PROMPTS, "draws", str(path))
    if not samples:
        raise InputError(
            f"{path} holds no samples, and its status is {log.status}. Run the task to its end, "
            "without --no-log-samples."
        )
    scorers = {name for sample in samples for name in sample.scores or ()}
    refused = mixed_scores(map(_scores, samples), 'Read it as logged, from row["scores"].')
    completions = [_completion(path, log, sample, scorers, refused) for sample in samples]
    if len({(str(sample.id), sample.epoch) for sample in samples}) < len(samples):
        raise InputError(f"{path} has a sample twice in one epoch. Use the log as it was written.")
    answered = [sample for sample in samples if sample.output.choices] or samples
    try:
        settings = list(dict.fromkeys(stated_settings(log, sample) for sample in answered))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Log(
        "Inspect log",
        completions,
        log.eval.model,
        settings,
        _row_means(samples),
        list(_gaps(log)),
        list(_notes(log)),
    )


def _read(path: Path, **options: Any) -> Any:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise InputError(
            f"{path} is an Inspect log, which needs Inspect's reader. "
            "Install pytest-decodeaudit with its `logs` extra, or run `pip install inspect-ai`."
        ) from None
    try:
        kind = "eval" if path.suffix.lower() == ".eval" else "json"
        return read_eval_log(path.absolute(), format=kind, **options)
    except Exception as error:
        # The error's text is left out, since it may quote an API key from the log.
        raise InputError(
            f"Inspect cannot read {path} ({type(error).__name__}). Copy the whole log again, or "
            "upgrade inspect-ai if a later release wrote it."
        ) from None


def _completion(
    path: Path, log: Any, sample: Any, scorers: set[str], refused: Mapping[str, str]
) -> TableLine:
    scores = _scores(sample)
    has_failed = (
        sample.error or sample.invalidation or sample.output.error or sample.model_fallbacks
    )
    is_unknown = has_failed or not sample.output.choices or scores.keys() != scorers
    record = Fields(
        id=sample.id,
        prompt=_prompt(sample.input),
        completion=sample.output.completion,
        reasoning=_reasoning(sample.output),
        tool_calls=_calls(sample.output.message) if sample.output.choices else [],
        finish="error" if is_unknown else _finish(log, sample),
    )
    fields = Fields(
        sample.metadata or {},
        metadata=sample.metadata or {},
        epoch=sample.epoch,
        target=sample.target,
        choices=sample.choices,
        scores={name: score.value for name, score in (sample.scores or {}).items()},
    )
    fields |= {**scores, "id": sample.id, **_tools(sample)}
    place = f"{path}, sample {sample.id!r}, epoch {sample.epoch}"
    guarded_fields = GuardedFields(fields, refused)
    return TableLine(place, record, guarded_fields, _earlier_turns(sample), dict(sample.store))


def _prompt(given: Any) -> Prompt:
    if isinstance(given, str):
        return given
    return [{"role": message.role, "content": message.text} for message in given]


def _calls(message: Any) -> list[ToolCall]:
    """Inspect keeps only its error of arguments that it could not parse."""
    return [
        ToolCall(call.function or None, None, call.parse_error)
        if call.parse_error
        else ToolCall.of(call.function, call.arguments)
        for call in message.tool_calls or ()
    ]


def _tools(sample: Any) -> dict[str, Any]:
    """The field `tools`, if the model was offered any in some turn."""
    events = (event for event in sample.events if event.event == "model")
    offered = {tool.name: tool for event in events for tool in event.tools}
    functions = [
        {"name": name, "parameters": tool.parameters.model_dump(exclude_none=True)}
        for name, tool in offered.items()
    ]
    return (
        {"tools": [{"type": "function", "function": one} for one in functions]} if offered else {}
    )


def _earlier_turns(sample: Any) -> list[Message]:
    """All from the model's first turn up to its output."""
    given = 0 if isinstance(sample.input, str) else sum(m.role == "assistant" for m in sample.input)
    own = [at for at, m in enumerate(sample.messages) if m.role == "assistant"][given:]
    if not (own and sample.output.choices):
        return []
    last, output = sample.messages[own[-1]], sample.output.message
    is_logged_twice = (last.text, _calls(last)) == (output.text, _calls(output))
    earlier = sample.messages[own[0] : own[-1] if is_logged_twice else None]
    return list(map(_message, earlier))


def _message(logged: Any) -> Message:
    if logged.role == "tool":
        text = logged.error.message if logged.error else logged.text
        return {"role": "tool", "content": text, "tool_call_id": logged.tool_call_id}
    if logged.role != "assistant":
        return {"role": logged.role, "content": logged.text}
    message = assistant_message(logged.text, _calls(logged))
    for entry, call in zip(message.get("tool_calls", ()), logged.tool_calls or (), strict=True):
        entry["id"] = call.id
    return message


def _reasoning(output: Any) -> str:
    content = output.message.content if output.choices else ""
    parts = [] if isinstance(content, str) else [p for p in content if p.type == "reasoning"]
    return "\n".join((part.summary or "") if part.redacted else part.reasoning for part in parts)


def _finish(log: Any, sample: Any) -> Finish:
    output = sample.output
    gives_none = output.stop_reason == "unknown" and log.eval.model.startswith(_GIVE_NO_STOP_REASON)
    finish = (
        "stop" if gives_none else finish_of(output.stop_reason, bool(output.message.tool_calls))
    )
    if finish == "error":
        return "error"
    limit = generate_config(log, sample).get("max_tokens")
    is_full = limit and output.usage and output.usage.output_tokens >= limit * len(output.choices)
    return "length" if sample.limit or is_full else finish


def _scores(sample: Any) -> dict[str, Any]:
    return _values({name: score.value for name, score in (sample.scores or {}).items()})


def _values(scores: Mapping[str, Any]) -> dict[str, Any]:
    """The scores as numbers. One that is null or NaN is left out, so that reading it raises."""
    return {
        name: _value(value)
        for name, value in scores.items()
        if not any(map(is_no_score, value if isinstance(value, list) else [value]))
    }


def _value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _values(value)
    if isinstance(value, list):
        return list(map(_value, value))
    if not isinstance(value, str):
        return value
    return guarded(_GRADES.get(value, _WORDS.get(value.lower(), parse_cell(value))))


def _row_means(samples: list[Any]) -> dict[str, list[float]]:
    """Inspect's metrics start from each sample's mean over the epochs that were scored."""
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        for name, value in _scores(sample).items():
            for key, one in value.items() if isinstance(value, dict) else [(None, value)]:
                if isinstance(one, int | float):
                    scores[name if key is None else f"{name}.{key}"][str(sample.id)].append(one)
    return {name: list(map(fmean, rows.values())) for name, rows in scores.items()}


def _planned(log: Any) -> int:
    planned: int = len(log.eval.dataset.sample_ids or ()) * (log.eval.config.epochs or 1)
    return max(planned, log.results.total_samples if log.results else 0)


def _gaps(log: Any) -> Iterator[str]:
    if log.status != "success":
        yield f"Its status is {log.status}. Finish it with `inspect eval-retry`."
    rows, in_dataset = len({str(s.id) for s in log.samples}), log.eval.dataset.samples
    is_limited = log.eval.config.limit is not None or log.eval.config.sample_id is not None
    if in_dataset is None and is_limited:
        yield "It holds a selection of its dataset. Run it without --limit or --sample-id."
    elif rows < (in_dataset or 0):
        yield (
            f"It holds {rows:,} of its dataset's {in_dataset:,} samples. "
            "Use a whole run, without --limit or --sample-id."
        )
    elif len(log.samples) < (planned := max(_planned(log), rows * (log.eval.config.epochs or 1))):
        yield (
            f"It holds {len(log.samples):,} of the {planned:,} draws of its epochs. "
            "Run every epoch of every sample."
        )


def _notes(log: Any) -> Iterator[str]:
    reducers = log.eval.config.epochs_reducer or ["mean"]
    if reducers != ["mean"]:
        yield f"Each epoch is a draw with its own scores; {', '.join(reducers)} is not applied."
    if any(len(sample.output.choices) > 1 for sample in log.samples):
        yield "Only the first of an output's choices is a draw, as only that one was scored."
