"""Give each local xdist worker a GPU, and its share of the cores."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

import pytest


def visible_gpus() -> list[str]:
    """Ask nvidia-smi, since importing torch would cost seconds in every run."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in listed.split(",") if name]
    if (tool := shutil.which("nvidia-smi")) is None:
        return []
    query = [tool, "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


class Workers:
    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        # Set on the spec, which the replacement of a crashed worker inherits.
        local, gpus = [spec for spec in specs if spec.popen and not spec.via], visible_gpus()
        for at, spec in enumerate(local):
            if gpus:
                spec.env.setdefault("CUDA_VISIBLE_DEVICES", gpus[at % len(gpus)])
            if "OMP_NUM_THREADS" not in os.environ:
                spec.env.setdefault(
                    "OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // len(local), 1))
                )
