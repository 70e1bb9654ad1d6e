"""Exact outcomes of three SmolLM2 models.

The models are weak and biased towards labels. These audits hold their results still; they do not
say that the results are good.
"""

import pytest

pytestmark = pytest.mark.decodeaudit(tasks=["service", "queue"])


@pytest.mark.decodeaudit(decoders="standard")
def test_outcome_reproduces(audit, audit_trace, audit_decoder, audit_mapping):
    """Exact outcomes are the accepted ones"""
    audit.reproduces(audit_trace.evaluate(audit_decoder, audit_mapping), atol=1e-12)


def test_order_effect_reproduces(audit, audit_trace):
    """The effect of the order of steps is the accepted one"""
    effects = {mapping: audit_trace.order_effect(mapping) for mapping in audit_trace.mappings}
    audit.reproduces(effects, atol=1e-12)


def test_logits_reproduce(audit, audit_trace):
    """Logits are the accepted ones"""
    audit.reproduces(audit_trace, atol=1e-3)
