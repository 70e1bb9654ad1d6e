"""Join the reports of shards into the report of the whole run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from ..errors import InputError
from ..inputs.text_files import read_json
from ..store.formats import check_stamp
from .gate import assemble
from .schema import Report

_MUST_MATCH = {
    "shard_count": "number of shards",
    "config": "configuration",
    "selection": "selection of tests",
}


def read_report(path: Path) -> Report:
    document = read_json(path)
    check_stamp(path, document, "report")
    try:
        return Report.model_validate(document)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged at {place}. Run that shard again.") from None


def merge(paths: Sequence[Path]) -> Report:
    """The gate's verdict on all shards. Missing, repeated or mismatched ones are refused."""
    reports = [read_report(path) for path in paths]
    first, owners = reports[0].run, dict[int, Path]()
    keys: dict[str, tuple[str, Path]] = {}
    for path, report in zip(paths, reports, strict=True):
        for field, what in _MUST_MATCH.items():
            if getattr(report.run, field) != getattr(first, field):
                raise InputError(
                    f"{path} and {paths[0]} differ in their {what}. Run all shards alike."
                )
        for shard in report.run.shards:
            if shard in owners:
                raise InputError(
                    f"Shard {shard} is repeated: {owners[shard]} and {path}. Give it once."
                )
            owners[shard] = path
        for evidence in report.evidence:
            key, owner = keys.setdefault(evidence.label, (evidence.key, path))
            if key != evidence.key:
                raise InputError(
                    f"{path} and {owner} used different weights or data for {evidence.label}. "
                    "Run all shards alike."
                )
    if missing := [str(n) for n in range(1, first.shard_count + 1) if n not in owners]:
        raise InputError(
            f"Shard {', '.join(missing)} of {first.shard_count} is missing. Add its report."
        )
    tests = [test for report in reports for test in report.tests]
    problems = {problem for report in reports for problem in report.run.problems}
    if not len(tests) == len({test.id for test in tests}) == first.selected:
        problems.add(
            f"The shards hold {len(tests)} tests, not the {first.selected} selected. "
            "Run them again."
        )
    run = first.model_copy(
        update={
            "gate": True,
            "accept": any(report.run.accept for report in reports),
            "shards": sorted(owners),
            "problems": sorted(problems),
        }
    )
    return assemble(run, tests, reports)
