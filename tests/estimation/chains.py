"""Markov chains of tokens, whose true rates follow from a recursion."""

import numpy as np

from pytest_decodeaudit import Decoder, Samples

EOS = 0


class Chain:
    """Row i of `logits` follows token i; `starts` are the rows of the prompts."""

    def __init__(self, logits, starts, length):
        self.logits, self.starts, self.length = logits, np.array(starts), length

    def draw(self, rng, pool, count):
        by = np.arange(count) % len(pool)
        prompts = np.arange(count) // len(pool) % len(self.starts)
        tables = np.stack([Decoder.parse(d).probabilities(self.logits).cumsum(-1) for d in pool])
        state, states, tokens = self.starts[prompts], [], []
        for _ in range(self.length):
            states.append(state)
            rows = tables[by, state]
            state = (rows <= rng.random((count, 1)) * rows[:, -1:]).sum(-1)
            tokens.append(state)
        tokens = np.stack(tokens, 1)
        lengths = np.where((tokens == EOS).any(1), (tokens == EOS).argmax(1) + 1, self.length)
        samples = Samples.from_logits(
            self.logits[np.stack(states, 1)], tokens, [pool[n] for n in by], lengths, prompts
        )
        return samples, np.where(np.arange(self.length) < lengths[:, None], tokens, EOS)

    def chance_of_any(self, decoder, marked):
        table = Decoder.parse(decoder).probabilities(self.logits)
        present, hit = np.bincount(self.starts, minlength=len(table)) / len(self.starts), 0
        for _ in range(self.length):
            present = np.pad(present @ table, (0, len(table) - table.shape[1]))
            hit += present[marked].sum()
            present[marked] = present[EOS] = 0
        return hit


def random_chain(seed, rarity):
    logits = np.random.default_rng(seed).normal(0, 1.2, (12, 12))
    logits[:, 11] -= rarity
    return Chain(logits, [1, 2, 3, 4], 8)


def loop_trap():
    logits = np.zeros((41, 40))
    logits[:, :2] = -np.inf
    logits[40, 1], logits[1, 1] = 0, np.log(38 * 0.85 / 0.15)
    return Chain(logits, [40], 64)


def tail_trap():
    logits = np.full((40, 40), -15.0)
    logits[:, 0], logits[:, 1:3] = -np.inf, 0
    return Chain(logits, [1], 16)
