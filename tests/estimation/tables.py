"""Samples from small tables, and the findings of checks on them."""

from contextlib import suppress

from pytest_decodeaudit import Samples
from pytest_decodeaudit.checks.audit import Audit
from pytest_decodeaudit.checks.findings import Subject
from pytest_decodeaudit.checks.rate_checks import Alphas
from pytest_decodeaudit.checks.recorder import Recorder
from pytest_decodeaudit.common.run_log import RunLog


def table(values, **fields):
    """Each row is one value or a list of them. Each field has an entry for every row."""
    return [
        {"id": at + 1, "prompt": f"q{at + 1}", "completion": str(value)}
        | {name: column[at] for name, column in fields.items()}
        for at, row in enumerate(values)
        for value in (row if isinstance(row, list) else [row])
    ]


def samples_of(values, **fields):
    return Samples.from_completions(table(values, **fields), "raw")


def is_one(prompt, completion):
    return completion == "1"


def number(prompt, completion):
    return float(completion)


def rate_of(values, **options):
    return samples_of(values).rate(is_one, "raw", **options)


def observed(check, *arguments, alphas=None, **options):
    recorder = Recorder("test", Subject(), RunLog())
    has_raised = True
    with suppress(AssertionError):
        getattr(Audit(recorder, None, alphas or Alphas()), check)(*arguments, **options)
        has_raised = False
    assert has_raised == ({*recorder.verdicts} != {"PASS"})
    return recorder.observations


def finding(check, *arguments, **options):
    (only,) = observed(check, *arguments, **options).findings
    return only


def codes(finding):
    """Those of its message, its details and its remedy. It may be a finding's JSON."""
    reasons = finding["reasons"] if isinstance(finding, dict) else finding.reasons.model_dump()
    return {reason["code"] for part in reasons.values() for reason in part}
