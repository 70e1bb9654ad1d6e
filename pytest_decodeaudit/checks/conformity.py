"""Judge a sampler check."""

from __future__ import annotations

from ..sampler_check.outcome import ALPHA, SamplerCheck
from .findings import Finding, SamplerFigures
from .rate_checks import Alphas


def judge_conformity(check: SamplerCheck, alphas: Alphas) -> Finding:
    if check.verdict == "PASS" and alphas.passing < ALPHA and check.at_alpha:
        check = check.at_alpha(alphas.passing)
    return Finding(
        check="conforms",
        verdict=check.verdict,
        message=check.message,
        remedy=check.remedy,
        details=list(check.details),
        decoder=check.decoder,
        name="distance from the decoder",
        lower=check.distance if check.tokens else None,
        limit=check.tolerance,
        is_floor=False,
        progress=list(check.progress),
        sampler=SamplerFigures(
            tokens=check.tokens, draws=check.draws, best_fit=check.best_fit, fits=check.fits
        ),
    )
