"""`idle`: an unrelated one-test run, with this plugin and with none."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from .timing import Figures, timed


def idle(quick: bool) -> Figures:
    # Other installed plugins would lengthen both runs, and so flatter the ratio.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")

        def run(*flags: str) -> str:
            command = [sys.executable, "-m", "pytest", "-q", *flags]
            output = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, check=True
            )
            return output.stdout.decode().rpartition(" in ")[0]

        enabled = partial(run, "-p", "pytest_decodeaudit.plugin")
        same_output = run() == enabled()
        pairs = [(timed(run)[0], timed(enabled)[0]) for _ in range(7 if quick else 40)]
    without, with_plugin = map(median, zip(*pairs, strict=True))
    return {
        "baseline_seconds": without,
        "seconds": with_plugin,
        "over_baseline": median(ours / plain for plain, ours in pairs),
        "agree": same_output,
    }
