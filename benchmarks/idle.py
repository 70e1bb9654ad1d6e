"""`idle`: an unrelated one-test run, with this plugin enabled and disabled."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from statistics import median

from .timing import Figures, timed

_OURS = "pytest_decodeaudit.plugin"


def idle(quick: bool) -> Figures:
    # Other installed plugins would lengthen both runs, and so flatter the ratio.
    others = [
        f"-pno:{entry.name}" for entry in entry_points(group="pytest11") if entry.name != _OURS
    ]
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")

        def run(*flags: str) -> str:
            command = [sys.executable, "-m", "pytest", "-q", *others, *flags]
            output = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, check=True
            )
            return output.stdout.decode().rpartition(" in ")[0]

        disabled = partial(run, f"-pno:{_OURS}")
        same_output = run() == disabled()
        pairs = [(timed(disabled)[0], timed(run)[0]) for _ in range(7 if quick else 40)]
    without, with_plugin = map(median, zip(*pairs, strict=True))
    return {
        "baseline_seconds": without,
        "seconds": with_plugin,
        "over_baseline": median(ours / plain for plain, ours in pairs),
        "agree": same_output,
    }
