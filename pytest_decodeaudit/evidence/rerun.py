"""Put a trace's stored prompts to a live model."""

from __future__ import annotations

import numpy as np

from ..common.arrays import blocks
from ..common.validation import require_integer
from ..errors import InputError
from ..policy.readings import Readings
from ..policy.trace import Trace
from ..reproduce.document import Document, trace_document
from .api import ModelLike, as_model
from .progress import progress_bar
from .trace_units import UNIT_ROWS


def rerun_trace(model: ModelLike, trace: Trace, first: int | None = None) -> Document:
    """New answers to the exact prompts of `trace`, to compare with it. Nothing is cached.

    With `first`, only that many decisions run, and every report calls it a smoke run.
    """
    model, prompts = as_model(model), trace.readings.prompts
    if first is not None:
        require_integer("first, the number of decisions in a smoke run,", first, 1)
    if "chat" not in trace.provenance:
        raise InputError(
            f"{trace} holds no rendered prompts. Record it again with --audit-refresh."
        )
    model.store.require_online("Running a trace again needs the live model")
    reader, count = model.local("Running a trace again").decisions(), len(prompts[:first])
    states, mappings = np.divmod(np.arange(count), len(trace.mappings))
    legal = trace.process.legal[states]
    positions = trace.recording().label_positions[mappings, states]
    labels = [
        [trace.labels[at] for at in row[mask]] for row, mask in zip(positions, legal, strict=True)
    ]
    readings = []
    with progress_bar(
        model.store, f"{model.name}, {trace.process.name}", count, "prompts"
    ) as progress:
        for rows in blocks(count, UNIT_ROWS):
            readings += reader.read_rendered(prompts[rows], labels[rows], trace.provenance["chat"])
            progress.update(rows.stop - rows.start)
    model.note_use()
    return trace_document(trace, Readings.pack(readings, legal), reader.provenance())
