"""Say whether a report approved exactly the files that are about to be shipped."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..common.digests import file_digest
from ..common.provenance import ModelState, Snapshot
from ..common.reasons import some
from ..errors import EvidenceError
from ..models.checkpoint import Checkpoint
from ..models.gguf_files import GgufFiles
from ..models.model_files import PATTERNS, WEIGHTS, file_digests
from .gate import assemble
from .schema import Report
from .scope import scope_notes
from .summary import headline

# A trainer or a release adds these, and no loader reads them.
_INERT = (
    "trainer_state.json",
    "*_results.json",
    "license*.txt",
    "notice*.txt",
    "readme*.txt",
    "._*",
)
_REMEDY = "\nShip exactly what was audited, or run the gate on this."


@dataclass(frozen=True)
class Verification:
    is_approved: bool
    explanation: str


@dataclass(frozen=True)
class Shipped:
    """A checkpoint that transformers loads. Only a declared model comes with `settings`."""

    checkpoint: Checkpoint
    lora: Checkpoint | None
    settings: str | None

    def name(self) -> str:
        for part in filter(None, (self.checkpoint, self.lora)):
            part.identity  # noqa: B018 - refuses what holds no model
        return self.checkpoint.source + (f" with {self.lora.source}" if self.lora else "")

    def differences(self, path: Path, report: Report, model: ModelState) -> str:
        if model.kind == "gguf":
            return "that is a GGUF file"
        found = _differences(path, report, model, self.checkpoint, self.lora)
        if not found and self.settings and model.settings not in (None, self.settings):
            return "that was audited with another dtype, chat or template_options"
        return found


@dataclass(frozen=True)
class ShippedGguf:
    files: GgufFiles
    is_declared: bool  # else it is taken to be served with the arguments that were audited

    def name(self) -> str:
        self.files.weights_digest  # noqa: B018 - refuses what is no GGUF file
        return self.files.source

    def differences(self, path: Path, report: Report, model: ModelState) -> str:
        if model.kind != "gguf" or model.checkpoint is None:
            return "that is no GGUF file"
        if found := _described(self.files.snapshot.files, model.checkpoint.files):
            return found
        audited = _provenance(report, model).get("server_args", [])
        files = self.files if self.is_declared else self.files.served_with(audited)
        if files.settings_digest != model.settings:
            return "that was audited with other server_args, or other files that they name"
        return ""


def verify(path: Path, report: Report, given: Shipped | ShippedGguf) -> Verification:
    """Raises where the report cannot say."""
    if report.version == 1:
        raise EvidenceError(
            f"{path} is of report version 1, which does not name the files that it audited. "
            "Run the gate again."
        )
    shipped = given.name()
    # Judged anew, so that a field that was edited by hand approves nothing.
    judged = assemble(report.run, report.tests, [report])
    approved = judged.approved_models
    if not (report.approved and judged.approved):
        return Verification(False, f"NOT APPROVED. {path} approves nothing. {headline(judged)}")
    declared = [model for model in report.models if model.is_declared]
    if approved and not any(model.checkpoint for model in declared if model.name in approved):
        raise EvidenceError(
            f"{path} approved only {some(approved)}, whose weights lie behind an endpoint or an "
            "adapter. They cannot be seen from here; audit the checkpoint itself."
        )
    reasons = []
    for model in sorted(declared, key=lambda model: model.name not in approved):
        differences = given.differences(path, report, model)
        if model.name in approved and not differences:
            arguments = shlex.join(_provenance(report, model).get("server_args", ()))
            how = f"in {model.dtype}" if model.dtype else f"on llama-server {arguments}".rstrip()
            verdict = f"APPROVED. {shipped} is {model.name}, audited {how}."
            return Verification(
                True, "\n".join([verdict, headline(report), *map(str, scope_notes(report))])
            )
        if model.name in approved:
            reasons.append(f"It is not {model.name}: {differences}.")
        elif not differences:
            is_baseline = model.name == report.run.baseline
            what = "the baseline" if is_baseline else f"{model.name}, which no audit judged"
            reasons.insert(0, f"It is {what}.")
    said = " ".join(reasons) or "No audit judged a declared candidate."
    return Verification(False, f"NOT APPROVED. {path} does not approve {shipped}. {said}{_REMEDY}")


def _provenance(report: Report, model: ModelState) -> dict[str, Any]:
    return next((e.provenance for e in report.evidence if e.model == model.name), {})


def _differences(
    path: Path, report: Report, model: ModelState, checkpoint: Checkpoint, lora: Checkpoint | None
) -> str:
    if model.checkpoint is None:
        return f"that is an {model.kind}"
    if model.lora is None and lora:
        return "that was audited without an adapter"
    if model.lora and lora is None:
        return f"that was audited with the adapter {model.lora.source}; give it as --lora"
    provenance = _provenance(report, model)
    found = _differing(path, model.checkpoint, checkpoint, provenance.get("weights_sha256"))
    if model.lora and lora and not found:
        found = _differing(path, model.lora, lora, provenance.get("lora_sha256"))
    return found


def _differing(path: Path, audited: Snapshot, given: Checkpoint, weights: str | None) -> str:
    if audited.commit and not given.is_local:
        is_same = given.snapshot.contents == audited.contents
        return "" if is_same else f"that is {audited.source} at commit {audited.commit}"
    ours, theirs = _that_count(given.files, path), dict(audited.files)
    if audited.commit:
        if weights and weights != given.weights_digest:
            return "the weights differ"
        theirs = _files_on_hub(audited, given, has_equal_weights=bool(weights))
    return _described(ours, _that_count(theirs, path))


def _described(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """How the files that are shipped differ from those that were audited."""
    names = sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
    described = [
        f"{name} {'is new' if name not in theirs else 'differs' if name in ours else 'is missing'}"
        for name in names
    ]
    return some(described)


def _files_on_hub(audited: Snapshot, given: Checkpoint, has_equal_weights: bool) -> dict[str, str]:
    """Weights that are known to be equal are not downloaded."""
    on_hub = Checkpoint(audited.source, audited.commit, Path.cwd(), False, given.is_lora)
    if not has_equal_weights:
        return on_hub.files
    folder = on_hub.download(*(pattern for pattern in PATTERNS if not pattern.endswith(WEIGHTS)))
    weights = {name: sha for name, sha in given.files.items() if name.endswith(WEIGHTS)}
    return weights | file_digests(folder)


def _that_count(files: Mapping[str, str], report: Path) -> dict[str, str]:
    """A copy of the report may travel with the weights."""
    own = file_digest(report)
    return {
        name: sha
        for name, sha in files.items()
        if sha != own and not any(fnmatch(name.lower(), pattern) for pattern in _INERT)
    }
