"""decodeaudit init"""

import json
import tomllib
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from ..errors import InputError
from ..inputs.text_files import read_lines
from ..models.checkpoint import Checkpoint
from ..store.files import write_atomically

_PYTEST_FILES = ("pytest.toml", "pytest.ini", ".pytest.toml", ".pytest.ini", "tox.ini", "setup.cfg")
_SCAFFOLD = {
    "audits/test_release.py": "test_release.py.jinja",
    "data/prompts.txt": "prompts.txt.jinja",
}


def _template(name: str, **values: str) -> str:
    import jinja2

    source = files(__package__).joinpath("scaffold", name).read_text("utf-8")
    return str(jinja2.Template(source, keep_trailing_newline=True).render(**values))


def run(arguments: Namespace) -> tuple[int, str]:
    project = Path("pyproject.toml")
    existing = "".join(read_lines(project)) if project.exists() else ""
    try:
        tools = tomllib.loads(existing).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{project} is not valid TOML: {error}.") from None
    taken = [name for name in _SCAFFOLD if Path(name).exists()]
    if taken := [f"[tool.decodeaudit] in {project}"] * ("decodeaudit" in tools) + taken:
        raise InputError(f"{taken[0]} exists already, and nothing was changed. Edit it instead.")
    checkpoint = Checkpoint(arguments.model, arguments.revision, Path.cwd(), offline=False)
    entry = f"source = {json.dumps(arguments.model, ensure_ascii=False)}"
    if commit := checkpoint.identity.get("commit"):
        entry += f', revision = "{commit}"'
    for name, template in _SCAFFOLD.items():
        write_atomically(Path(name), _template(template).encode())
    added = _template("pyproject.toml.jinja", model=entry)
    # A new pytest table would hide, or be hidden by, settings that the project already has.
    configured = "pytest" in tools or any(Path(name).exists() for name in _PYTEST_FILES)
    if not configured:
        added += '\n[tool.pytest]\naddopts = ["--audit-report=reports/audit.html"]\n'
    write_atomically(project, (existing + "\n" * bool(existing) + added).encode())
    command = "pytest audits --audit-report=reports/audit.html" if configured else "pytest"
    return 0, (
        f"Wrote {project}, {' and '.join(_SCAFFOLD)}.\n"
        f"Run `{command}`, then open reports/audit.html. The limits are examples, "
        "which a weak model fails."
    )
