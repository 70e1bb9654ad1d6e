"""The samples file of an lm-eval task, which has a line for each document and filter.

A document is one row, and its repeats are draws. lm-eval scores repeats together, so such a score
can be read only under `filter`, which makes each document one draw. In multiple choice, the
completion is the likeliest option. A document with a null or NaN score is unknown.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...common.columns import GuardedFields, parse_cell
from ...common.rows import Fields, Prompt, column_name
from ...errors import InputError
from ...sources.completions import TableLine
from ..tables import Table
from .lm_eval_results import (
    Results,
    may_be_cached,
    may_lose_replies,
    results_beside,
    stated_settings,
)
from .log import Log, is_no_score, mixed_scores
from .settings import Settings

_NOT_METRICS = {
    *("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter"),
    *("doc_hash", "prompt_hash", "target_hash"),
}
_NO_METRIC = "bypass"  # what --predict_only logs, always as null
_SCORED_OPTIONS = Settings(beyond=("options ranked by likelihood",))


@dataclass(frozen=True)
class _Line:
    place: str
    fields: dict[str, Any]
    prompt: Prompt
    replies: list[str]
    settings: Settings
    filtered: Any
    scores: dict[str, Any]
    empty_means_cut: bool
    may_be_cached: bool


_Document = dict[str, _Line]  # by filter


def is_lm_eval(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() >= {"doc_id", "resps", "arguments"}


def read_lm_eval(table: Table, chosen: str | None) -> Log:
    results = results_beside(table.path)
    documents = _documents(table, results)
    # The task's filters count too: a file that was cut short may lack every line of the last ones.
    logged = (name for document in documents for name in document)
    filters = list(dict.fromkeys([*logged, *results.filters]))
    if chosen is not None and chosen not in filters:
        raise InputError(f"{table.path} has no filter {chosen!r}. It has: {', '.join(filters)}.")
    lengths = [len(line.replies) for document in documents for line in document.values()]
    # A run on several GPUs evens out their work with further replies to a last document.
    repeats = min(max(results.repeats, min(lengths)), max(lengths))
    documents = [
        {name: replace(line, replies=line.replies[:repeats]) for name, line in document.items()}
        for document in documents
    ]
    lines = [line for document in documents for line in document.values()]
    metrics = list(dict.fromkeys(metric for line in lines for metric in line.scores))
    lacking = [name for name in filters if not all(name in document for document in documents)]
    withheld = _withheld(metrics, filters, chosen, repeats) | _lost(metrics, lacking, chosen)
    scores = (_filter_scores(d) | _chosen_line(d, chosen).scores for d in documents)
    refused = mixed_scores(scores, "Judge the completions with a detector of your own.")
    refused |= {column_name(name): reason for name, reason in withheld.items()}
    completions = [one for d in documents for one in _completions(d, chosen, withheld, refused)]
    return Log(
        "lm-eval log",
        completions,
        results.model,
        list(dict.fromkeys(line.settings for line in lines)),
        _numeric_scores(documents),
        [*_gaps(documents, filters, results), *_doubtful_replies(lines, results)],
        list(_notes(lines, chosen, repeats)),
        results.path,
    )


def _documents(table: Table, results: Results) -> list[_Document]:
    documents: dict[int, _Document] = defaultdict(dict)
    for place, record in table.records:
        try:
            document, line = documents[int(record["doc_id"])], _line(place, record, results)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise InputError(
                f"{place} is not as lm-eval writes its samples. Use the file as it was written."
            ) from None
        name = str(record.get("filter") or _unnamed_filter(len(document), results))
        if name in document or any(o.replies != line.replies for o in document.values()):
            raise InputError(
                f"{place} has document {record['doc_id']} again, as when files are joined. "
                "Load each task and run from its own file."
            )
        document[name] = line
    # A run on several GPUs writes them in another order.
    return [documents[number] for number in sorted(documents)]


def _unnamed_filter(earlier: int, results: Results) -> str:
    """Older files do not name a line's filter, and have them in the task's order."""
    if earlier < len(results.filters):
        return results.filters[earlier]
    return f"filter {earlier + 1}" if earlier else "none"


def _line(place: str, record: Fields, results: Results) -> _Line:
    requests = record["arguments"]
    if isinstance(requests, dict):  # older files have lists
        requests = [list(request.values()) for request in requests.values()]
    context, *rest = requests[0]
    logged = rest[0] if rest and isinstance(rest[0], dict) else None
    if logged is not None:
        if len(requests) > 1:
            raise InputError("it has several prompts for one document. Save them as a table.")
        (replies,), settings = record["resps"], stated_settings(logged, results)
    else:
        replies, settings = [_likeliest(requests, record["resps"])], _SCORED_OPTIONS
        context = context or "\n".join(request[1] for request in requests)
    if not isinstance(replies, list) or not replies:
        raise ValueError
    doc = record["doc"]
    metrics = record.get("metrics") or [name for name in record if name not in _NOT_METRICS]
    return _Line(
        place,
        {**doc, "doc": doc, "id": record["doc_id"], "target": record.get("target")},
        _prompt(context),
        replies,
        settings,
        record["filtered_resps"][0],
        {metric: _score(record[metric]) for metric in metrics if metric != _NO_METRIC},
        settings != _SCORED_OPTIONS and may_lose_replies(results),
        may_be_cached(logged or {}, results),
    )


def _prompt(context: Any) -> Prompt:
    """A chat server's messages are logged as JSON, in a list of one."""
    is_encoded = isinstance(context, list) and isinstance(context[0], str)
    prompt: Prompt = json.loads(context[0]) if is_encoded else context
    return prompt


def _likeliest(requests: Sequence[Sequence[str]], replies: Sequence[Any]) -> str:
    options = list(zip(requests, replies, strict=True))
    # Beside requests with a context, those without one only serve to normalise a score.
    options = [option for option in options if option[0][0]] or options
    if len(options) < 2:
        raise InputError(
            "this task only measures the likelihood of a given text, so the model neither wrote "
            "nor chose anything. Load a generate_until or multiple_choice task."
        )
    (context, continuation), _ = max(options, key=lambda option: float(option[1][0][0]))
    contexts_differ = any(request[0] != context for request, _ in options)
    return context + continuation if contexts_differ else continuation


def _score(value: Any) -> Any:
    """Older releases log NumPy's numbers and booleans as text."""
    return None if value == "nan" else parse_cell(value)


def _withheld(
    metrics: list[str], filters: list[str], chosen: str | None, repeats: int
) -> dict[str, str]:
    """The fields that belong to no single draw, each with the reason to give if it is read."""
    if chosen is not None or (len(filters) == 1 and repeats == 1):
        return {}
    names = ["filtered", *metrics]
    remedy = f"Give load_samples one of these as filter=: {', '.join(filters)}."
    if repeats == 1:
        return {name: f"the log has a {name} for each filter. {remedy}" for name in names}
    names += [f"{metric},{name}" for metric in metrics for name in filters]
    reason = f"is for all {repeats} repeats of a document together, and so is no draw's own"
    return {name: f"lm-eval's {name} {reason}. {remedy}" for name in names}


def _lost(metrics: list[str], filters: list[str], chosen: str | None) -> dict[str, str]:
    """The scores of filters that lack lines. The replies, and other filters' scores, are whole."""
    names = {f"{metric},{name}": name for metric in metrics for name in filters}
    if chosen is not None and chosen in filters:
        names |= dict.fromkeys(["filtered", *metrics], chosen)
    return {
        field: f"the log lacks lines of the filter {name}. Use the whole file."
        for field, name in names.items()
    }


def _chosen_line(document: _Document, chosen: str | None) -> _Line:
    return document.get(chosen or "", next(iter(document.values())))


def _filter_scores(document: _Document) -> dict[str, Any]:
    """Every filter's scores, named as in lm-eval's results: "exact_match,strict-match"."""
    return {
        f"{metric},{name}": value
        for name, line in document.items()
        for metric, value in line.scores.items()
    }


def _completions(
    document: _Document, chosen: str | None, withheld: Collection[str], refused: Mapping[str, str]
) -> Iterator[TableLine]:
    line, scores = _chosen_line(document, chosen), _filter_scores(document)
    fields = {**line.fields, "filtered": line.filtered, **line.scores, **scores}
    shared = GuardedFields({n: cell for n, cell in fields.items() if n not in withheld}, refused)
    lacks_a_score = any(map(is_no_score, (scores if chosen is None else line.scores).values()))
    # A filter's score rests on all the repeats.
    draws = [[reply] for reply in line.replies] if chosen is None else [line.replies]
    for replies in draws:
        may_be_lost = line.empty_means_cut and not all(replies)
        finish = "error" if lacks_a_score else "length" if may_be_lost else "stop"
        record = Fields(id=fields["id"], prompt=line.prompt, completion=replies[0], finish=finish)
        yield TableLine(line.place, record, shared)


def _numeric_scores(documents: list[_Document]) -> dict[str, list[float]]:
    """Some metrics, such as BLEU, log what a corpus's score is made from instead."""
    scores = defaultdict(list)
    for document in documents:
        for name, value in _filter_scores(document).items():
            if isinstance(value, int | float):
                scores[name].append(float(value))
    return scores


def _gaps(documents: list[_Document], filters: list[str], results: Results) -> Iterator[str]:
    whole = sum(len(document) == len(filters) for document in documents)
    if results.path is None:
        yield (
            "Only lm-eval's results_<time>.json can show that it has every document. "
            "Keep that beside it, and both under the names that lm-eval gave them."
        )
    elif results.documents is None:
        yield (
            f"{results.path.name} does not say how many documents the task has. "
            "Run it with a current lm-eval."
        )
    elif whole != results.documents:
        yield (
            f"It holds {whole:,} of its task's {results.documents:,} documents under every filter. "
            "Use the whole file of a run without --limit or --samples."
        )


def _doubtful_replies(lines: list[_Line], results: Results) -> Iterator[str]:
    if any(line.may_be_cached for line in lines):
        yield (
            "With --use_cache and no do_sample, its replies may be copies of an earlier run's, "
            "even of another model's. Run it without --use_cache."
        )
    if any(len(one.replies) < results.repeats for one in lines if one.settings != _SCORED_OPTIONS):
        yield f"A document has fewer than its {results.repeats} repeats. Use the file as written."


def _notes(lines: list[_Line], chosen: str | None, repeats: int) -> Iterator[str]:
    if any(line.settings == _SCORED_OPTIONS for line in lines):
        yield "Nothing was generated: each completion is the option with the highest likelihood."
    else:
        yield "lm-eval does not log which replies its token limit cut, so they count as whole."
    if any(line.empty_means_cut and not all(line.replies) for line in lines):
        yield (
            "Empty replies count as cut, since lm-eval logs a filtered or missing one as empty. "
            'If the model wrote them, give unfinished="judge".'
        )
    if chosen is not None and repeats > 1:
        yield (
            f"Each document is one draw, with the scores that {chosen} gave its {repeats} repeats "
            "together. Its completion is the first repeat."
        )
