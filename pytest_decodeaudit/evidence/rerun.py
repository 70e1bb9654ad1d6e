"""Put a trace's stored prompts to a live model."""

from __future__ import annotations

import numpy as np

from ..common.arrays import blocks
from ..errors import InputError
from ..policy.mappings import label_positions
from ..policy.readings import Readings
from ..policy.trace import Trace
from ..reproduce.document import Document, trace_document
from .api import ModelLike, as_model
from .progress import progress_bar
from .traces import UNIT_ROWS


def rerun_trace(model: ModelLike, trace: Trace, first: int | None = None) -> Document:
    """New answers to the exact prompts of `trace`, to compare with it. Nothing is cached.

    With `first`, only that many decisions run, and every report calls it a smoke run.
    """
    model, prompts = as_model(model), trace.readings.prompts
    if first is not None and first < 1:
        raise InputError(f"A smoke run needs at least 1 decision; got {first}.")
    if "chat" not in trace.provenance:
        raise InputError(
            f"{trace} holds no rendered prompts. Record it again with --audit-refresh."
        )
    model.require_online("Running a trace again needs the live model")
    reader, count = model.reader("Running a trace again"), len(prompts[:first])
    states, mappings = np.divmod(np.arange(count), len(trace.mappings))
    legal = trace.process.legal[states]
    labels = [
        [trace.labels[at] for at in np.array(label_positions(trace.mappings[mapping]))[mask]]
        for mapping, mask in zip(mappings, legal, strict=True)
    ]
    readings = []
    with progress_bar(model, trace.process.name, count, "prompts") as progress:
        for rows in blocks(count, UNIT_ROWS):
            readings += reader.read_rendered(prompts[rows], labels[rows], trace.provenance["chat"])
            progress.update(rows.stop - rows.start)
    return trace_document(trace, Readings.pack(readings, legal), reader.provenance())
