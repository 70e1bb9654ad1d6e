"""Open a trace in either format."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_cache_path

from ..errors import EvidenceError
from ..inputs.text_files import read_json
from ..policy.trace import Trace
from . import samplerscope
from .files import Record
from .traces import trace_of


def data_folder() -> Path:
    """Where published data is kept: $DECODEAUDIT_DATA, or else the user's cache folder."""
    return Path(os.environ.get("DECODEAUDIT_DATA") or user_cache_path("decodeaudit")).expanduser()


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """A trace of ours or of SamplerScope, verified and bound to its environment."""
    path = Path(path)
    if path.suffix.lower() != ".json":
        return trace_of(Record.read(path, "trace"))
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != samplerscope.FORMAT:
        raise EvidenceError(f"{path} is not a trace. Give a .safetensors or SamplerScope trace.")
    return samplerscope.read_samplerscope(path, document)
