"""Slow, literal versions of the rules, which share no code with the product."""

import math
import re

from pytest_decodeaudit import End


def decode(decoder, logits, ids=None):
    """Apply the reference steps left to right on probabilities, renormalising after each."""
    ids = range(len(logits)) if ids is None else ids
    p = [math.exp(z - max(logits)) for z in logits]
    for name, number in re.findall(r"([a-z]+)([\d.]*)", f"raw+{decoder}"):
        ranked = sorted(range(len(p)), key=lambda i, p=p: (-p[i], ids[i]))
        kept = ranked
        if name == "greedy":
            kept = ranked[:1]
        elif name == "temp":
            p = [x ** (1 / float(number)) for x in p]
        elif name == "topk":
            kept = [i for i in ranked if p[i] >= p[ranked[min(int(number), len(p)) - 1]]]
        elif name == "minp":
            kept = [i for i in ranked if p[i] >= float(number) * max(p) * (1 - 1e-12)]
        elif name == "topp":
            enough = (
                n
                for n in range(1, len(p) + 1)
                if sum(p[i] for i in ranked[:n]) >= float(number) - 1e-12
            )
            kept = ranked[: next(enough)]
        total = sum(p[i] for i in kept)
        p = [x / total if i in kept else 0.0 for i, x in enumerate(p)]
    return p


def paths(environment, policy):
    """Every episode as (probability, decisions, outcomes)."""

    def walk(state, chance, decisions, totals):
        if isinstance(state, End) or len(decisions) == environment.horizon:
            yield chance, decisions, {**totals, getattr(state, "name", "out_of_time"): 1}
            return
        for action, share in policy[environment.state_id(state)].items():
            for move in environment.step(state, action) if share else ():
                added = {name: totals.get(name, 0) + x for name, x in move.amounts.items()}
                yield from walk(
                    move.to, chance * share * move.probability, [*decisions, state], totals | added
                )

    for state, chance in environment.start().items():
        yield from walk(state, chance, [], {})


def expected_return(environment, policy):
    return sum(
        chance * sum(environment.weights.get(name, 0) * x for name, x in outcomes.items())
        for chance, _, outcomes in paths(environment, policy)
    )
