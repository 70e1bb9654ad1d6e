"""decodeaudit fetch and prune, which add stored data and delete it."""

import json
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import EvidenceError, InputError
from ..models import published
from ..project import pyproject
from ..store.loading import data_folder
from ..store.pruning import unused_files

_PROBLEMS_SHOWN = 5


def fetch(arguments: Namespace) -> tuple[int, str]:
    folder = data_folder() / arguments.dataset
    paths = published.fetch(folder, arguments.mirror or published.BASE_URL, published.SHA256)
    return 0, f"Verified {len(paths)} files in {folder}. They are SamplerScope's (Ansh Dawda, MIT)."


def prune(arguments: Namespace) -> tuple[int, str]:
    started = time.time()
    usage = _run_all_audits(_project_root())
    if problems := usage["problems"]:
        raise EvidenceError(
            "Only a whole run shows what is unused, so nothing was listed or deleted.\n  "
            + "\n  ".join(problems[:_PROBLEMS_SHOWN])
            + "\nMake every audit run to its end from stored evidence, then prune again."
        )
    store = Path(usage["store"]).resolve()
    unused = unused_files(store, set(map(Path, usage["used"])), started)
    if not unused:
        return 0, f"The audits use everything in {store} that can be pruned."
    size = sum(path.stat().st_size for path in unused)
    lines = [str(path.relative_to(store)) for path in unused]
    total = f"{len(unused):,} files in {store} ({size / 1e6:,.2f} MB)"
    if not arguments.delete:
        return 0, "\n".join([*lines, f"No audit uses these {total}. To delete them, add --delete."])
    for path in unused:
        _delete(path, store)
    return 0, "\n".join([*lines, f"Deleted these {total}."])


def _project_root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / pyproject.FILE).is_file():
            return folder
    raise InputError("There is no pyproject.toml here or above. Run this inside your project.")


def _run_all_audits(root: Path) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "usage.json")
        # The dot overrides testpaths. With an empty cache, --lf cannot narrow the run.
        command = [sys.executable, "-m", "pytest", ".", "--audit-offline", f"--audit-usage={path}"]
        command += ["--continue-on-collection-errors", "-o", f"cache_dir={scratch}"]
        command += ["--numprocesses=0"] if find_spec("xdist") else []
        ended = subprocess.run(
            command, cwd=root, capture_output=True, text=True, errors="replace", check=False
        )
        if not path.exists():
            raise InputError(f"pytest could not run the audits:\n{ended.stdout}{ended.stderr}")
        return json.loads(path.read_text())


def _delete(path: Path, store: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise EvidenceError(f"Cannot delete {path}: {error.strerror}.") from None
    with suppress(OSError):  # at the first folder that still holds something
        for folder in path.parents[: path.parents.index(store)]:
            folder.rmdir()
