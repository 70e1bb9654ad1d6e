"""Choose a device, describe it, and fit batches to its memory."""

from __future__ import annotations

import gc
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ..errors import EvidenceError

Result = TypeVar("Result")
_CPU_BUDGET = 2**31
TOO_LARGE = "One sequence does not fit in memory. Use a smaller dtype or a larger device."


def default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def describe(device: torch.device) -> dict[str, str]:
    if device.type != "cuda":
        vector = f" {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else ""
        return {"device": f"{device.type} ({platform.machine()}{vector})", "driver": "none"}
    kernel_module = Path("/sys/module/nvidia/version")
    driver = kernel_module.read_text().strip() if kernel_module.exists() else "unknown"
    return {
        "device": torch.cuda.get_device_name(device),
        "driver": f"{driver}, CUDA {torch.version.cuda}",
    }


def uses_tf32(device: torch.device) -> bool:
    """Whether float32 products may keep just 10 bits of mantissa, as a process can ask."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return device.type in ("cuda", "cpu") and backend.matmul.fp32_precision == "tf32"


def memory_budget(device: torch.device) -> int:
    """Bytes that one batch may take. It is the same in every run on a machine."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 4
    return _CPU_BUDGET


def zeros(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """On a CPU they come from numpy, whose memory is in large pages and is cleared on first use."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    memory = np.zeros(math.prod(shape) * like.itemsize, np.uint8)
    return torch.from_numpy(memory).view(like.dtype).view(*shape)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.empty_cache()


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error type for this.
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error) for phrase in phrases
    )


def in_batches(count: int, size: int, run: Callable[[slice], Result]) -> Iterator[Result]:
    """Run range(count) in equal batches of at most `size`, halved whenever memory runs out."""
    batches = max(math.ceil(count / max(size, 1)), 1)
    done, size = 0, max(math.ceil(count / batches), 1)
    while done < count:
        batch = slice(done, min(done + size, count))
        try:
            result = run(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if batch.stop - done == 1:
                raise EvidenceError(TOO_LARGE) from error
        else:
            done = batch.stop
            yield result
            continue
        # Outside the handler, whose traceback still holds the failed batch.
        size = (batch.stop - done) // 2
        release_memory()
