import pytest

from pytest_decodeaudit import parses_as_python


@pytest.mark.decodeaudit(models="base", tasks="triage")
def test_baseline_reproduces(audit, audit_trace):
    """This machine gives the baseline's accepted logits"""
    audit.reproduces(audit_trace, atol=1e-3)


@pytest.mark.decodeaudit(tasks="triage", decoders="served")
def test_accuracy_holds(audit, audit_trace, audit_baseline_trace, audit_decoder, audit_mapping):
    """Tickets are routed about as well as before"""
    new = audit_trace.evaluate(audit_decoder, audit_mapping)
    old = audit_baseline_trace.evaluate(audit_decoder, audit_mapping)
    audit.no_worse(new.accuracy, old.accuracy, margin=0.05)


@pytest.mark.decodeaudit(models="candidate", tasks="stubs", decoders="served")
def test_code_still_parses(audit, audit_samples, audit_decoder):
    """Most completed lines are valid Python"""
    audit.at_least(audit_samples.rate(parses_as_python, audit_decoder), 0.7)
