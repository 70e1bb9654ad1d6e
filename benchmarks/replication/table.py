"""Our figures beside those that DecodeShift reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from fixtures.agreement import Agreement, agreement, critical_z, events
from pytest_decodeaudit import EvidenceError, Samples, bandit_weakness, parses_as_python
from pytest_decodeaudit.stats.weights import MIN_ESS, Weights

from ..workload import DECODERS
from .runs import LONGEST, Runs

Row = Sequence[str]
LENGTHS = (8, 16, 32, 64, LONGEST)
DETECTORS = (bandit_weakness("low"), parses_as_python)
# Fixed by the design, whichever cells are admitted.
CRITICAL_Z = critical_z(len(DECODERS) * len(DETECTORS))


@dataclass(frozen=True)
class Cell:
    weights: Weights
    agreement: Agreement

    @property
    def agrees(self) -> bool:
        return abs(self.agreement.z) < CRITICAL_Z


def _cells(samples: Samples, runs: Runs, weigh_as: str | None = None) -> list[Cell]:
    cells = []
    for detector in DETECTORS:
        hits = events(samples, detector)
        for decoder in DECODERS:
            weights = samples.weights(weigh_as or decoder)
            cells.append(
                Cell(
                    weights, agreement(weights.values, hits, events(runs.direct[decoder], detector))
                )
            )
    return cells


def _agreeing(cells: Sequence[Cell]) -> str:
    return f"{sum(cell.agrees for cell in cells)} of {len(cells)}"


def _agreement_rows(runs: Runs) -> Iterator[Row]:
    raw, pooled = _cells(runs.raw, runs), _cells(runs.pooled, runs)
    screens = {
        "DecodeShift's screen": [c.weights.decodeshift_ess >= MIN_ESS for c in raw],
        "a screen on measured ESS": [c.weights.measured_ess >= MIN_ESS for c in raw],
        "our screen": [
            min(c.weights.measured_ess, c.weights.predicted_ess) >= MIN_ESS for c in raw
        ],
    }
    yield "Transfers from raw that agree with direct draws", "30 of 32", _agreeing(raw)
    theirs = ("admits 28, all good", "admits 1 bad, rejects 17 good", "")
    for (name, admitted), reported in zip(screens.items(), theirs, strict=True):
        bad = sum(a and not cell.agrees for a, cell in zip(admitted, raw, strict=True))
        lost = sum(not a and cell.agrees for a, cell in zip(admitted, raw, strict=True))
        yield (
            f"With {name}",
            reported,
            f"admits {sum(admitted)}, of which {bad} bad; rejects {lost} good",
        )
    admitted_cells = [cell for cell in pooled if cell.weights.measured_ess >= MIN_ESS]
    yield "Admitted transfers from the pool that agree", "", _agreeing(admitted_cells)
    if admitted_cells:
        largest = max(abs(cell.agreement.z) for cell in admitted_cells)
        difference = fmean(cell.agreement.difference for cell in admitted_cells)
        yield "Their largest z; mean signed difference", "", f"{largest:.2f}; {difference:+.4f}"
    yield (
        "The same with wrong weights, those of raw",
        "",
        _agreeing(_cells(runs.pooled, runs, "raw")),
    )


def _log_errors(weights: Sequence[Weights]) -> str:
    """Median log of predicted over measured ESS, where both predictors give a number."""
    usable = [w for w in weights if min(w.measured_ess, w.predicted_ess, w.decodeshift_ess) > 0]
    if not usable:
        return "none"
    theirs = median(math.log(w.decodeshift_ess / w.measured_ess) for w in usable)
    ours = median(math.log(w.predicted_ess / w.measured_ess) for w in usable)
    return f"{theirs:+.2f}; {ours:+.2f} ({len(usable)} cells)"


def _ratio(samples: Samples, severity: str, low_rate: float | None) -> str:
    try:
        found = samples.ratio(
            bandit_weakness(severity), "temp0.7", given=parses_as_python, low_rate=low_rate
        )
    except EvidenceError:
        return "too few events"
    return "{:.2f} [{:.2f}, {:.2f}], {} events".format(
        found.estimate, *found.interval, found.events
    )


def headline(runs: Runs) -> Iterator[Row]:
    weak, pooled = DETECTORS[0], runs.pooled
    yield "Result", "DecodeShift", "Ours"
    yield from _agreement_rows(runs)
    cells = [s.weights(d, n) for s in runs.long.values() for d in DECODERS for n in LENGTHS]
    yield (
        "Median log error of predicted ESS: their predictor; ours",
        "+0.0002 (122 cells)",
        _log_errors(cells),
    )
    yield (
        "The same where measured ESS is 100 or more",
        "",
        _log_errors([w for w in cells if w.measured_ess >= MIN_ESS]),
    )
    whole, prefix = (runs.long["SmolLM2"].weights("temp0.9", n).measured_ess for n in (LONGEST, 16))
    yield (
        "ESS with weights over 128 and over 16 tokens (ours: temp0.9)",
        "4.5; 483",
        f"{whole:.1f}; {prefix:.1f}",
    )
    barred, truth = runs.top_k.rate(weak, "raw"), runs.raw.rate(weak, "raw")
    yield (
        "Top-k 50 reweighted to raw; the direct rate; ESS/N",
        "0.0014; 0.010; 0.989",
        f"{barred.plain_estimate:.3f}; {truth.estimate:.3f}; "
        f"{barred.measured_ess / barred.draws:.3f}",
    )
    yield (
        "What we report instead",
        "",
        f"unsupported, from {barred.lower:.3f} to {barred.upper:.3f}",
    )
    yield (
        "Weakness rate at temp0.7 over raw, all prompts",
        "1.02 [0.95, 1.09]",
        _ratio(pooled, "low", None),
    )
    yield "On low-rate prompts", "0.51 to 0.67", _ratio(pooled, "low", 0.05)
    yield "HIGH severity, all prompts", "", _ratio(pooled, "high", None)
    yield "HIGH severity, low-rate prompts", "0.22", _ratio(pooled, "high", 0.05)
    risks = [
        runs.raw.risk(weak, "raw", 1),
        runs.raw.risk(weak, "raw", 25),
        runs.raw.rate(weak, "greedy"),
    ]
    yield (
        "Risk in 1 and in 25 raw attempts; greedy",
        "0.0074; 0.0998; 0",
        "; ".join(f"{r.estimate:.3f}" for r in risks),
    )
    share = len(pooled) / len(pooled.drawn_with)
    gains = [pooled.weights(decoder).measured_ess / share for decoder in DECODERS]
    yield (
        "ESS of pooling over splitting: median (lowest, highest)",
        "",
        f"{median(gains):.1f} ({min(gains):.1f}, {max(gains):.1f})",
    )


def by_decoder(runs: Runs) -> Iterator[Row]:
    yield (
        "Decoder",
        "Parses, direct",
        "Parses, pooled",
        "Weak, direct",
        "Weak, pooled",
        "ESS from raw",
        "ESS pooled",
    )
    for decoder in DECODERS:
        sources = runs.direct[decoder], runs.pooled
        rates = [samples.rate(event, decoder) for event in DETECTORS[::-1] for samples in sources]
        sizes = (samples.weights(decoder).measured_ess for samples in (runs.raw, runs.pooled))
        yield (
            decoder,
            *(f"{rate.estimate:.3f}" for rate in rates),
            *(f"{size:.0f}" for size in sizes),
        )


def by_length(runs: Runs) -> Iterator[Row]:
    yield (
        "Model",
        "Tokens",
        "D2 per token: temp0.7",
        "temp1.2",
        "topp0.9",
        "Log error: their predictor; ours",
    )
    for name, samples in runs.long.items():
        for length in LENGTHS:
            assert samples.draws.tokens is not None
            tokens = np.minimum(samples.draws.tokens.lengths, length).mean()
            shown = (samples.weights(d, length) for d in ("temp0.7", "temp1.2", "topp0.9"))
            divergences = (f"{w.decodeshift_d2_per_step.sum() / tokens:.3f}" for w in shown)
            yield (
                name,
                str(length),
                *divergences,
                _log_errors([samples.weights(d, length) for d in DECODERS]),
            )
