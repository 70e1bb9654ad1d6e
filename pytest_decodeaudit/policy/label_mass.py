"""Where a model was not about to answer, the shares among the labels mean nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..common.validation import require_number
from ..errors import InputError
from .recording import Recording

MIN_LABEL_MASS = 0.5
REMEDY = (
    "The model mostly starts with something else. Reword the prompt, switch thinking off in "
    "template_options, or lower min_label_mass if a grammar forces the labels when served."
)


@dataclass(frozen=True)
class LowLabelMass:
    message: str
    lowest: float


def checked_floor(floor: float) -> float:
    if require_number("min_label_mass", floor, 0) > 1:
        raise InputError(f"min_label_mass lies from 0 to 1; got {floor}.")
    return floor


def low_label_mass(
    recording: Recording, mappings: Sequence[str], floor: float
) -> LowLabelMass | None:
    if recording.label_mass is None or not floor:
        return None
    mass = recording.label_mass[list(map(recording.mappings.index, mappings))].filled(np.inf)
    if not (low := int((mass < floor).sum())):
        return None
    mapping, state = divmod(int(mass.argmin()), mass.shape[1])
    place = re.sub(r"^item_(\d+)$", r"question \1", recording.process.states[state])
    return LowLabelMass(
        f"Label mass is under {floor:g} in {low} of {mass.size} prompts, and {mass.min():.3g} in "
        f"{place} under {mappings[mapping]}.",
        float(mass.min()),
    )
