"""What each drawn token says for a rival r, and against the claim q.

Its witness is Z = [r(y) > q(y)] - q(r > q). Whatever the server does, Z's mean is at most the total
variation between the server and q. If the server runs r, it equals that.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats, Ints, log
from ..decoders.penalties import penalise
from .alternatives import Alternatives, Penalties
from .profiles import Profile, min_p_gaps

GREEDY_MARGIN = "two bfloat16 steps"
# Tokens alone, bins, and the logits that the bins span. The first keeps distances within 0.001. The
# second is only for finding the best fit.
_FINE = 256, 1000, 32.0
_COARSE = 64, 32, 16.0
_LOGITS_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class TokenStatistics:
    """That of T tokens."""

    witnesses: Floats  # (T, rivals); for a greedy claim, (T, 1)
    distances: Floats  # (T, rivals), from the claim
    profiles: list[Profile]  # coarse, under each of the alternatives's penalties

    def __len__(self) -> int:
        return len(self.witnesses)

    @staticmethod
    def joined(parts: Sequence[TokenStatistics]) -> TokenStatistics:
        return TokenStatistics(
            np.concatenate([part.witnesses for part in parts]),
            np.concatenate([part.distances for part in parts]),
            [Profile.joined(same) for same in zip(*(p.profiles for p in parts), strict=True)],
        )

    def first(self, count: int) -> TokenStatistics:
        profiles = [profile.first(count) for profile in self.profiles]
        return TokenStatistics(self.witnesses[:count], self.distances[:count], profiles)


def token_statistics(
    alternatives: Alternatives,
    logits: Floats,
    prompt: Sequence[int],
    tokens: Sequence[int],
    stop_ids: Collection[int] = (),
) -> TokenStatistics:
    """`logits` (T, V) are the reference's, before each of one draw's `tokens`.

    The stop tokens count as one, since a server may not say which of them it drew.
    """
    sequence, size = np.array([*prompt, *tokens]), max(_LOGITS_AT_ONCE // logits.shape[1], 1)
    parts = []
    for start in range(0, len(tokens), size):
        some = np.asarray(logits[start : start + size], float)
        earlier = sequence[: len(prompt) + start + len(some)]
        profiles = _profiles(alternatives, some, earlier, len(prompt), sorted(stop_ids))
        witnesses, distances = compare(alternatives, profiles, len(stop_ids))
        coarse = [profiles[one].condensed(*_COARSE).ranked for one in alternatives.penalties]
        parts.append(TokenStatistics(witnesses, distances, coarse))
    return TokenStatistics.joined(parts)


def compare(
    alternatives: Alternatives, profiles: dict[Penalties, Profile], stop_columns: int = 0
) -> tuple[Floats, Floats]:
    """The witnesses and the distances. All profiles have the same tokens in the same columns."""
    own = profiles[alternatives.claim.penalties]
    rivals = (profiles[rival.penalties].masses(rival.steps) for rival in alternatives.rivals)
    if alternatives.is_greedy:
        is_beyond = is_beyond_rounding(own.logits).astype(float)
        if stop_columns:
            is_beyond[:, :stop_columns] = is_beyond[:, :stop_columns].min(1, keepdims=True)
        distances = [(masses * is_beyond).sum(1) for masses in rivals]
        return own.of_drawn(is_beyond)[:, None], np.stack(distances, 1)
    claimed, witnesses, distances = own.masses(alternatives.claim.steps), [], []
    for masses in rivals:
        excess = masses - claimed
        is_favoured = (excess > 0).astype(float)
        is_favoured[:, :stop_columns] = excess[:, :stop_columns].sum(1, keepdims=True) > 0
        witnesses.append(own.of_drawn(is_favoured) - (claimed * is_favoured).sum(1))
        distances.append((excess * is_favoured).sum(1))
    return np.stack(witnesses, 1), np.stack(distances, 1)


def is_beyond_rounding(logits: Floats) -> Bools:
    """(T, V), whether a logit is more than two bfloat16 steps below its row's largest.

    Half precision can swap two nearer ones. bfloat16 has 8 significant bits.
    """
    largest = logits.max(1, keepdims=True)
    is_beyond: Bools = largest - logits > 2 * np.ldexp(1.0, np.frexp(largest)[1] - 8)
    return is_beyond


def raw_log_probabilities(logits: Floats, tokens: Sequence[int]) -> Floats:
    gaps = logits - logits.max(1, keepdims=True)
    found: Floats = gaps[np.arange(len(tokens)), tokens] - log(np.exp(gaps).sum(1))
    return found


def _profiles(
    alternatives: Alternatives,
    logits: Floats,
    sequence: Ints,
    prompt_length: int,
    stop_ids: Sequence[int],
) -> dict[Penalties, Profile]:
    """For the last T tokens of `sequence`. Stop tokens come first, then those that a penalty sees.

    The columns of a step depend only on the tokens before it, as the bets require.
    """
    positions = np.arange(len(sequence) - len(logits), len(sequence))
    seen, first_at = np.unique(sequence, return_index=True)
    is_other = ~np.isin(seen, stop_ids)
    ids = np.concatenate([stop_ids, seen[is_other]]).astype(np.int64)
    # (T, ids): whether it has a column of its own at that step, having occurred by then.
    is_alone = np.concatenate([np.full(len(stop_ids), -1), first_at[is_other]]) < positions[:, None]
    own_logits, sizes = np.where(is_alone, logits[:, ids], -np.inf), np.ones(logits.shape)
    others = logits.copy()
    others[:, ids] = np.where(is_alone, -np.inf, logits[:, ids])
    penalised = {}
    for penalties in alternatives.penalties:
        rows = zip(own_logits, positions.tolist(), strict=True)
        penalised[penalties] = np.array(
            [penalise(penalties, row, ids, sequence[:at], prompt_length) for row, at in rows]
        )
    cuts = _min_p_cuts(alternatives, penalised, others.max(1))
    rest = Profile(others, sizes, sequence[positions]).condensed(*_FINE, cuts)
    is_drawn = is_alone & (ids == sequence[positions, None])
    is_used = rest.sizes.max(0) > 0
    is_used[rest.drawn] = True
    drawn = np.where(
        is_drawn.any(1), is_drawn.argmax(1), len(ids) + is_used.cumsum()[rest.drawn] - 1
    )
    sizes = np.hstack([is_alone, rest.sizes[:, is_used]])
    return {
        penalties: Profile(np.hstack([own, rest.logits[:, is_used]]), sizes, drawn)
        for penalties, own in penalised.items()
    }


def _min_p_cuts(
    alternatives: Alternatives, penalised: dict[Penalties, Floats], largest_other: Floats
) -> Floats:
    """(T, cuts), the logits at which some decoder's min-p cuts."""
    decoders = (alternatives.claim, *alternatives.rivals)
    wanted = {(one.penalties, gap) for one in decoders for gap in min_p_gaps(one.steps)}
    largest = {name: np.maximum(own.max(1), largest_other) for name, own in penalised.items()}
    cuts = [largest[penalties] + gap for penalties, gap in wanted]
    return np.reshape(cuts, (len(cuts), len(largest_other))).T
