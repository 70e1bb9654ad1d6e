"""Read a server's or an adapter's stored draws as a table, and say what a reader must know."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...common.rows import Prompt, prompt_text
from ...estimation.caveats import counted
from ...sources.draws import Draws
from ...sources.thinking import THINKING_TAGS, opened_tag
from ..stored_draws import StoredDraws

_ANY_TAG = next(iter(THINKING_TAGS))


def remote_table(stored: StoredDraws, knows_length: bool) -> Draws:
    """`knows_length` says whether the task's max_new_tokens is what cut them."""
    grid, task = stored.grid, stored.samples_dir.task
    rows, places, _ = grid.locate(np.arange(len(grid)))
    texts, thoughts = (stored.column(name).tolist() for name in ("completion", "reasoning"))
    finish = stored.column("finish")
    of_row = {row: _opened_by(task.prompts[row]) for row in np.unique(rows).tolist()}
    draws = zip(rows.tolist(), texts, thoughts, finish, strict=True)
    return Draws(
        grid.decoders,
        places,
        rows,
        texts,
        task.max_new_tokens if knows_length else 0,
        rows=task.rows,
        cut=finish == "length",
        opened_tags=[_open_thought(of_row[row], *reply) for row, *reply in draws],
        pointer=stored.pointer,
        thoughts=thoughts,
        failed=finish == "error",
    )


def _opened_by(prompt: Prompt) -> str:
    return opened_tag(prompt, str(prompt_text(prompt)))


def _open_thought(by_prompt: str, text: str, thought: str, finish: str) -> str:
    """The tag of a thought in which the text begins. A server may have taken the thought out."""
    # Some servers show nothing of a thought, so a reply that was cut in it is merely empty.
    if finish != "error" and (not text or (thought and text.isspace())):
        return _ANY_TAG if thought or finish == "length" else by_prompt
    return "" if thought else by_prompt


def notes(draws: Draws) -> Iterator[str]:
    if draws.decoders[0].is_greedy:
        yield (
            "Greedy replies made elsewhere can change with load and batching, so they are bounded "
            "as draws, and the rate holds for a load like this run's."
        )
        yield from _varying_replies(draws)


def _varying_replies(draws: Draws) -> Iterator[str]:
    replies = zip(
        draws.prompt_index.tolist(), draws.completions, draws.served().unanswered, strict=True
    )
    answered = [(row, text) for row, text, is_unanswered in replies if not is_unanswered]
    again = int((np.bincount([row for row, _ in answered]) > 1).sum())
    if varied := int((np.bincount([row for row, _ in set(answered)]) > 1).sum()):
        yield f"Greedy replies varied on {varied:,} of {counted(again, 'prompt')} asked again."
