"""Per-token statistics that test the claimed decoder q against each alternative r.

With S the set of tokens that r makes likelier than q does, a drawn token y gives

    Z = [y in S] - q(S).

If the server draws from p, then E[Z] = p(S) - q(S) <= TV(p, q), with equality if p = r.
For a greedy claim there is one statistic: whether y is not the likeliest, beyond rounding.

Shapes: T tokens, A alternatives, V tokens in the vocabulary.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats, Ints, log
from ..decoders.penalties import penalise
from .alternatives import Alternatives, Penalties
from .profiles import Profile, min_p_offsets

GREEDY_MARGIN = "two bfloat16 steps"
# Arguments of `Profile.condensed`. The fine one keeps distances within 0.001. The coarse one is
# stored, and serves only to find the best fit.
_FINE = 256, 1000, 32.0
_COARSE = 64, 32, 16.0
_LOGITS_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class TokenStatistics:
    values: Floats  # (T, A), Z; for a greedy claim, (T, 1)
    distances: Floats  # (T, A), TV(r, q)
    profiles: list[Profile]  # a coarse one for each of `Alternatives.penalties`

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def joined(parts: Sequence[TokenStatistics]) -> TokenStatistics:
        return TokenStatistics(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.distances for part in parts]),
            [Profile.joined(same) for same in zip(*(p.profiles for p in parts), strict=True)],
        )

    def first(self, count: int) -> TokenStatistics:
        profiles = [profile.first(count) for profile in self.profiles]
        return TokenStatistics(self.values[:count], self.distances[:count], profiles)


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
        values, distances = compare(alternatives, profiles, len(stop_ids))
        coarse = [profiles[one].condensed(*_COARSE).ranked for one in alternatives.penalties]
        parts.append(TokenStatistics(values, distances, coarse))
    return TokenStatistics.joined(parts)


def compare(
    alternatives: Alternatives, profiles: dict[Penalties, Profile], stop_columns: int = 0
) -> tuple[Floats, Floats]:
    """Z and TV(r, q), as in `TokenStatistics`.

    All profiles have the same tokens in the same columns. The first `stop_columns` count as one.
    """
    own = profiles[alternatives.claim.penalties]
    others = (profiles[one.penalties].masses(one.steps) for one in alternatives.decoders)
    if alternatives.is_greedy:
        is_beyond = is_beyond_rounding(own.logits).astype(float)
        if stop_columns:
            is_beyond[:, :stop_columns] = is_beyond[:, :stop_columns].min(1, keepdims=True)
        distances = [(masses * is_beyond).sum(1) for masses in others]
        return own.of_drawn(is_beyond)[:, None], np.stack(distances, 1)
    claimed, values, distances = own.masses(alternatives.claim.steps), [], []
    for masses in others:
        excess = masses - claimed
        is_favoured = (excess > 0).astype(float)
        is_favoured[:, :stop_columns] = excess[:, :stop_columns].sum(1, keepdims=True) > 0
        values.append(own.of_drawn(is_favoured) - (claimed * is_favoured).sum(1))
        distances.append((excess * is_favoured).sum(1))
    return np.stack(values, 1), np.stack(distances, 1)


def is_beyond_rounding(logits: Floats) -> Bools:
    """(T, V), whether a logit is more than two bfloat16 steps below its row's largest.

    Rounding to half precision can swap logits that are closer. bfloat16 has 8 significant bits.
    """
    largest = logits.max(1, keepdims=True)
    is_beyond: Bools = largest - logits > 2 * np.ldexp(1.0, np.frexp(largest)[1] - 8)
    return is_beyond


def raw_log_probabilities(logits: Floats, tokens: Sequence[int]) -> Floats:
    """(T,), the log-softmax of `logits` (T, V) at each step's token."""
    centred = logits - logits.max(1, keepdims=True)
    found: Floats = centred[np.arange(len(tokens)), tokens] - log(np.exp(centred).sum(1))
    return found


def _profiles(
    alternatives: Alternatives,
    logits: Floats,
    sequence: Ints,
    prompt_length: int,
    stop_ids: Sequence[int],
) -> dict[Penalties, Profile]:
    """Bin `logits` (T, V), those of the last T tokens of `sequence`, under each set of penalties.

    The columns are the stop tokens, then earlier tokens, which penalties change, and then the rest.
    A step's columns depend only on the tokens before it, as the martingale bounds require.
    """
    positions = np.arange(len(sequence) - len(logits), len(sequence))
    seen, first_at = np.unique(sequence, return_index=True)
    is_other = ~np.isin(seen, stop_ids)
    ids = np.concatenate([stop_ids, seen[is_other]]).astype(np.int64)
    # (T, ids): whether a token has its own column at that step, as it has occurred by then.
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
    decoders = (alternatives.claim, *alternatives.decoders)
    wanted = {(one.penalties, at) for one in decoders for at in min_p_offsets(one.steps)}
    largest = {name: np.maximum(own.max(1), largest_other) for name, own in penalised.items()}
    cuts = [largest[penalties] + offset for penalties, offset in wanted]
    return np.reshape(cuts, (len(cuts), len(largest_other))).T
