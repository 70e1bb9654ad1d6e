"""Every judged draw as a row of a table, for --audit-report=FILE.jsonl or .parquet."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..common.arrays import numbered_within
from ..common.current_run import current_run
from ..common.escaping import encodable
from ..common.rows import prompt_text
from ..estimation.judged_draws import JudgedDraws
from ..estimation.rate import Rate
from .findings import Subject

_TEXTS = ("prompt", "completion", "reasoning", "fields")
COLUMNS = pa.schema(
    {
        **dict.fromkeys(("test", "model", "task", "decoder", "measure", "side", "id"), pa.string()),
        "draw": pa.int64(),
        **dict.fromkeys((*_TEXTS, "finish", "drawn_by"), pa.string()),
        **dict.fromkeys(("value", "weight"), pa.float64()),
        **dict.fromkeys(("unknown", "meets_condition"), pa.bool_()),
    }
)
_ROWS_PER_PART = 5000


def parts_of(rate: Rate, test: str, subject: Subject, side: str | None) -> Iterator[str]:
    """Parquet files as text, which a worker can send."""
    assert rate.judged is not None
    about = {"test": test, "model": subject.model, "task": subject.task}
    about |= {"decoder": rate.decoder, "measure": rate.title, "side": side}
    is_private = current_run().private
    numbers = numbered_within(rate.judged.prompt_index).tolist()
    for start in range(0, len(numbers), _ROWS_PER_PART):
        rows = [
            encodable(about | {"draw": number + 1} | _row(rate.judged, at, is_private))
            for at, number in enumerate(numbers[start : start + _ROWS_PER_PART], start)
        ]
        stream = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, COLUMNS), stream, compression="zstd")
        yield base64.b64encode(stream.getvalue()).decode()


def table_of(part: str | bytes) -> pa.Table:
    return pq.read_table(io.BytesIO(base64.b64decode(part)))


def _row(judged: JudgedDraws, draw: int, is_private: bool) -> dict[str, Any]:
    row, outcomes = judged.row(draw), judged.outcomes
    was_asked = outcomes.among[draw] and not judged.served.unanswered[draw]
    figures = {
        "id": str(row.id),
        "finish": judged.finish(draw),
        "drawn_by": judged.decoders[judged.drawn_by[draw]],
        "value": float(outcomes.values[draw]) if was_asked else None,
        "weight": float(judged.weights[draw]),
        "unknown": bool(outcomes.unknown[draw]),
        "meets_condition": bool(outcomes.among[draw]),
    }
    if is_private:
        return figures
    return figures | {
        "prompt": str(prompt_text(row.prompt)),
        "completion": str(judged.served.answers[draw]),
        "reasoning": judged.served.thoughts[draw],
        "fields": json.dumps(judged.fields(draw), default=str, ensure_ascii=False, skipkeys=True),
    }
