"""Anything comparable, as plain values with the provenance and context that go with them."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..common.arrays import log_sum_exp
from ..common.measures import Bounds
from ..errors import InputError
from ..estimation.rate import Rate
from ..policy.outcome import Outcome, outcome_row
from ..policy.readings import Readings
from ..policy.trace import Trace
from .printing import PrintedTable

RATE_FIELDS = ("estimate", "lower", "upper", "events", "draws", "ess", "supported")
DECISION_FIELDS = {"state", "mapping", "prompt_sha256", "input_sha256", "choice"}
# Counts the corrections that have moved rates' bounds.
BOUNDS_REVISION = 3
_UNNAMED_INDEX = "a DataFrame's unnamed index of integers (name it to compare it)"
_FIELD_NAMES = "the field names of named tuples or structured arrays (give dicts to compare them)"


class _Missing:
    def __repr__(self) -> str:
        return "missing"


MISSING = _Missing()


@dataclass(frozen=True)
class Table:
    """Rows held by column, with MISSING where a row lacks the field."""

    columns: Mapping[str, Sequence[Any]]
    length: int
    # What its source held besides, for a comparison to own up to.
    left_out: tuple[str, ...] = ()
    # The cells above a file's header that may well be results, and no title.
    data_above: tuple[Any, ...] = ()

    @staticmethod
    def of(rows: Table | Sequence[Mapping[str, Any]]) -> Table:
        if isinstance(rows, Table):
            return rows
        names = dict.fromkeys(name for shape in dict.fromkeys(map(tuple, rows)) for name in shape)
        return Table({n: [row.get(n, MISSING) for row in rows] for n in names}, len(rows))

    def spelled_like(self, other: Table) -> Table:
        """With each column named as in `other`, where only letter case tells them apart."""
        theirs = {name.casefold(): name for name in other.columns if name not in self.columns}
        renamed = {
            name if name in other.columns else theirs.pop(name.casefold(), name): cells
            for name, cells in self.columns.items()
        }
        return replace(self, columns=renamed)

    def __len__(self) -> int:
        return self.length

    def rows(self) -> list[dict[str, Any]]:
        cells = zip(*self.columns.values(), strict=True)
        pairs = (zip(self.columns, row, strict=True) for row in cells)
        return [{name: cell for name, cell in row if cell is not MISSING} for row in pairs]


@dataclass(frozen=True)
class Document:
    value: Any
    provenance: Mapping[str, Any] = field(default_factory=dict)
    # What must be equal for a comparison to mean anything.
    context: Mapping[str, Any] = field(default_factory=dict)
    # Only the first decisions were run.
    smoke: bool = False
    bounds_revision: int = BOUNDS_REVISION
    left_out: tuple[str, ...] = ()

    @property
    def is_trace(self) -> bool:
        """Told by its rows, since an accepted reference stores nothing else to tell it by."""
        rows = self.value.get("decisions") if isinstance(self.value, dict) else None
        return isinstance(rows, list) and bool(rows) and all(map(_is_decision, rows))


def _is_decision(row: Any) -> bool:
    return isinstance(row, dict) and row.keys() >= DECISION_FIELDS


def as_document(value: Any) -> Document:
    if isinstance(value, Document):
        return value
    if isinstance(value, Trace):
        return trace_document(value, value.readings, value.provenance)
    return Document(plain(value), left_out=(_FIELD_NAMES,) * any(map(_names_fields, _parts(value))))


def _parts(value: Any) -> Iterator[Any]:
    """The value, and all that its dicts, lists and dataclasses hold but for plain ones."""
    yield value
    members: Iterable[Any] = ()
    if isinstance(value, Mapping):
        members = value.values()
    elif isinstance(value, list | tuple):
        members = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, Table | Bounds):
        members = (getattr(value, f.name) for f in dataclasses.fields(value))
    for member in members:
        if not isinstance(member, str | int | float):
            yield from _parts(member)


def _names_fields(value: Any) -> bool:
    """Named tuples and structured arrays are compared by position, as references store them."""
    if isinstance(value, np.ndarray | np.generic):
        return bool(value.dtype.names)
    return isinstance(value, tuple) and hasattr(value, "_fields")


def plain(value: Any) -> Any:
    """Dicts, lists, tables, text, numbers, booleans and None."""
    if value is None or type(value) in (str, int, float, bool, Table):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist()) if value.dtype.kind in "OV" else value.tolist()
    for kind in (float, int, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        named = {str(name): plain(item) for name, item in value.items()}
        if len(named) < len(value):
            raise InputError("Two keys read the same as text, such as 1 and '1'. Rename one.")
        return named
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    if isinstance(value, Outcome):
        return outcome_row(value)
    if isinstance(value, Bounds):
        return {"lower": value.lower, "upper": value.upper}
    if isinstance(value, PrintedTable):
        return value.cells()
    if isinstance(value, Rate):
        figures = {name: plain(getattr(value, name)) for name in RATE_FIELDS}
        return figures | {"unknown": value.unknown} if value.unknown else figures
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series):
        return plain(value.to_dict() if value.index.is_unique else value.to_frame())
    if pandas and isinstance(value, pandas.DataFrame):
        # An unnamed index of integers is only a row number.
        counted = value.index.names == [None] and value.index.dtype.kind in "iu"
        frame = value if counted else value.reset_index()
        columns = {
            str(name): cells.tolist() if _is_numpy_number(cells.dtype) else plain(cells.tolist())
            for name, cells in frame.items()
        }
        if len(columns) < frame.shape[1]:
            raise InputError("Two columns have the same name. Rename one.")
        is_count = not counted or value.index.equals(pandas.RangeIndex(len(value)))
        return Table(columns, len(frame), () if is_count else (_UNNAMED_INDEX,))
    if pandas and value is pandas.NA:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise InputError(
        f"Cannot compare a {type(value).__name__}. Give numbers, text, lists or dicts."
    )


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def short_digest(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:16]


def trace_context(trace: Trace) -> dict[str, Any]:
    return {"actions": list(trace.process.actions), "readout": trace.readings.readout}


def trace_document(trace: Trace, readings: Readings, provenance: Mapping[str, Any]) -> Document:
    """The first rows of `trace`, or all, as answered in `readings`."""
    process, arrays, rows = trace.process, readings.arrays, []
    for row, prompt in enumerate(readings.prompts):
        state, mapping = divmod(row, len(trace.mappings))
        legal = process.legal[state].nonzero()[0]
        names, scores = [process.actions[a] for a in legal], arrays["scores"][row, legal]
        decision: dict[str, Any] = {
            "state": process.states[state],
            "mapping": trace.mappings[mapping],
            "prompt_sha256": short_digest(prompt),
            "input_sha256": short_digest(readings.input_ids[row]),
            "choice": None,
        }
        if not arrays["invalid"][row] and np.isfinite(scores).any():
            native = arrays["native_choice"][row]
            # Greedy takes the likeliest token, which need not spell the likeliest label.
            tokens = arrays["spellings"][row, legal, 0] if "spellings" in arrays else scores
            best = legal[np.lexsort((arrays["token_ids"][row, legal], -tokens))[0]]
            unknown = arrays["ceilings"][row, legal] > scores
            shares = np.exp(scores - log_sum_exp(scores))
            decision["choice"] = process.actions[best if native < 0 else native]
            decision["scores"] = dict(
                zip(
                    names,
                    [
                        None if hidden else float(s)
                        for hidden, s in zip(unknown, scores, strict=True)
                    ],
                    strict=True,
                )
            )
            if not unknown.any():
                decision["policy"] = dict(zip(names, shares.tolist(), strict=True))
        if "label_mass" in arrays:
            decision["label_mass"] = float(arrays["label_mass"][row])
        rows.append(decision)
    context = trace_context(trace) | {"readout": readings.readout}
    smoke = len(rows) < len(trace.readings.prompts)
    return Document({"decisions": rows}, provenance, context, smoke)
