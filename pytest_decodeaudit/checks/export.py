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
from ..estimation.estimate import Estimate
from ..estimation.query import Measure
from ..scoring.scoring import ScoredSamples
from ..sources.calls import as_json

_TEXTS = ("prompt", "completion", "reasoning", "fields")
COLUMNS = pa.schema(
    {
        **dict.fromkeys(("test", "model", "task", "decoder", "measure", "side", "id"), pa.string()),
        "draw": pa.int64(),
        **dict.fromkeys((*_TEXTS, "finish", "drawn_by"), pa.string()),
        **dict.fromkeys(("value", "weight"), pa.float64()),
        **dict.fromkeys(("unknown", "meets_condition"), pa.bool_()),
        "calls": pa.string(),
        "probability": pa.float64(),
        **dict.fromkeys(("messages", "state"), pa.string()),
    }
)
_ROWS_PER_PART = 5000


def parts_of(measure: Measure, estimate: Estimate, test: str, side: str | None) -> Iterator[str]:
    """Parquet files as text, which a worker can send."""
    scored, (origin,) = estimate.scored, estimate.origins
    assert scored is not None
    task = origin.task or ", ".join(file.path for file in origin.files)
    about = {"test": test, "model": origin.model or None, "task": task or None}
    about |= {"decoder": measure.decoder, "measure": measure.full_title, "side": side}
    is_private = current_run().private
    numbers = numbered_within(scored.scores.rows).tolist()
    for start in range(0, len(numbers), _ROWS_PER_PART):
        rows = [
            encodable(about | {"draw": number + 1} | _row(scored, at, is_private))
            for at, number in enumerate(numbers[start : start + _ROWS_PER_PART], start)
        ]
        stream = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, COLUMNS), stream, compression="zstd")
        yield base64.b64encode(stream.getvalue()).decode()


def table_of(part: str | bytes) -> pa.Table:
    return pq.read_table(io.BytesIO(base64.b64decode(part)))


def _row(scored: ScoredSamples, draw: int, is_private: bool) -> dict[str, Any]:
    sample, scores = scored.shown[draw], scored.scores
    was_asked = scores.among[draw] and not sample.is_unknown(False)
    figures = {
        "id": str(sample.row.id),
        "finish": scored.samples[draw].finish,
        "drawn_by": sample.decoder.id,
        "value": float(scores.value[draw]) if was_asked else None,
        "weight": float(scored.weights[draw]),
        "unknown": bool(scores.unknown[draw]),
        "meets_condition": bool(scores.among[draw]),
    }
    if scored.samples.probabilities is not None:
        figures["probability"] = float(scored.samples.probabilities[draw])
    if is_private:
        return figures
    if sample.ending:
        figures |= {"messages": as_json(sample.messages), "state": as_json(sample.ending.state)}
    return figures | {
        "prompt": str(prompt_text(sample.row.prompt)),
        "completion": str(sample.completion),
        "reasoning": sample.reasoning,
        "fields": json.dumps(sample.row.fields, default=str, ensure_ascii=False, skipkeys=True),
        "calls": as_json(list(map(vars, sample.calls))),
    }
