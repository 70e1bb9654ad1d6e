"""Turn a finished trial into a `SamplerCheck`: its verdict, message and best fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..decoders.dialects import plain_id, runs_alike
from .alternatives import Alternatives, describe
from .fitting import Fit, best_fit
from .outcome import ALPHA, SamplerCheck, Verdict
from .token_statistics import TokenStatistics
from .trial import DRAWS_PER_ROUND, Bets, End, Trial, first_rejection

_VERDICTS: dict[End, Verdict] = {End.CONFIRMED: "PASS", End.REJECTED: "FAIL"}
_PROGRESS_POINTS = 24
_OTHER_MODEL = "the weights, template or tokenizer differ from the reference's"
_MATCH_THE_WEIGHTS = (
    "Give as `reference` the weights that are served, at their precision. If they are, have the "
    "server report raw log-probabilities, as vLLM does without --logprobs-mode."
)
_AVOID_LOST_DRAWS = (
    "Their replies were filtered, or came without all of their token ids. Use prompts whose "
    "replies the server delivers whole."
)


def concluded(
    alternatives: Alternatives,
    trial: Trial,
    tolerance: float,
    alpha: float,
    weights_differ: bool = False,
) -> SamplerCheck:
    """`weights_differ` says that the server's own log-probabilities are not the reference's."""
    claim, statistics = alternatives.claim, trial.statistics
    lost = f"{trial.lost:,} of {trial.draws:,} draws could not be checked."
    if statistics is None:
        return SamplerCheck(claim.id, tolerance, "INCONCLUSIVE", lost, _AVOID_LOST_DRAWS)
    if claim.is_opaque and trial.end is End.TOO_MANY_LOST:
        return SamplerCheck(claim.id, tolerance, "INCONCLUSIVE", lost, _AVOID_LOST_DRAWS)
    if claim.is_opaque and trial.end is End.OUT_OF_TOKENS:
        message = f"{len(statistics):,} tokens are too few to tell decoders apart."
        return SamplerCheck(claim.id, tolerance, "INCONCLUSIVE", message, "Raise max_tokens.")
    fit = best_fit(alternatives, statistics.profiles, tolerance, ALPHA)
    is_rejected = trial.end is End.REJECTED and runs_alike(fit.decoder, claim)
    fit = Fit(fit.decoder, fit.is_adequate and not (is_rejected or weights_differ))
    verdict = _VERDICTS.get(trial.end, "INCONCLUSIVE")
    distance = 0.0 if claim.is_opaque else trial.bets.lower(ALPHA)
    basis = f"{len(statistics):,} tokens of {trial.draws - trial.lost:,} draws"
    details = [*_about_the_fit(fit, alternatives)]
    if trial.lost:
        details.append(
            f"{lost} All the tokens that they could have had count against either verdict."
        )
    if trial.end is End.REJECTED:
        message = (
            f"The server does not draw from {claim}: its distance is at least {distance:.3g}, "
            f"where {tolerance:g} is allowed ({basis})."
        )
        remedy = "Check that `reference` is the model that is served, at that precision."
        if fit.is_adequate:
            remedy = (
                "Find what drops or changes the settings, or audit the decoder that it runs. Other "
                "weights, such as quantised ones, can also look like a higher temperature."
            )
    elif trial.end is End.CONFIRMED and weights_differ:
        verdict, remedy = "INCONCLUSIVE", _MATCH_THE_WEIGHTS
        message = (
            f"No alternative to {claim} explains the tokens, but the server's own "
            f"log-probabilities are further than {tolerance:g} from the reference's ({basis})."
        )
    elif trial.end is End.CONFIRMED:
        message = (
            f"The server draws from {claim}: no alternative that is further than {tolerance:g} "
            f"from it explains the tokens ({basis})."
        )
        remedy = ""
        details += _about_the_pass(alternatives, statistics, tolerance)
    elif trial.end is End.TOO_CERTAIN:
        message = (
            f"These tokens are all but certain, so they prove nothing: on them, no alternative "
            f"is further than {statistics.distances.mean(0).max():.3g} from {claim} ({basis})."
        )
        remedy = "Use prompts with open-ended replies, or a lower tolerance."
    elif trial.end is End.NO_CLAIM:
        message = f"With no settings sent, there is no claim to check ({basis})."
        remedy = "Name the decoder that it should run, and check that."
    elif trial.end is End.TOO_MANY_LOST:
        message, remedy = f"Too many draws could not be checked to pass {claim}.", _AVOID_LOST_DRAWS
    else:
        upper = float(trial.bets.uppers(alpha).max())
        message = (
            f"The tokens cannot tell whether the server is within {tolerance:g} of {claim}: the "
            f"bounds are {distance:.3g} and {upper:.3g} ({basis})."
        )
        remedy = "Raise max_tokens, or the tolerance if the server runs at a lower precision."
        if upper < tolerance:
            remedy = f"A pass needs whole rounds of {DRAWS_PER_ROUND} draws. Raise max_tokens."
    return SamplerCheck(
        claim.id,
        tolerance,
        verdict,
        message,
        remedy,
        tuple(details),
        distance,
        len(statistics),
        trial.draws,
        first_rejection(statistics.values, tolerance, ALPHA) if trial.end is End.REJECTED else None,
        fit.decoder.id,
        fit.is_adequate,
        () if claim.is_opaque else _progress(statistics, trial.bets.count - len(statistics), alpha),
    )


def _progress(
    statistics: TokenStatistics, lost: int, alpha: float
) -> tuple[tuple[int, float, float], ...]:
    """`lost` counts all the tokens that lost draws could have had."""
    bets, points = Bets.on(statistics.values[:0], lost), []
    for part in np.array_split(statistics.values, min(_PROGRESS_POINTS, len(statistics))):
        bets += Bets.on(part)
        points.append((bets.count - lost, bets.lower(ALPHA), float(bets.uppers(alpha).max())))
    return tuple(points)


def _about_the_fit(fit: Fit, alternatives: Alternatives) -> Iterator[str]:
    decoder = fit.decoder
    if not fit.is_adequate:
        yield f"No decoder fits, so {_OTHER_MODEL}. The nearest is {decoder}."
    elif decoder == alternatives.claim:
        yield f"The best fit is {decoder} itself."
    elif decoder.id == plain_id(decoder):
        yield f"The best fit is {decoder}."
    else:
        yield f"The best fit is {decoder}, which runs {describe(decoder).replace('+', ', then ')}."


def _about_the_pass(
    alternatives: Alternatives, statistics: TokenStatistics, tolerance: float
) -> Iterator[str]:
    distances = statistics.distances.mean(0)
    near = [
        describe(one)
        for one, distance in zip(alternatives.decoders, distances, strict=True)
        if distance <= tolerance
    ]
    yield (
        f"On these tokens, {len(distances) - len(near)} of {len(distances)} alternatives were "
        f"further than that, by up to {distances.max():.2g}."
        + (f" These were not, and so may be what it runs: {', '.join(near)}." if near else "")
    )
    yield (
        "This rules out those alternatives, not every fault. It speaks of single tokens on this "
        "route, and does not carry a local model's rates over to the server."
    )
