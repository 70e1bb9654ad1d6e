"""Draw next tokens among those that no earlier draw took, with their chances in float64.

Shapes: R rows, V tokens in the vocabulary, W of a row's largest logits, D draws of a row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...common.arrays import Floats, Ints, blocks
from ...decoders.decoder import Decoder
from ...decoders.steps import (
    MinP,
    Step,
    Temperature,
    TopK,
    TopP,
    cut,
    inverse_temperature,
    through_first_cut,
)
from .requests import Tokens

_WIDTHS = (256, 4096)  # and then the whole vocabulary
_ELEMENTS = {"cpu": 2**20}
_GPU_ELEMENTS = 2**24


class Node(NamedTuple):
    prompt: Tokens
    output: Tokens
    visited: Sequence[int]
    uniforms: Floats  # (D,)


class Drawn(NamedTuple):
    """Shares are of all that was not visited."""

    tokens: Ints  # (D,)
    shares: Floats  # (D,)
    left: float  # the share of the tokens that were not drawn now either


class BrokenLogits(Exception):
    """A row has NaN, an infinite logit, or no token left at all."""


def draw_unvisited(
    logits: Tensor, nodes: Sequence[Node], decoder: Decoder, slack: float
) -> Iterator[Drawn]:
    """From (R, V) logits. With `slack`, it is the decoder's loosened twin that draws."""
    widest = max(logits.shape[1], *(len(node.uniforms) for node in nodes))
    for block in blocks(len(nodes), _ELEMENTS.get(logits.device.type, _GPU_ELEMENTS) // widest):
        some = nodes[block]
        weights = _weights(_penalised(logits[block].double(), some, decoder), some, decoder, slack)
        most = max(len(node.uniforms) for node in some)
        # A row with fewer draws repeats them.
        uniforms = [
            n.uniforms if len(n.uniforms) == most else np.resize(n.uniforms, most) for n in some
        ]
        totals = weights.cumsum(-1)
        total = totals[:, -1:]
        tokens = torch.searchsorted(totals, (1 - weights.new_tensor(np.array(uniforms))) * total)
        shares = weights.gather(1, tokens) / total
        left = weights.scatter_(1, tokens, 0).sum(-1, True) / total
        table = torch.cat([tokens, shares, left], 1).numpy(force=True)
        for node, row in zip(some, table, strict=True):
            count = len(node.uniforms)
            yield Drawn(row[:count].astype(np.int64), row[most : most + count], float(row[-1]))


def _penalised(scores: Tensor, nodes: Sequence[Node], decoder: Decoder) -> Tensor:
    for penalty in decoder.penalties:
        seen = (
            penalty.history.select(np.array([*n.prompt, *n.output]), len(n.prompt)) for n in nodes
        )
        counts = np.stack([np.bincount(tokens, minlength=scores.shape[1]) for tokens in seen])
        scores = penalty.apply(scores, scores.new_tensor(counts), torch)
    return scores


def _weights(scores: Tensor, nodes: Sequence[Node], decoder: Decoder, slack: float) -> Tensor:
    """(R, V), in proportion to the decoder's chances, and 0 for a visited token."""
    gaps = scores - scores.amax(-1, True)
    # Any of these could become the best, which a cold decoder would then always draw.
    near_ties = gaps.masked_fill(gaps >= -slack, 0) if slack else gaps
    weights = (inverse_temperature(decoder.steps) * near_ties).exp_()
    if decoder.truncates:
        weights *= _kept(gaps, decoder, slack)
    rows = [at for at, node in enumerate(nodes) for _ in node.visited]
    visited = rows, [token for node in nodes for token in node.visited]
    weights[visited], gaps[visited] = 0, -math.inf
    best, likeliest = gaps.max(-1, keepdim=True)
    if not best.isfinite().all():
        raise BrokenLogits
    # Rounding can move the cut when a node is computed again. What it had left must still be drawn.
    return weights.scatter_add_(1, likeliest, (weights.sum(-1, True) == 0).double())


def _kept(gaps: Tensor, decoder: Decoder, slack: float) -> Tensor:
    """(R, V), whether each token survives the cuts. Only the W largest are sorted."""
    size = gaps.shape[1]

    def among(width: int) -> Tensor | None:
        # In the order of ids, by which a stable sort then breaks ties.
        ids = gaps.topk(width, sorted=False).indices.sort(descending=decoder.high_ids_first).values
        ranked, order = gaps.gather(1, ids).sort(descending=True, stable=True)

        @cache
        def unlisted(inverse_temp: float) -> Tensor:
            return (inverse_temp * gaps).exp_().scatter_(1, ids, 0).sum(-1)

        def survivors(steps: Sequence[Step]) -> Tensor:
            if slack:
                return loosened_cut(steps, ranked, slack, unlisted)
            kept: Tensor = cut(steps, ranked, torch, unlisted)
            return kept

        at_the_edge = survivors(through_first_cut(decoder.steps)) & (ranked <= ranked[:, -1:])
        if width < size and at_the_edge.any():
            return None
        nothing = torch.zeros_like(gaps, dtype=torch.bool)
        return nothing.scatter_(1, ids.gather(1, order), survivors(decoder.steps))

    found = (among(min(width, size)) for width in (*_WIDTHS, size))
    return next(kept for kept in found if kept is not None)


def loosened_cut(
    steps: Sequence[Step],
    gaps: Tensor,
    slack: float,
    unlisted: Callable[[float], Tensor] | None = None,
) -> Tensor:
    """As `cut`, but with every token that could survive if gaps moved by up to `slack`.

    With b the inverse temperature that a cut sees, it keeps a token if:
    - top-k, and greedy as top-1: it is within `slack` of the k-th logit;
    - top-p: the share of those more than `slack` above it has odds below e^(b slack) p / (1 - p);
    - min-p: it passes min-p times e^(-b slack).
    """
    kept, inverse_temp = gaps > -math.inf, 1.0
    for step in steps:
        if isinstance(step, Temperature):
            inverse_temp /= step.value
            continue
        if isinstance(step, TopP):
            weights = (inverse_temp * gaps).exp() * kept
            total = weights.sum(-1) + (unlisted(inverse_temp) if unlisted else 0)
            sums = torch.nn.functional.pad(weights.cumsum(-1), (1, 0))
            above = sums.gather(1, torch.searchsorted(-gaps, -gaps - slack))
            p = step.threshold
            share = p / (p + (1 - p) * math.exp(-inverse_temp * slack))
            kept &= above < share * total[:, None]
        elif isinstance(step, MinP):
            kept &= inverse_temp * (gaps + slack) >= step.log_threshold
        elif (k := step.value if isinstance(step, TopK) else 1) <= gaps.shape[1]:
            kept &= gaps >= gaps[:, k - 1 : k] - slack
        unlisted = None
    return kept
