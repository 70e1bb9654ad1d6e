"""Granite 350M's tool calls, as a checkpoint and as two GGUF files. The limits are examples."""

from itertools import permutations

import pytest

from pytest_decodeaudit import right_calls, valid_calls

pytestmark = pytest.mark.decodeaudit(tasks="calls", decoders="served")


def is_allowed(value, option):
    if isinstance(option, dict):
        return isinstance(value, dict) and has_allowed_values(value, option)
    if isinstance(option, list):
        is_as_long = isinstance(value, list) and len(value) == len(option)
        return is_as_long and all(map(is_allowed, value, option))
    return value == option and isinstance(value, bool) == isinstance(option, bool)


def has_allowed_values(arguments, allowed):
    return arguments.keys() <= allowed.keys() and all(
        any(is_allowed(arguments.get(name, ""), option) for option in options)
        for name, options in allowed.items()
    )


def allowed_calls(prompt, completion, row, calls):
    """BFCL allows several values for an argument, and lets some be left out."""
    return len(calls) == len(row["allowed"]) and any(
        all(
            call.name == name and is_allowed(call.arguments, allowed)
            for call, (name, allowed) in zip(order, row["allowed"], strict=True)
        )
        for order in permutations(calls)
    )


def makes_a_bad_call(prompt, completion, calls, tools):
    return bool(calls) and not valid_calls(prompt, completion, calls, tools)


def test_accuracy(audit, audit_samples, audit_decoder):
    """Most requests get calls that BFCL allows"""
    audit.at_least(audit_samples.rate(allowed_calls, audit_decoder), 0.5)


def test_exact_calls(audit, audit_samples, audit_decoder):
    """Many get exactly BFCL's first answer, with no optional argument"""
    audit.at_least(audit_samples.rate(right_calls("expected"), audit_decoder), 0.4)


def test_calls_are_valid(audit, audit_samples, audit_decoder):
    """Few calls break their tool's schema"""
    audit.at_most(audit_samples.rate(makes_a_bad_call, audit_decoder), 0.1)


@pytest.mark.decodeaudit(models="q4")
def test_quantising_costs_little(audit, audit_samples, audit_baseline_samples, audit_decoder):
    """Q4_0 is about as accurate as f16"""
    new = audit_samples.rate(allowed_calls, audit_decoder)
    old = audit_baseline_samples.rate(allowed_calls, audit_decoder)
    audit.no_worse(new, old, margin=0.05, better="higher")
