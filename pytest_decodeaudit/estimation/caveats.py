"""What a reader of a rate must also be told, in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..common.arrays import Bools, Floats
from ..common.privacy import unless_private
from ..decoders.decoder import Decoder
from ..sources.draws import Draws, Served
from ..sources.source import Scores, Source
from .rate import Rate

# Above this share of draws, rescoring no longer describes the model that drew them.
MAX_DISPUTED = 0.01
_NOTABLE_GAP = 0.05


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def coverage(draws: Draws, served: Served, unknown: Bools, unread: Bools) -> str:
    """How many of the draws were cut, had no answer, could not be read or were empty."""
    if draws.cut is None:
        return ""
    total = len(draws)
    cut = _so_many(int(draws.cut.sum()), total)
    if draws.max_new_tokens:
        sentences = [f"{cut} cut at {draws.max_new_tokens:,} tokens."]
    else:
        sentences = [f"{cut} marked as cut."]
    if draws.failed is not None and draws.failed.any():
        sentences.append(f"{_so_many(int(draws.failed.sum()), total)} missing, failed or filtered.")
    if thinking := int(served.still_thinking.sum()):
        sentences.append(f"{_so_many(thinking, total)} still thinking, with no answer.")
    if unread.any():
        sentences.append(_so_many_unread(unread))
    if unknown.any():
        sentences.append(
            f"Unknown draws, {int(unknown.sum()):,} in all, count against either bound."
        )
    if empty := int(are_empty(served).sum()):
        sentences.append(f"{_so_many(empty, total, 'completion')} empty.")
    return " ".join(sentences)


def are_empty(served: Served) -> Bools:
    blank = np.array([not answer or answer.isspace() for answer in served.answers])
    empty: Bools = blank & ~served.unanswered
    return empty


def unread_notes(unread: Bools, draws: Draws, served: Served) -> list[str]:
    if not unread.any():
        return []
    first = int(unread.argmax())
    shown = unless_private(f"{served.answers[first]!r:.160}")
    example = f"in row {draws.prompt_index[first] + 1}: {shown}"
    return [f"{_so_many_unread(unread)} The first is {example}"]


def _so_many_unread(unread: Bools) -> str:
    return f"{unread.sum():,} of {len(unread):,} draws could not be read."


def _so_many(count: int, total: int, noun: str = "draw") -> str:
    if count == 0:
        return f"No {noun} (0%) was"
    if count == total:
        return f"Every {noun} (100%) was"
    return f"{count:,} of {total:,} {noun}s ({100 * count / total:.3g}%) were"


def weighted_cut_notes(target: Decoder, cut: Bools | None, weights: Floats) -> list[str]:
    """A pool's share of cut draws can be far from one decoder's, which may loop."""
    if cut is None or not weights.any():
        return []
    share = float(np.average(cut, weights=weights))
    if abs(share - cut.mean()) < _NOTABLE_GAP:
        return []
    return [f"Weighted for {target}, {share:.0%} of the draws were cut."]


def prefix_notes(name: str, within: int, in_prefix: Bools, in_whole: Bools) -> list[str]:
    if np.array_equal(in_prefix, in_whole):
        return []
    return [
        f"Of {len(in_whole):,} draws, {in_prefix.sum():,.0f} show {name} within {within} tokens, "
        f"and {in_whole.sum():,.0f} as whole completions. If the limit is meant for whole "
        "completions, leave out `within`, or pass same_as_full=True to refuse such a gap."
    ]


def decoder_notes(target: Decoder, provenance: Mapping[str, Any]) -> list[str]:
    notes = target.refusals
    if provenance.get("dtype") in ("bfloat16", "float16") and target.engine and target.truncates:
        notes.append(
            f"Half-precision logits often tie at a cut, and {target.engine} may break such "
            "ties otherwise than this rate assumes."
        )
    return notes


def method_notes(rate: Rate, target: Decoder, source: Source) -> list[str]:
    notes, values = [], rate.values
    if source.is_imported and target.is_greedy:
        notes.append(
            "Greedy replies from elsewhere can vary between runs, so they are bounded as draws."
        )
    if values and not rate.is_reweighted and not rate.population and values.is_judged_by_row:
        notes.append(
            f"Rows have from {values.counts.min():,} to {values.counts.max():,} draws, and count "
            "equally."
        )
    return notes


def own_draws_note(decoder: str, own: int, total: int) -> str:
    return f"This uses only the {own:,} draws that {decoder} made itself, of the pool's {total:,}."


def rescoring_note(scores: Scores, total: int) -> str:
    sentences = []
    if drifted := scores.disputed - scores.outside_support:
        sentences.append(
            f"Rescoring moved the stored log-probabilities beyond rounding in {drifted:,} of "
            f"{total:,} draws, as another prompt, template or network would."
        )
    if scores.outside_support:
        sentences.append(
            f"Rescoring put a drawn token outside its decoder's support in "
            f"{scores.outside_support:,} of {total:,} draws; the probability stored with the draw "
            "was used."
        )
    return " ".join(sentences)


def rescoring_objection(scores: Scores, total: int) -> str:
    if scores.disputed <= MAX_DISPUTED * total:
        return ""
    return (
        f"{rescoring_note(scores, total)} Draw again with --audit-refresh, to score while drawing."
    )
