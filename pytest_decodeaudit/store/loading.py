"""Open a trace in either format."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_cache_path

from ..common.current_run import log
from ..common.reasons import Reason
from ..common.run_log import Note
from ..errors import EvidenceError
from ..inputs.text_files import read_json
from ..policy.label_mass import MIN_LABEL_MASS, checked_floor
from ..policy.recording import Recording
from ..policy.trace import Trace
from . import samplerscope
from .files import Record
from .traces import recording_of


def data_folder() -> Path:
    """Where published data is kept: $DECODEAUDIT_DATA, or else the user's cache folder."""
    return Path(os.environ.get("DECODEAUDIT_DATA") or user_cache_path("decodeaudit")).expanduser()


def load_trace(path: str | os.PathLike[str], min_label_mass: float = MIN_LABEL_MASS) -> Trace:
    """A trace of ours or of SamplerScope, verified and bound to its environment.

    Where its label mass is under `min_label_mass`, checks on its figures are inconclusive.
    """
    recording = _read(Path(path))
    if not recording.is_whole:
        note = f"{path} holds only some mappings of its task: {', '.join(recording.mappings)}."
        log(Note("", Reason.of(note)))
    return Trace.of(recording, checked_floor(min_label_mass))


def _read(path: Path) -> Recording:
    if path.suffix.lower() != ".json":
        return recording_of(Record.read(path, "trace"))
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != samplerscope.FORMAT:
        raise EvidenceError(f"{path} is not a trace. Give a .safetensors or SamplerScope trace.")
    return samplerscope.read_samplerscope(path, document).recording()
