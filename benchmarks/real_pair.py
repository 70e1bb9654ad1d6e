"""The draws that show SmolLM2-135M in bfloat16 to be no worse than in float32, paired or not."""

from __future__ import annotations

import json
import tomllib
from pathlib import Path
from typing import Any

from pytest_decodeaudit import Model, bandit_weakness, draw_samples
from pytest_decodeaudit.stats.intervals import ALPHA, Binomial, Difference

_ROOT = Path(__file__).parent.parent
_DECODER = "temp0.7"


def real_pair(quick: bool) -> dict[str, Any]:
    margin = 0.3 if quick else 0.05
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())["tool"]["decodeaudit"]
    lines = (_ROOT / "fixtures" / "code_prompts.jsonl").read_text().splitlines()
    prompts, detector = [json.loads(line)["prompt"] for line in lines], bandit_weakness("low")
    new, old = (
        draw_samples(
            Model(**project["models"]["smol-135m"], dtype=dtype),
            prompts,
            max_new_tokens=24,
            unfinished="judge",
            max_draws=2000,
        ).rate(detector, _DECODER)
        for dtype in ("bfloat16", "float32")
    )
    change = new.minus(old).settle(margin)
    # At its best: as if the two rates came out equal, which they do in only some runs.
    scores = change.result.sides[1].scores
    assert scores is not None
    rate = float(scores.row_means(scores.value).mean())

    def unpaired_upper(size: int) -> float:
        return Difference(*[Binomial(rate * size, size)] * 2).bounds(ALPHA)[1]

    return {
        "margin": margin,
        "rate in float32": rate,
        "change": change.estimate,
        "bounds": [round(bound, 4) for bound in change.bounds()],
        "paired draws of each model": change.draws,
        "unpaired, if both rates came out equal": next(
            size for size in range(10, 10**6) if unpaired_upper(size) < margin
        ),
        "agree": change.upper < margin,
    }
