"""Pick the draws that show why a rate blocks."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.escaping import encodable
from ..common.rows import Fields, Prompt, Row, as_chat, as_written, column_name, prompt_text
from ..estimation.estimate import Estimate
from ..estimation.pairs import Change
from ..estimation.query import Query
from ..scoring.scoring import ScoredSamples
from ..sources.calls import as_json
from ..sources.episodes import calls_of, said_in
from ..sources.sample import Sample
from .limits import Limit
from .shown import FailingExamples, ShownDraw, ShownMessage, ShownRow
from .shown_calls import shown_calls

_ROWS, _ROWS_OF_A_GROUP, _DRAWS_PER_ROW = 25, 4, 3
_FIELDS, _MOST_MESSAGES = 20, 200
# In characters. A finding stops taking rows once it holds the last.
_LONGEST_FIELD, _LONGEST_PROMPT, _LONGEST_COMPLETION, _MOST_TEXT = 1500, 4000, 200_000, 300_000
# A shorter field may be part of its prompt by chance.
_LONG_FIELD = 20
_ANSWER = 130


def failing_examples(query: Query, estimate: Estimate, limit: Limit) -> FailingExamples | None:
    most_rows = max(_ROWS // query.measure.groups, _ROWS_OF_A_GROUP)
    new, old = (side.scored for side in estimate.sides or (estimate, estimate))
    if new is None or old is None:
        return None
    partner_of = query.partner_of if isinstance(query, Change) else None
    if new.samples.probabilities is not None and not estimate.pairing:
        examples = _likeliest(new, old, partner_of, limit, most_rows)
    elif partner_of is not None:
        examples = _worse_than_before(new, old, partner_of, limit, most_rows)
    else:
        examples = _beyond_the_limit(new, limit, most_rows)
    examples.is_score = query.measure.is_score
    return examples if examples.offending_draws else None


def _harm(scored: ScoredSamples, limit: Limit) -> Floats:
    """Each draw's value, with the sign that makes more of it worse."""
    return -scored.scores.value if limit.is_floor else scored.scores.value


def _counts(scored: ScoredSamples) -> Bools:
    """Whether each draw has any part in its rate."""
    return (scored.weights > 0) & (scored.scores.among | scored.scores.unknown)


def _by_row(scored: ScoredSamples) -> dict[int, Ints]:
    draws = np.flatnonzero(_counts(scored))
    draws = draws[np.argsort(scored.scores.rows[draws], kind="stable")]
    rows, starts = np.unique(scored.scores.rows[draws], return_index=True)
    return dict(zip(rows.tolist(), np.split(draws, starts[1:]), strict=False))


def _beyond_the_limit(scored: ScoredSamples, limit: Limit, most_rows: int) -> FailingExamples:
    harm, unknown = _harm(scored, limit), scored.scores.unknown
    excess = harm - (-limit.value if limit.is_floor else limit.value)
    # Draws that are known to offend come before those that only might.
    weight = scored.weights * excess.clip(0) * np.where(unknown, 1e-9, 1) + 1e-12 * unknown
    offends = _counts(scored) & ((excess > 0) | unknown)
    found = []
    for draws in _by_row(scored).values():
        if len(bad := draws[offends[draws]]):
            order = bad[np.argsort(-weight[bad], kind="stable")]
            rank = weight[bad].sum() / scored.weights[draws].sum(), len(bad)
            found.append((rank, [(at, None) for at in order.tolist()], len(draws)))
    return _examples(found, scored, None, most_rows)


def _worse_than_before(
    new: ScoredSamples, old: ScoredSamples, partner_of: dict[int, int], limit: Limit, most_rows: int
) -> FailingExamples:
    now, before = _harm(new, limit), _harm(old, limit)
    of_baseline, found = _by_row(old), []
    for row, ours in _by_row(new).items():
        if (theirs := of_baseline.get(partner_of[row])) is None:
            continue
        change = np.average(now[ours], weights=new.weights[ours])
        change -= np.average(before[theirs], weights=old.weights[theirs])
        # The shorter side goes round again, as greedy's one reply does in a pair.
        ours, theirs = (np.resize(side, max(len(ours), len(theirs))) for side in (ours, theirs))
        is_worse = (now[ours] > before[theirs]) & (change > 1e-12)
        is_unknown = new.scores.unknown[ours] | old.scores.unknown[theirs]
        order = np.flatnonzero(is_worse & ~is_unknown).tolist()
        rank = (change if order else 0.0), len(order)
        if order := order + np.flatnonzero(is_unknown).tolist():
            found.append((rank, [(int(ours[at]), int(theirs[at])) for at in order], len(ours)))
    return _examples(found, new, old, most_rows)


def _likeliest(
    new: ScoredSamples,
    old: ScoredSamples,
    partner_of: dict[int, int] | None,
    limit: Limit,
    most_rows: int,
) -> FailingExamples:
    """A tree's leaves beyond the limit; in a pair, beyond the baseline's mean of a worse row."""
    now, before, unknown = _harm(new, limit), _harm(old, limit), new.scores.unknown
    probabilities, of_baseline, found = np.asarray(new.samples.probabilities), _by_row(old), []
    for row, ours in _by_row(new).items():
        allowed, partner = -limit.value if limit.is_floor else limit.value, None
        if partner_of is not None:
            if (theirs := of_baseline.get(partner_of[row])) is None:
                continue
            allowed = np.average(before[theirs], weights=old.weights[theirs])
            partner = int(theirs[old.weights[theirs].argmax()])
            if np.average(now[ours], weights=new.weights[ours]) <= allowed:
                allowed = np.inf
        bad = ours[(now[ours] > allowed) | unknown[ours]].tolist()
        of_text: dict[Any, float] = defaultdict(float)  # two leaves may spell one reply
        for at in bad:
            of_text[new.shown[at].completion] += probabilities[at]
        # Replies that are known to offend come before those that only might.
        ranks = {at: (float(not unknown[at]), of_text[new.shown[at].completion]) for at in bad}
        if bad:
            bad.sort(key=ranks.__getitem__, reverse=True)
            found.append((ranks[bad[0]], [(at, partner) for at in bad], len(ours)))
    examples = _examples(found, new, None if partner_of is None else old, most_rows)
    examples.is_tree = True
    return examples


# A row's rank, its offending draws with their partners, and the number of all its draws.
_Found = tuple[tuple[float, float], Sequence[tuple[int, int | None]], int]


def _examples(
    found: Sequence[_Found], scored: ScoredSamples, baseline: ScoredSamples | None, most_rows: int
) -> FailingExamples:
    rows, room = [], _MOST_TEXT
    for _, offending, draws in sorted(found, key=lambda one: one[0], reverse=True)[:most_rows]:
        if room > 0:
            rows.append(_shown_row(scored, baseline, offending, draws))
            room -= len(rows[-1].model_dump_json())
    total = sum(len(offending) for _, offending, _ in found)
    return FailingExamples(offending_rows=len(found), offending_draws=total, rows=rows)


def _shown_row(
    scored: ScoredSamples,
    baseline: ScoredSamples | None,
    offending: Sequence[tuple[int, int | None]],
    draws: int,
) -> ShownRow:
    alike: dict[Any, list[tuple[int, int | None]]] = defaultdict(list)
    for ours, theirs in offending:
        partner = baseline.shown[theirs].completion if baseline and theirs is not None else None
        alike[scored.shown[ours].completion, partner].append((ours, theirs))
    shown = []
    for pairs in list(alike.values())[:_DRAWS_PER_ROW]:
        shown.append(draw := _shown_draw(scored, *(ours for ours, _ in pairs)))
        draw.times, theirs = len(pairs), pairs[0][1]
        draw.baseline = _shown_draw(baseline, theirs) if baseline and theirs is not None else None
        if draw.baseline:
            pairs_off = zip(draw.messages, draw.baseline.messages, strict=False)
            draw.shared = draw.baseline.shared = len(
                list(takewhile(lambda p: p[0] == p[1], pairs_off))
            )
    row = scored.samples[offending[0][0]].row
    prompt = _with_its_end(_spelled(row.prompt), _LONGEST_PROMPT)
    fields = _other_fields({**row.fields, **_tool_names(row)}, prompt)
    return ShownRow(
        id=f"{row.id!s:.200}",
        prompt=prompt,
        fields=fields,
        expected_answer=_expected_answer(scored, row),
        offending=len(offending),
        draws=draws,
        shown=shown,
    )


def _expected_answer(scored: ScoredSamples, row: Row) -> str:
    cells = Fields(as_written(row.fields))
    answer = next((_as_text(cells[name]) for name in scored.answer_fields if name in cells), "")
    # A worked solution ends with its answer.
    return "... " * (len(answer) > _ANSWER) + answer[-_ANSWER:]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)


def _shown_draw(scored: ScoredSamples, draw: int, *equal_ones: int) -> ShownDraw:
    sample, marks, probabilities = scored.shown[draw], [], scored.samples.probabilities
    answer = str(sample.completion)
    if scored.find_marks and not sample.is_unknown(False):
        marks = scored.find_marks(prompt_text(sample.row.prompt), answer)
    expected = None
    if scored.expected_calls and not sample.is_unknown(False):
        expected = scored.expected_calls(sample.row.fields)
    calls, wanted = shown_calls(sample.calls, expected)
    lines = "\n".join(call.line for call in sample.calls)
    return ShownDraw(
        calls=calls,
        messages=_conversation(sample) if sample.ending else [],
        state=_state(sample),
        expected=wanted,
        text_end=len(answer.removesuffix(lines)) if sample.calls else None,
        completion=_with_its_start(answer, _LONGEST_COMPLETION),
        reasoning=_with_its_start(sample.reasoning, _LONGEST_COMPLETION),
        value=float(scored.scores.value[draw]),
        probability=None if probabilities is None else probabilities[[draw, *equal_ones]].sum(),
        finish=scored.samples[draw].finish,
        is_unknown=bool(scored.scores.unknown[draw]),
        marks=[(a, b, encodable(label[:300])) for a, b, label in marks if b <= _LONGEST_COMPLETION],
    )


def _conversation(sample: Sample) -> list[ShownMessage]:
    messages = sample.messages
    for asked in as_chat(sample.row.prompt):
        if asked in messages:
            messages.remove(asked)
    return [
        ShownMessage(
            role=f"{message['role']:.40}",
            text=_with_its_start(str(prompt_text([message])), _LONGEST_PROMPT),
            calls=shown_calls(calls_of(message), None)[0],
        )
        for message in messages[:_MOST_MESSAGES]
    ]


def _state(sample: Sample) -> str | None:
    if sample.ending is None or sample.ending.is_broken_off:
        return None
    return _with_its_start(as_json(sample.ending.state), _LONGEST_FIELD)


def _spelled(prompt: Prompt) -> str:
    if isinstance(prompt, str) or len(prompt) == 1:
        return str(prompt_text(prompt))
    return "\n\n".join(map(": ".join, map(said_in, prompt)))


def _tool_names(row: Row) -> dict[str, str]:
    """In place of the tools' whole definitions."""
    names = [tool["function"]["name"] for tool in row.params.get("tools", ())]
    return {"tools": ", ".join(names)} if names else {}


def _other_fields(fields: dict[str, Any], shown_prompt: str) -> dict[str, str]:
    """The row's fields that its id and prompt do not show already."""
    others = {}
    for name, value in fields.items():
        text = _as_text(value)
        is_message = text == shown_prompt or shown_prompt.endswith(f"user: {text}")
        is_shown = is_message or (len(text) >= _LONG_FIELD and text in shown_prompt)
        if not (is_shown or column_name(str(name)) in ("id", "prompt", "messages")):
            others[f"{name!s:.100}"] = _with_its_end(text, _LONGEST_FIELD)
    kept = dict(list(others.items())[:_FIELDS])
    return kept | ({"left out": f"{len(others) - _FIELDS:,} fields"} if kept != others else {})


def _with_its_start(text: str, most: int) -> str:
    rest = len(text) - most
    return f"{text[:most]}\n[{rest:,} more characters are left out]" if rest > 0 else text


def _with_its_end(text: str, most: int) -> str:
    """The end of a long text, since a question follows its examples."""
    rest = len(text) - most
    return f"[the first {rest:,} characters are left out]\n{text[rest:]}" if rest > 0 else text
