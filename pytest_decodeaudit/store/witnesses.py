"""What the reference model made of one round of a sampler check. With it, the check replays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..conformance.profiles import Profile
from ..conformance.witnesses import Testimony


def arrays_of(testimony: Testimony) -> dict[str, Any]:
    arrays = {
        "witnesses": testimony.witnesses.astype(np.float32),
        "distances": testimony.distances.astype(np.float16),
    }
    for place, profile in enumerate(testimony.profiles):
        lowest = np.finfo(np.float16).min
        arrays[f"logits/{place}"] = profile.logits.clip(lowest).astype(np.float16)
        # To three digits, which is more than a bin's mean logit is worth.
        arrays[f"root_sizes/{place}"] = np.sqrt(profile.sizes).astype(np.float16)
        arrays[f"drawn/{place}"] = profile.drawn.astype(np.int16)
    return arrays


def testimony_of(arrays: Any) -> Testimony:
    wide = {name: array.astype(float) for name, array in arrays.items()}
    profiles = [
        Profile(
            wide[f"logits/{at}"], wide[f"root_sizes/{at}"] ** 2, arrays[f"drawn/{at}"].astype(int)
        )
        for at in range(sum(name.startswith("drawn/") for name in arrays))
    ]
    return Testimony(wide["witnesses"], wide["distances"], profiles)
