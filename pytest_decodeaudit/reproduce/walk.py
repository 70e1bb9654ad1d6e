"""Compare two nested values a field at a time, so that a million rows are one array operation."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..common.privacy import unless_private
from .document import DECISION_FIELDS, MISSING, Table
from .flipped_choices import compare_choices, compare_choices_of_rows, is_distribution
from .rules import TIERS, Rules, matching
from .tally import WORST, Tally

_USUAL_KEYS = (
    ("id",),
    ("row_id",),
    ("state", "mapping"),
    ("decoder", "mapping"),
)
# S1CogBench's comparison context.
_RESULT_CONTEXT = {
    *("task", "protocol", "mode", "metric", "metric_variant"),
    *("scope", "target", "unit", "aggregation"),
}
_BREAKDOWN = re.compile(r"(?i:(?<![a-z])(by|per)_?policy)$|(By|Per)Policy$")
_KINDS = {float: "float", int: "int", dict: "dict", list: "list", Table: "list"}


@dataclass(frozen=True)
class Pairs:
    """All occurrences of one field, on both sides."""

    path: tuple[str, ...]
    actual: Sequence[Any]
    accepted: Sequence[Any]
    place: Callable[[int], str]

    def take(self, at: Sequence[int]) -> Pairs:
        actual, accepted = ([side[i] for i in at] for side in (self.actual, self.accepted))
        return Pairs(self.path, actual, accepted, lambda i: self.place(at[i]))


class Walk:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.tally = rules, Tally()
        # A trace states each choice beside its policy, with ties broken by token id.
        self._beside_a_stated_choice: set[tuple[str, ...]] = set()

    def visit(self, pairs: Pairs, is_context: bool = False) -> None:
        tally = self.tally
        if matching(self.rules.ignore, pairs.path):
            tally.ignored.add(".".join(pairs.path))
            return
        declared = matching(self.rules.context, pairs.path)
        tally.used.update(declared)
        if is_context or declared:
            both = zip(pairs.actual, pairs.accepted, strict=True)
            changed = [i for i, (a, b) in enumerate(both) if a != b]
            if changed:
                tally.not_comparable.append(
                    f"The context differs in {len(changed):,} of {len(pairs.actual):,} values of "
                    f"{'.'.join(pairs.path)}, first at {unless_private(pairs.place(changed[0]))}."
                )
            return
        left, right = (set(map(type, side)) for side in (pairs.actual, pairs.accepted))
        if len(left) == len(right) == 1:
            self._dispatch(pairs, *left, *right)
            return
        groups = defaultdict(list)
        for at, (a, b) in enumerate(zip(pairs.actual, pairs.accepted, strict=True)):
            groups[type(a), type(b)].append(at)
        for types, at_group in groups.items():
            self._dispatch(pairs.take(at_group), *types)

    def _dispatch(self, pairs: Pairs, left: type, right: type) -> None:
        kinds = {_KINDS.get(left), _KINDS.get(right)}
        if kinds in ({"float"}, {"float", "int"}):
            self._numbers(pairs)
        elif kinds == {"dict"}:
            self._dicts(pairs)
        elif kinds == {"list"}:
            self._lists(pairs)
        elif left is right:
            # Integers are counts, choices or identities, which no tolerance covers.
            both = zip(pairs.actual, pairs.accepted, strict=True)
            self._fail("not equal", [i for i, (a, b) in enumerate(both) if a != b], pairs)
            self.tally.compared += len(pairs.actual) * (left not in (type(None), type(MISSING)))
        else:
            missing = type(MISSING) in (left, right)
            self._fail(
                "on one side only" if missing else "another type", range(len(pairs.actual)), pairs
            )

    def _fail(self, reason: str, at: Any, pairs: Pairs, sizes: Any = None) -> None:
        self.tally.fail(reason, at, pairs.place, pairs.actual, pairs.accepted, sizes)
        if len(at) and sizes is None:
            self.tally.tier = len(TIERS) - 1

    def _numbers(self, pairs: Pairs) -> None:
        tally = self.tally
        actual, accepted = np.array(pairs.actual, float), np.array(pairs.accepted, float)
        tiers, passes = self.rules.judge(actual, accepted)
        tally.compared += len(actual)
        tally.tier = max(tally.tier, int(tiers.max()))
        undefined = np.isnan(actual) | np.isnan(accepted)
        self._fail("NaN never reproduces", np.flatnonzero(undefined), pairs)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.where(undefined | (tiers == 0), 0, np.abs(actual - accepted))
        if gaps.any():
            name = ".".join(pairs.path) or "value"
            tally.largest[name] = max(tally.largest.get(name, 0), float(gaps.max()))
        failing = np.flatnonzero(~passes & ~undefined)
        self._fail("beyond tolerance", failing[np.argsort(-gaps[failing])], pairs, gaps)

    def _dicts(self, pairs: Pairs) -> None:
        self._choices(pairs)
        holders: dict[str, list[int]] = defaultdict(list)
        for at, (a, b) in enumerate(zip(pairs.actual, pairs.accepted, strict=True)):
            for name in b if a.keys() == b.keys() else {**b, **a}:
                holders[name].append(at)
        for name, at_holders in holders.items():
            part = pairs if len(at_holders) == len(pairs.actual) else pairs.take(at_holders)
            actual, accepted = (
                [d.get(name, MISSING) for d in s] for s in (part.actual, part.accepted)
            )
            whole_run = not pairs.path and name == "context" and isinstance(accepted[0], dict)
            is_context = whole_run or (
                name in _RESULT_CONTEXT and holders.keys() >= _RESULT_CONTEXT
            )
            self.visit(_field(part, name, actual, accepted), is_context)

    def _lists(self, pairs: Pairs) -> None:
        plain = []
        for at, (a, b) in enumerate(zip(pairs.actual, pairs.accepted, strict=True)):
            self._around_tables(pairs, at)
            if (len(a) or len(b)) and _is_table(a) and _is_table(b):
                accepted_rows = Table.of(b)
                # Spreadsheets change the letter case of their headers.
                rows = a.spelled_like(accepted_rows) if isinstance(a, Table) else Table.of(a)
                self._table(pairs.path, rows, accepted_rows, pairs.place(at))
            elif isinstance(a, Table) or isinstance(b, Table) or len(a) != len(b):
                self._fail("another length", [at] if len(a) or len(b) else [], pairs)
            else:
                plain.append(at)
        pairs = pairs if len(plain) == len(pairs.actual) else pairs.take(plain)
        self._choices(pairs)
        starts = [0, *accumulate(map(len, pairs.actual))]

        def place(i: int) -> str:
            owner = bisect_right(starts, i) - 1
            return f"{pairs.place(owner)}[{i - starts[owner]}]"

        actual, accepted = (list(chain.from_iterable(s)) for s in (pairs.actual, pairs.accepted))
        self.visit(Pairs(pairs.path, actual, accepted, place))

    def _around_tables(self, pairs: Pairs, at: int) -> None:
        """Account for what tables hold outside their cells."""
        a, b = pairs.actual[at], pairs.accepted[at]
        if not (tables := [side for side in (a, b) if isinstance(side, Table)]):
            return
        self.tally.left_out |= dict.fromkeys(part for table in tables for part in table.left_out)
        if len(tables) == 2 and a.data_above and b.data_above:
            above = [list(a.data_above)], [list(b.data_above)]
            self.visit(_field(pairs.take([at]), "(above the header)", *above))
        for table, other in ((a, b), (b, a)):
            if isinstance(table, Table) and _is_table(other):
                for name in _empty_columns_of_one(table, other):
                    self.tally.left_out[f"the empty column {name}, which one side lacks"] = None

    def _choices(self, pairs: Pairs) -> None:
        declared = matching(self.rules.probabilities, pairs.path)
        self.tally.used.update(declared)
        changed = (b for a, b in zip(pairs.actual, pairs.accepted, strict=True) if a != b)
        candidates = chain(pairs.accepted[:100], changed)
        if self._names_choices(pairs.path) or any(map(is_distribution, candidates)):
            judged = bool(declared) or pairs.path not in self._beside_a_stated_choice
            compare_choices(self.tally, pairs.actual, pairs.accepted, pairs.place, judged)

    def _table(self, path: tuple[str, ...], actual: Table, accepted: Table, where: str) -> None:
        if accepted.columns.keys() >= DECISION_FIELDS:
            self.tally.has_decisions = True
            self._beside_a_stated_choice.add((*path, "policy"))
        key = self._key(path, actual, accepted)
        ids = [_row_ids(table, key) for table in (actual, accepted)]

        def label(identity: Any) -> str:
            values = identity if len(key) > 1 else (identity,)
            return f"{where}[{', '.join(map('{}={}'.format, key, values)) or identity}]"

        for side in ids:
            if key and len(set(side)) < len(side):
                repeated = Counter(side).most_common(1)[0][0]
                self.tally.not_comparable.append(
                    f"Two rows are {unless_private(label(repeated))}. Give a unique key."
                )
                return
        rows = self._match(ids[0], ids[1], label)
        self.tally.rows += len(rows[0])
        whole = Pairs(path, (), (), lambda i: label(ids[0][rows[0][i]]))
        names = [name for name in {**accepted.columns, **actual.columns} if name not in key]
        columns = {
            name: (_column(actual, name, rows[0]), _column(accepted, name, rows[1]))
            for name in names
        }
        is_result = {*accepted.columns} >= _RESULT_CONTEXT
        for name, sides in columns.items():
            self.visit(_field(whole, name, *sides), is_result and name in _RESULT_CONTEXT)
        self._choices_across(whole, columns)
        self._choices_of_rows(whole, columns)

    def _key(self, path: tuple[str, ...], *tables: Table) -> Sequence[str]:
        def held(key: Sequence[str]) -> bool:
            return all(name in table.columns for name in key for table in tables if len(table))

        if self.rules.key and held(self.rules.key):
            self.tally.used.update(self.rules.key)
            return self.rules.key
        for key in filter(held, _USUAL_KEYS):
            ignored = any(matching(self.rules.ignore, (*path, name)) for name in key)
            if not ignored and all(len(set(_row_ids(t, key))) == len(t) for t in tables):
                return key
        return ()

    def _match(
        self, actual: Sequence[Any], accepted: Sequence[Any], label: Callable[[Any], str]
    ) -> tuple[Sequence[int], Sequence[int]]:
        """Positions of the rows on both sides. Rows on one side only fail, or count as not run."""
        if actual == accepted:
            return range(len(actual)), range(len(actual))
        places = {identity: at for at, identity in enumerate(accepted)}
        partners = [places.pop(identity, None) for identity in actual]
        extra = [actual[at] for at, partner in enumerate(partners) if partner is None]
        absent = list(places)
        if self.rules.shorter:
            if absent and not actual:
                self.tally.not_comparable.append(
                    f"The shorter run has none of the {len(absent):,} accepted rows, such as "
                    f"{unless_private(label(absent[0]))}. Run some."
                )
            self.tally.rows_not_run += len(absent)
            absent = []
        for lone, sides in ((extra, ("a row", MISSING)), (absent, (MISSING, "a row"))):
            shown = [label(identity) for identity in lone[:WORST]]
            pairs = Pairs((), [sides[0]] * WORST, [sides[1]] * WORST, shown.__getitem__)
            self._fail("row on one side only", range(len(lone)), pairs)
        shared = [at for at, partner in enumerate(partners) if partner is not None]
        return shared, [partner for partner in partners if partner is not None]

    def _choices_of_rows(self, whole: Pairs, columns: dict[str, tuple[Any, Any]]) -> None:
        """A list of distributions, such as [{"yes": 0.6, "no": 0.4}], is read as a table."""
        kept = {
            name: sides
            for name, sides in columns.items()
            if not matching(self.rules.ignore, (*whole.path, name))
        }
        declared = matching(self.rules.probabilities, whole.path)
        self.tally.used.update(declared)
        is_breakdown = not declared and bool(whole.path) and _names_metrics(whole.path[-1])
        are_choices = self._names_choices(whole.path) and not is_breakdown
        compare_choices_of_rows(self.tally, kept, whole.place, are_choices)

    def _names_choices(self, path: tuple[str, ...]) -> bool:
        name = path[-1].lower() if path else ""
        is_declared = bool(matching(self.rules.probabilities, path))
        return is_declared or name.endswith(("probabilities", "policy"))

    def _choices_across(self, whole: Pairs, columns: dict[str, tuple[Any, Any]]) -> None:
        """A pattern such as p_* makes one distribution of several columns."""
        for pattern in self.rules.probabilities:
            names = [name for name in columns if matching([pattern], (*whole.path, name))]
            if len(names) > 1:
                self.tally.used.add(pattern)
                actual, accepted = (
                    [
                        {
                            n: v
                            for n, v in zip(names, row, strict=True)
                            if isinstance(v, int | float) and not math.isnan(v)
                        }
                        for row in zip(*(columns[name][side] for name in names), strict=True)
                    ]
                    for side in (0, 1)
                )
                compare_choices(self.tally, actual, accepted, whole.place, True)


def _field(owner: Pairs, name: str, actual: Sequence[Any], accepted: Sequence[Any]) -> Pairs:
    return Pairs(
        (*owner.path, name), actual, accepted, lambda i: f"{owner.place(i)}.{name}".lstrip(".")
    )


def _is_table(value: Any) -> bool:
    return isinstance(value, Table) or all(type(row) is dict for row in value)


def _empty_columns_of_one(table: Table, other: Any) -> list[str]:
    empty = [name for name, cells in table.columns.items() if all(c is MISSING for c in cells)]
    theirs = {name.casefold() for name in Table.of(other).columns} if empty else set()
    return [name for name in empty if name.casefold() not in theirs]


def _row_ids(table: Table, key: Sequence[str]) -> Sequence[Any]:
    if not key or not len(table):
        return range(len(table))
    columns = [table.columns[name] for name in key]
    # A list cannot be hashed, and True must not pass for 1.
    columns = [
        c
        if set(map(type, c)) <= {str, int, float}
        else [v if type(v) in (str, int, float) else repr(v) for v in c]
        for c in columns
    ]
    return columns[0] if len(key) == 1 else list(zip(*columns, strict=True))


def _column(table: Table, name: str, rows: Sequence[int]) -> Sequence[Any]:
    if name not in table.columns:
        return [MISSING] * len(rows)
    cells = table.columns[name]
    return cells if rows == range(len(cells)) else [cells[row] for row in rows]


def _names_metrics(table: str) -> bool:
    """A table named by_policy has a row of metrics for each policy; probs_by_policy has not."""
    return bool(_BREAKDOWN.search(table)) and "prob" not in table.lower()
