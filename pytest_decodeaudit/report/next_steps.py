"""What to do about a finding that blocks, where its check named no remedy."""

from __future__ import annotations

from ..checks.findings import Finding


def next_step(finding: Finding, is_private: bool) -> str:
    if finding.check == "evidence":  # an error's message ends with its remedy
        return ""
    if finding.check == "reproduces":
        return "Find what changed between the two runs, starting from the differences above."
    if finding.check == "holds":
        return "See in the test what this claim rests on, and mend that."
    if finding.verdict == "INCONCLUSIVE":
        return "Narrow the range that is judged, until it lies on one side of the limit."
    mend = "mend the model or its prompt"
    if finding.decoder:
        mend += f"; or, if other decoders pass, stop serving {finding.decoder}"
    if finding.check == "no_worse":
        mend = "keep the baseline, or mend the candidate"
    if finding.rate:
        where = " in a run without --audit-private" if is_private else ""
        return (
            f"Read the offending completions{where}. If they are real faults, {mend}. "
            "If they are not, mend the detector. Running again will not change this."
        )
    return f"Running again will not change this figure, so {mend}."
