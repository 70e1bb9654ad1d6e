"""Explain each term of ours where a report first uses it."""

from __future__ import annotations

import re

# The pattern that finds a term, the term, and what it means.
_TERMS = [
    (
        r"INCONCLUSIVE",
        "INCONCLUSIVE",
        "the evidence cannot decide. It blocks, as a failure does.",
    ),
    (
        r"\bbounds?\b",
        "Bounds",
        "where the true value lies, with 95% confidence or more on each side. "
        "A pass needs both within the limit.",
    ),
    (
        r"\bbounds after\b",
        "Bounds after N draws",
        "a check stops as soon as it can decide, so one bound often lies next to the limit.",
    ),
    (r"\bworst of \d", "Worst of N", "the audit judged N cases there, and all must pass."),
    (r"\bdraws?\b", "Draw", "one completion of one prompt; of an agent, one episode."),
    (
        r"\d events? in",
        "Event",
        "a draw for which the audit's detector, its yes-or-no test, said yes.",
    ),
    (
        r"(?i)\bunknown draws?\b|Counted as unknown",
        "Unknown draw",
        "one that was cut, lost or unreadable, and so may hide anything.",
    ),
    (
        r"(?i)\bpool\b|reweight",
        "Pool",
        "draws of several decoders, which are reweighted to speak for any one of them.",
    ),
    (
        r"\bESS\b",
        "ESS",
        "effective sample size, or how many draws of the decoder itself the evidence is worth.",
    ),
    (
        r"Support barrier|support of the",
        "Support",
        "all that a decoder can write. The draws must be able to reach all of it.",
    ),
    (
        r"\bunseen\b",
        "Unseen",
        "the probability of all the replies that a tree has not drawn yet.",
    ),
    (
        r"loosened twin",
        "Loosened twin",
        "the decoder with top-k, top-p or min-p widened to allow for rounding on other hardware. "
        "A rare limit must hold there too.",
    ),
    (r"\d pairs?\b", "Pair", "the candidate's and the baseline's draws of the same prompt."),
    (
        r"\bmappings?\b|worst of \d+: [A-Z]{2,}\b",
        "Mapping",
        "which label stands for which action or option. In BCA, the first has the label B.",
    ),
    (
        r"(?i)label.mass",
        "Label mass",
        "the probability that the model's reply starts with any of the labels.",
    ),
    (
        r"(?i)expected.return|return.shift",
        "Return",
        "the task's mean reward. Its shift is what a decoder gains on plain sampling (raw).",
    ),
    (r"censor", "Censoring", "the decoder cuts off every best action."),
    (
        r"label.sensitivity",
        "Label sensitivity",
        "how far the choices move when only the labels do.",
    ),
    (
        r"distance",
        "Distance",
        "the share of probability by which the server's next token differs from the decoder's.",
    ),
    (
        r"\balternatives?\b",
        "Alternative",
        "a decoder that a server may run in place of the one asked for.",
    ),
    (
        r"\btier\b",
        "Tier",
        "how closely two runs agree: identical, to rounding, or within a tolerance.",
    ),
]


class Glossary:
    """One for each rendering of a report."""

    def __init__(self) -> None:
        self._unexplained = list(_TERMS)

    def new_in(self, *texts: str) -> list[tuple[str, str]]:
        """The terms that these texts are the first to use, with their meanings."""
        text = "\n".join(texts)
        found = [entry for entry in self._unexplained if re.search(entry[0], text)]
        self._unexplained = [entry for entry in self._unexplained if entry not in found]
        return [(term, meaning) for _, term, meaning in found]
