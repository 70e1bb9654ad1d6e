"""Join the reports of shards into the report of the whole run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from ..common.digests import digest
from ..common.reasons import Code
from ..common.run_log import Note
from ..errors import InputError
from ..inputs.text_files import read_json
from ..store import migrations
from ..store.formats import check_stamp
from .gate import assemble
from .schema import Report, Run
from .scope import scope_notes

_MUST_MATCH = {
    "release": "release of pytest-decodeaudit",
    "shard_count": "number of shards",
    "config": "configuration",
    "private": "use of --audit-private",
    "selection": "selection of tests",
}
# What any one shard lacked, the whole run lacks.
_UNITED = ("problems", "changed_sources", "skipped_modules", "not_collected", "required_missing")


def read_report(path: Path) -> Report:
    document = read_json(path)
    check_stamp(path, document, "report")
    migrations.upgrade_report(document)
    try:
        return Report.model_validate(document)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged at {place}. Run that shard again.") from None


def merge(paths: Sequence[Path]) -> Report:
    """The gate's verdict on all shards. Missing, repeated or mismatched ones are refused."""
    reports = [read_report(path) for path in paths]
    _require_alike(paths, reports)
    _require_each_shard_once(paths, reports)
    tests = [test for report in reports for test in report.tests]
    run = _joined([report.run for report in reports])
    if not len(tests) == len({test.id for test in tests}) == run.selected:
        run.problems.append(
            f"The shards hold {len(tests)} tests, not the {run.selected} selected. Run them again."
        )
    for report in reports:
        # What one shard did not cover, another may have.
        of_the_shard = set(map(str, scope_notes(report)))
        report.note_reasons = [
            note for note in report.note_reasons if str(note) not in of_the_shard
        ]
        report.note_reasons += [Note("", Code.UNBOUND_SHARDS())] if report.version == 1 else []
    return assemble(run, tests, reports)


def _require_alike(paths: Sequence[Path], reports: Sequence[Report]) -> None:
    first_seen: dict[str, tuple[object, Path]] = {}
    for path, report in zip(paths, reports, strict=True):
        for difference, value in _bindings(report):
            known, owner = first_seen.setdefault(difference, (value, path))
            if value != known:
                raise InputError(f"{path} and {owner} {difference}. Run all shards alike.")


def _bindings(report: Report) -> Iterator[tuple[str, object]]:
    """Each thing that shards must agree on, by what is said if they do not."""
    for field, what in _MUST_MATCH.items():
        yield f"differ in their {what}", getattr(report.run, field)
    for name, sha in report.run.sources.items():
        yield f"differ in a source of their audits, {name}", sha
    digests: dict[str, set[str]] = defaultdict(set)
    for evidence in report.evidence:
        digests[f"used different weights or data for {evidence.label}"].add(evidence.key)
    for file in report.files:
        digests[f"read different contents in {file.path}"].add(file.sha256)
    for model in report.models:
        digests[f"used different weights or settings for {model.name}"].add(model.digest)
        for part in model.snapshots:  # one folder may go by several names
            digests[f"used different files of {part.place}"].add(digest(part.contents))
    for evidence in report.evidence:
        if weights := evidence.provenance.get("weights_sha256"):  # all that version 1 knows
            digests[f"hold evidence of different weights for {evidence.model}"].add(weights)
    yield from digests.items()


def _require_each_shard_once(paths: Sequence[Path], reports: Sequence[Report]) -> None:
    owners: dict[int, Path] = {}
    for path, report in zip(paths, reports, strict=True):
        for shard in report.run.shards:
            if shard in owners:
                raise InputError(
                    f"Shard {shard} is repeated: {owners[shard]} and {path}. Give it once."
                )
            owners[shard] = path
    count = reports[0].run.shard_count
    if missing := [str(n) for n in range(1, count + 1) if n not in owners]:
        raise InputError(f"Shard {', '.join(missing)} of {count} is missing. Add its report.")


def _joined(runs: Sequence[Run]) -> Run:
    united = {name: sorted({x for run in runs for x in getattr(run, name)}) for name in _UNITED}
    return runs[0].model_copy(
        update={
            **united,
            "gate": True,
            "accept": any(run.accept for run in runs),
            "reuse": any(run.reuse for run in runs),
            "shards": sorted(shard for run in runs for shard in run.shards),
            "assigned": None,
            "left_out": max(run.left_out for run in runs),
            "to_cover": max((run.to_cover for run in runs), key=len),
            "date": max(run.date for run in runs),
            "deselected_audits": max(run.deselected_audits for run in runs),
            "sources": dict(sorted(pair for run in runs for pair in run.sources.items())),
            "required_gaps": dict(pair for run in runs for pair in run.required_gaps.items()),
        }
    )
