"""Select rows by their fields, or split them into groups."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.rows import Fields
from ..common.score_text import BOOLEANS
from ..errors import InputError
from .draws import Draws
from .matching import id_text

MAX_GROUPS = 1000
_LISTED = 12


@dataclass(frozen=True, eq=False)
class Subset:
    label: str  # such as "type is privacy"
    chosen: Ints  # rows, or draws if those have their own fields
    notes: tuple[str, ...] = ()

    def positions(self, draws: Draws) -> Ints:
        if draws.fields is not None:
            return self.chosen
        return np.flatnonzero(np.isin(draws.prompt_index, self.chosen))


def select(rows: Sequence[Fields], where: Mapping[str, Any]) -> Subset:
    """The rows whose every named field has the value, or one of a list of values."""
    if not isinstance(where, Mapping) or not where:
        raise InputError(f'Give where as {{"type": "privacy"}}; got {where!r:.80}.')
    if empty := [
        name for name, given in where.items() if isinstance(given, list | tuple | set) and not given
    ]:
        raise InputError(f"where lists no value for {empty[0]}. Give one or more.")
    kept, labels = np.ones(len(rows), bool), []
    for name, given in where.items():
        cells, wanted = _column(rows, name), _members(given)
        found = np.array([[any(_equal(m, one) for m in cell) for one in wanted] for cell in cells])
        # A value that is spelled wrong must not just leave its rows out.
        for one, matches in zip(wanted, found.T, strict=True):
            if not matches.any():
                present = dict.fromkeys(f"{member!r:.40}" for cell in cells for member in cell)
                raise InputError(
                    f"No row has {name} = {one!r}. There are: {', '.join([*present][:_LISTED])}."
                )
        kept &= found.any(1)
        labels.append(f"{name} is {' or '.join(map(_shown, wanted))}")
    if not kept.any():
        raise InputError(f"There is no row where {' and '.join(labels)}. Leave a condition out.")
    return Subset(" and ".join(labels), np.flatnonzero(kept))


def split(rows: Sequence[Fields], by: str, among: Subset | None) -> dict[Any, Subset]:
    """A group for each value of the field, and None for the rows without one."""
    if not isinstance(by, str):
        raise InputError(f'Give by as the name of one field, such as "type"; got {by!r:.80}.')
    cells = _column(rows, by)
    members: dict[Hashable, dict[int, None]] = defaultdict(dict)
    spellings: dict[Hashable, dict[Any, None]] = defaultdict(dict)
    for at in range(len(rows)) if among is None else among.chosen.tolist():
        for value in cells[at]:
            members[_key(value)][at] = spellings[_key(value)][value] = None
        if len(members) > MAX_GROUPS:
            raise InputError(
                f"{by} has more than {MAX_GROUPS:,} values, which is the limit. Group by a "
                "coarser field."
            )
    groups = {}
    for key, (name, *others) in spellings.items():
        label = f"{among.label} and " if among else ""
        notes = [f"{by}: {other!r:.60} counts as {name!r:.60}." for other in others]
        chosen = np.array(list(members[key]))
        groups[name] = Subset(f"{label}{by} is {_shown(name)}", chosen, tuple(notes))
    return groups


def same_groups(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
    """`old` under the names of `new`, which another kind of file may spell otherwise."""
    names = {name: name for name in new if name in old}
    for name in new.keys() - names.keys():
        names |= {other: name for other in old if other not in names and _equal(name, other)}
    return {names.get(name, name): value for name, value in old.items()}


def are_named_alike(one: str, other: str) -> bool:
    """The names of two rates. Letter case does not matter in what selects their rows."""
    ours, theirs = (name.partition(" where ") for name in (one, other))
    return ours[0] == theirs[0] and ours[2].casefold() == theirs[2].casefold()


def _column(rows: Sequence[Fields], name: str) -> list[list[Any]]:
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
    return value.casefold() if isinstance(value, str) else value


def _equal(one: Any, other: Any) -> bool:
    """A CSV file holds numbers and booleans as text."""
    for text, value in ((one, other), (other, one)):
        if isinstance(text, str) and isinstance(value, Real):
            with suppress(ValueError):
                return float(BOOLEANS.get(text.casefold(), text)) == value
    return _key(one) == _key(other)


def _shown(value: Any) -> str:
    return "missing" if value is None else id_text(value)[:60]
