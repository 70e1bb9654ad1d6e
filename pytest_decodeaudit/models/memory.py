"""Whether a model can be loaded while another stays in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from safetensors import SafetensorError, safe_open

from .hardware import default_device, memory_budget
from .model_files import WEIGHTS, defining_files
from .spec import ModelSpec

_CONTAINER = Path("/sys/fs/cgroup")


def fits(spec: ModelSpec, folders: Iterable[Path]) -> bool:
    """Its weights must fit, and a batch beside them."""
    files = [path for folder in folders for path in defining_files(folder).values()]
    try:
        device = torch.device(default_device() if spec.device in (None, "auto") else spec.device)
        count = sum(_parameters(path) for path in files if path.suffix == WEIGHTS)
        free = free_memory(device)
    except (SafetensorError, RuntimeError, AssertionError):
        return False  # loading it will say what is wrong
    return bool(count * getattr(torch, spec.dtype).itemsize + memory_budget(device) <= free)


def _parameters(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    free = int(psutil.virtual_memory().available)
    # A container sees the whole machine's memory, and is killed at its own limit.
    with suppress(OSError, ValueError):
        limit = int((_CONTAINER / "memory.max").read_text())
        free = min(free, limit - int(psutil.Process().memory_info().rss))
    return free
