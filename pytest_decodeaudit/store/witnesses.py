"""The stored format `witnesses`: one round's per-token statistics, so that a check replays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..sampler_check.profiles import Profile
from ..sampler_check.token_statistics import TokenStatistics


def arrays_of(statistics: TokenStatistics) -> dict[str, Any]:
    arrays = {
        "witnesses": statistics.values.astype(np.float32),
        "distances": statistics.distances.astype(np.float16),
    }
    for place, profile in enumerate(statistics.profiles):
        lowest = np.finfo(np.float16).min
        arrays[f"logits/{place}"] = profile.logits.clip(lowest).astype(np.float16)
        # The square root fits float16, whose three digits are enough for a bin's size.
        arrays[f"root_sizes/{place}"] = np.sqrt(profile.sizes).astype(np.float16)
        arrays[f"drawn/{place}"] = profile.drawn.astype(np.int16)
    return arrays


def statistics_of(arrays: Any) -> TokenStatistics:
    wide = {name: array.astype(float) for name, array in arrays.items()}
    profiles = [
        Profile(
            wide[f"logits/{at}"], wide[f"root_sizes/{at}"] ** 2, arrays[f"drawn/{at}"].astype(int)
        )
        for at in range(sum(name.startswith("drawn/") for name in arrays))
    ]
    return TokenStatistics(wide["witnesses"], wide["distances"], profiles)
