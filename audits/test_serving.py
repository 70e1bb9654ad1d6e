"""The same traces under real engines, across ranges of settings, and under rounding."""

import pytest

pytestmark = pytest.mark.decodeaudit(tasks=["service", "queue"])


@pytest.mark.decodeaudit(decoders="engines")
def test_engine_returns_reproduce(audit, audit_trace, audit_decoder):
    """Returns under real engines are the accepted ones"""
    outcomes = {m: audit_trace.evaluate(audit_decoder, m) for m in audit_trace.mappings}
    audit.reproduces({m: outcome.expected_return for m, outcome in outcomes.items()}, atol=1e-12)


@pytest.mark.decodeaudit(decoders="ranges")
def test_ranges_reproduce(audit, audit_trace, audit_decoder):
    """Returns over ranges of a setting are the accepted ones"""
    ranges = {m: audit_trace.return_range(audit_decoder, m) for m in audit_trace.mappings}
    audit.reproduces(ranges, atol=1e-9)


@pytest.mark.decodeaudit(decoders=["raw", "greedy"])
def test_rounding_ranges_reproduce(audit, audit_trace, audit_decoder):
    """Returns under rounding are the accepted ones"""
    ranges = {m: audit_trace.rounding_range(audit_decoder, m) for m in audit_trace.mappings}
    audit.reproduces(ranges, atol=1e-12)
