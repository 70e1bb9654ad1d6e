"""Select rows by their fields, or split them into groups."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.columns import is_score, parse_cell
from ..common.current_run import current_run
from ..common.reasons import Code, Reason
from ..common.rows import Fields, column_name, id_text
from ..errors import InputError

MAX_GROUPS = 1000
_LISTED = 12


@dataclass(frozen=True, eq=False)
class Subset:
    label: str  # such as "type is privacy"
    conditions: frozenset[tuple[str, Hashable]]  # the same, however its values are spelled
    chosen: Ints  # places among the fields that it was selected from
    notes: tuple[Reason, ...] = ()


def select(rows: Sequence[Fields], where: Mapping[str, Any]) -> Subset:
    """The rows whose every named field has the value, or one of a list of values."""
    if not isinstance(where, Mapping) or not where:
        raise InputError(f'Give where as {{"type": "privacy"}}; got {where!r:.80}.')
    if empty := [
        name for name, given in where.items() if isinstance(given, list | tuple | set) and not given
    ]:
        raise InputError(f"where lists no value for {empty[0]}. Give one or more.")
    kept, labels, conditions = np.ones(len(rows), bool), [], set()
    for name, given in where.items():
        cells, wanted = _column(rows, name), _members(given)
        keys = [set(map(_key, cell)) for cell in cells]
        known, wanted_keys = set[Hashable]().union(*keys), set(map(_key, wanted))
        # A value that is spelled wrong must not just leave its rows out.
        if absent := [one for one in wanted if _key(one) not in known]:
            present = dict.fromkeys(f"{member!r:.40}" for cell in cells for member in cell)
            raise InputError(
                f"No row has {name} = {absent[0]!r}. There are: {', '.join([*present][:_LISTED])}."
            )
        kept &= [not wanted_keys.isdisjoint(own) for own in keys]
        conditions.add((column_name(name), frozenset(wanted_keys)))
        labels.append(f"{name} is {' or '.join(map(_shown, wanted))}")
    if not kept.any():
        raise InputError(f"There is no row where {' and '.join(labels)}. Leave a condition out.")
    return Subset(" and ".join(labels), frozenset(conditions), np.flatnonzero(kept))


def require_placed(unknown: Sequence[Fields], where: Mapping[str, Any]) -> None:
    """Refuse unknown draws that lack a field of `where`, since they would drop out of its rate."""
    for name in where:
        if count := sum(_members(fields.written.get(name)) == [None] for fields in unknown):
            raise InputError(
                f"where would leave out the failed or cut draws that have no {name}: {count:,}. "
                f"Fill in their {name}."
            )


def split(rows: Sequence[Fields], by: str, among: Subset | None) -> dict[Any, Subset]:
    """A group for each value of the field, and None for the rows without one."""
    cells = _column(rows, by)
    members: dict[Hashable, dict[int, None]] = defaultdict(dict)
    spellings: dict[Hashable, dict[Any, None]] = defaultdict(dict)
    for at in range(len(rows)) if among is None else among.chosen.tolist():
        for value in cells[at]:
            key = _key(value)
            members[key][at] = spellings[key][value] = None
        if len(members) > MAX_GROUPS:
            raise InputError(
                f"{by} has more than {MAX_GROUPS:,} values, which is the limit. Group by a "
                "coarser field."
            )
    groups = {}
    for key, (name, *others) in spellings.items():
        label = f"{among.label} and " if among else ""
        conditions = {*(among.conditions if among else ()), (column_name(by), frozenset([key]))}
        notes = tuple(
            Code.SPELLED_ALIKE(field=by, other=f"{other!r:.60}", name=f"{name!r:.60}")
            for other in ([] if current_run().private else others)
        )
        chosen = np.array(list(members[key]))
        groups[name] = Subset(
            f"{label}{by} is {_shown(name)}", frozenset(conditions), chosen, notes
        )
    return groups


def same_groups(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
    """`old` under the names of `new`, which another kind of file may spell otherwise."""
    unpaired = {_key(name): name for name in new if name not in old}
    return {name if name in new else unpaired.pop(_key(name), name): old[name] for name in old}


def group_name(value: Hashable) -> str:
    """What reports call a group. Under --audit-private, a value has one number all run long."""
    if not (run := current_run()).private:
        return str(value)
    numbers = run.group_numbers
    return f"group {numbers.setdefault(_key(value), len(numbers) + 1)}"


def _column(rows: Sequence[Fields], name: str) -> list[list[Any]]:
    rows = [fields.written for fields in rows]
    if not any(name in fields for fields in rows):
        known = ", ".join(map(str, rows[0])) or "none"
        raise InputError(f"No row has a field {name!r}. The first row's fields are: {known}.")
    return [_members(_tags(fields.get(name))) for fields in rows]


def _tags(cell: Any) -> Any:
    """A CSV file holds a list of texts as JSON. "[0, 10]" is more likely the name of a range."""
    if isinstance(cell, str) and cell.lstrip().startswith('["'):
        with suppress(ValueError, RecursionError):
            tags = json.loads(cell)
            if all(isinstance(tag, str) for tag in tags):
                return tags
    return cell


def _members(cell: Any) -> list[Any]:
    """A cell may hold one value, or a list of tags."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    values = list(cell) if isinstance(cell, list | tuple | set | frozenset) else [cell]
    for value in values:
        if not isinstance(value, Hashable) or callable(value):
            raise InputError(
                f"Rows are selected by text, numbers or booleans; got {value!r:.80}. Name a nested "
                'field as "a.b".'
            )
    return list(map(_tidied, values)) or [None]


def _tidied(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


def _key(value: Hashable) -> Hashable:
    """The same for 1, 1.0, "1", True and "TRUE", which is one value as several files hold it."""
    if not isinstance(value, str | Number):
        return value
    text = str(value).strip().casefold()
    if is_score(number := parse_cell(text)):
        # From the text, since a float would join long ids that differ.
        return Decimal(number if isinstance(number, bool) else text)
    return text


def _shown(value: Any) -> str:
    if current_run().private:
        return group_name(value)
    return "missing" if value is None else id_text(value)[:60]
