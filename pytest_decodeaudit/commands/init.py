"""decodeaudit init, which writes a first gate."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from ..errors import InputError
from ..models.spec import endpoint_at
from ..project import pyproject
from ..store.files import write_atomically
from .scaffold.models import FoundModel, find_model
from .scaffold.task import FoundTask, find_task

_PROJECT, _AUDITS, _PROMPTS = pyproject.FILE, "audits/test_release.py", "data/prompts.txt"
_MOST_ROWS_OF_TWO_TREES = 500  # a quarter of the max_draws that it writes
_PYTEST_FILES = ("pytest.toml", "pytest.ini", ".pytest.toml", ".pytest.ini", "tox.ini", "setup.cfg")


def run(arguments: Namespace) -> tuple[int, str]:
    new_files = [_AUDITS] if arguments.prompts else [_AUDITS, _PROMPTS]
    existing = pyproject.read_text(Path(_PROJECT))
    tools = pyproject.parse(existing, _PROJECT).get("tool", {})
    _refuse_to_overwrite(tools, new_files)
    task = _task(arguments)
    models = _models(arguments, task)
    candidate = models["candidate"]
    if task.replies == "calls" and not candidate.is_chat:
        raise InputError(f"{arguments.model} has no chat template, which tools need.")
    # A new pytest table would hide, or be hidden by, settings that the project already has.
    has_settings = "pytest" in tools or any(Path(name).exists() for name in _PYTEST_FILES)
    render = partial(
        _render,
        models=models,
        task=task,
        is_chat=candidate.is_chat,
        has_environment=not arguments.prompts and candidate.has_logits,
        uses_tree=_suits_a_tree(task, models),
        sets_up_pytest=not has_settings,
    )
    contents = {name: render(name) for name in new_files}
    table = f"\n{render(_PROJECT)}" if existing else render(_PROJECT)
    pyproject.parse(existing + table, f"Nothing was changed, since {_PROJECT} with our table added")
    for name, content in contents.items():
        write_atomically(Path(name), content.encode())
    # Appended, so that the file keeps its own bytes, and a link stays a link.
    with Path(_PROJECT).open("ab") as stream:
        stream.write(table.encode())
    _have_git_ignore(_store_in(tools), "reports")
    command = "pytest --audit-gate"
    if has_settings:
        reports = "--audit-report=reports/audit.html --audit-report=reports/audit.json"
        command = f"pytest audits --audit-gate {reports}"
    lines = [
        *task.notes,
        *(note for model in models.values() for note in model.notes),
        f"Wrote {_PROJECT} and {' and '.join(new_files)}. Their decoders and limits are examples.",
        ".gitignore lists the evidence and the reports, which hold prompts and replies.",
        f"Run `{command}`, then open reports/audit.html.",
        "To see first what that would draw, use --audit-plan instead of --audit-gate.",
    ]
    return 0, "\n".join(lines)


def _suits_a_tree(task: FoundTask, models: dict[str, FoundModel]) -> bool:
    """Two trees cannot be paired, so a comparison needs several draws of every row."""
    is_affordable = "baseline" not in models or task.rows <= _MOST_ROWS_OF_TWO_TREES
    return task.replies != "text" and is_affordable and all(m.has_logits for m in models.values())


def _store_in(tools: dict[str, Any]) -> str:
    settings = tools.get("pytest", {})
    return str(settings.get("ini_options", settings).get("audit_store", "traces"))


def _have_git_ignore(*folders: str) -> None:
    with Path(".gitignore").open("a+b") as stream:
        stream.seek(0)
        before = stream.read()
        lines = [f"/{Path(folder).as_posix()}/".encode() for folder in folders]
        if new := [line for line in lines if line not in before.splitlines()]:
            gap = b"" if not before or before.endswith(b"\n") else b"\n"
            stream.write(gap + b"\n".join(new) + b"\n")


def _refuse_to_overwrite(tools: dict[str, Any], new_files: list[str]) -> None:
    taken = [name for name in new_files if Path(name).exists()]
    if pyproject.TOOL in tools:
        taken.insert(0, f"[tool.decodeaudit] in {_PROJECT}")
    if taken:
        raise InputError(f"{taken[0]} exists already, and nothing was changed. Edit it instead.")


def _task(arguments: Namespace) -> FoundTask:
    given = {name: getattr(arguments, name) for name in ("tools", "response_format")}
    files = {name: path.as_posix() for name, path in given.items() if path}
    if arguments.prompts:
        return find_task(arguments.prompts, arguments.column, arguments.answer, files)
    if arguments.column or arguments.answer or files:
        raise InputError("--column, --answer, --tools and --response-format need --prompts.")
    return FoundTask("prompts", _PROMPTS)


def _models(arguments: Namespace, task: FoundTask) -> dict[str, FoundModel]:
    candidate = find_model(
        arguments.model, arguments.revision, arguments.served, "--model", arguments.api_key_env
    )
    if arguments.reference:
        if candidate.has_logits or task.kind != "prompts":
            raise InputError("--reference is for a server's free text. Leave it out here.")
        # A name with no slash would be taken for that of a declared model.
        reference = arguments.reference
        is_bare = "/" not in reference and Path(reference).is_dir()
        candidate.settings["reference"] = f"./{reference}" if is_bare else reference
    if not arguments.baseline:
        if arguments.baseline_revision or arguments.served_baseline:
            raise InputError("Give the baseline itself with --baseline.")
        return {"candidate": candidate}
    # A key is only ever sent to the server that it was given for.
    shares_server = endpoint_at(arguments.baseline) == candidate.settings.get("endpoint")
    baseline = find_model(
        arguments.baseline,
        arguments.baseline_revision,
        arguments.served_baseline,
        "--baseline-model",
        arguments.api_key_env if shares_server else None,
    )
    if _place_of(candidate) == _place_of(baseline):
        raise InputError("The baseline is the candidate itself. Give the model that it replaces.")
    if task.kind == "prompts" and candidate.is_chat != baseline.is_chat:
        raise InputError(
            "Only one of the two models has a chat template, so no one form of prompt suits both. "
            "Give a baseline of the candidate's kind."
        )
    return {"candidate": candidate, "baseline": baseline}


def _place_of(model: FoundModel) -> tuple[str | None, ...]:
    """What tells two models apart. A server's revision does not, as the user makes it up."""
    where = "endpoint" if model.is_server else "revision"
    return model.settings["source"], model.settings.get(where)


def _render(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "scaffold"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # A JSON string is also a valid string in TOML and in Python.
    environment.filters["quoted"] = partial(json.dumps, ensure_ascii=False)
    return environment.get_template(f"{Path(name).name}.jinja").render(**values)
