"""decodeaudit verify"""

import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..common.digests import digest
from ..errors import EvidenceError, InputError
from ..evidence.model import explain
from ..inputs.text_files import read_lines
from ..models.checkpoint import LORA_CONFIG, Checkpoint
from ..models.spec import Kind, ModelSpec
from ..report.merge import read_report
from ..report.verification import verify

_UNSEEN = "Its weights cannot be seen from here. Verify the checkpoint that it serves."


def run(arguments: Namespace) -> tuple[int, str]:
    if arguments.report.suffix.lower() != ".json":
        raise InputError(f"{arguments.report} is no JSON report. Write one with --audit-report.")
    report, spec, here = read_report(arguments.report), _spec(arguments), Path.cwd()
    checkpoint = Checkpoint(spec.source, spec.revision, here, offline=False)
    lora = None
    if spec.lora:
        lora = Checkpoint(spec.lora, spec.lora_revision, here, offline=False, is_lora=True)
    settings = digest(spec.local_settings) if _declared(arguments.model) else None
    verification = verify(arguments.report, report, checkpoint, lora, settings)
    return int(not verification.is_approved), verification.explanation


def _spec(arguments: Namespace) -> ModelSpec:
    model, path = arguments.model, Path(arguments.model).expanduser()
    if model.startswith(("http://", "https://")):
        raise EvidenceError(f"{model} is an endpoint. {_UNSEEN}")
    if path.is_file():
        raise InputError(f"{model} is a file. Give the folder of a model that transformers saved.")
    if (path / LORA_CONFIG).exists():
        raise InputError(f"{model} holds an adapter. Give it as --lora, and as MODEL its base.")
    options = {name: getattr(arguments, name) for name in ("revision", "lora", "lora_revision")}
    given = {name: value for name, value in options.items() if value}
    declared = _declared(model)
    if not (declared or path.is_dir() or "/" in model):
        raise InputError(f"{model} is no folder, no model of the project here, and no org/name.")
    try:
        spec = ModelSpec.model_validate((declared or {"source": model}) | given)
    except ValidationError as error:
        raise explain(error, model) from None
    if spec.kind is not Kind.TRANSFORMERS:
        raise EvidenceError(f"{model} is an {spec.kind}. {_UNSEEN}")
    return spec


def _declared(model: str) -> dict[str, Any] | None:
    """A folder of that name comes first, unless it is the declared model's own."""
    declared, path = _declared_models().get(model), Path(model).expanduser()
    if declared and path.is_dir():
        source = Path(str(declared.get("source", ""))).expanduser()
        return declared if source.resolve() == path.resolve() else None
    return declared


def _declared_models() -> dict[str, dict[str, Any]]:
    if not (project := Path("pyproject.toml")).is_file():
        return {}
    try:
        tools = tomllib.loads("".join(read_lines(project))).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{project} is not valid TOML: {error}.") from None
    return dict(tools.get("decodeaudit", {}).get("models", {}))
