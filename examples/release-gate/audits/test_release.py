import pytest

from pytest_decodeaudit import parses_as_python


@pytest.mark.decodeaudit(models="base", tasks="triage")
def test_baseline_reproduces(audit, audit_trace):
    audit.reproduces(audit_trace, atol=1e-3)


@pytest.mark.decodeaudit(tasks="triage", decoders="served")
def test_accuracy_holds(audit, audit_trace, audit_baseline_trace, audit_decoder, audit_mapping):
    new = audit_trace.evaluate(audit_decoder, audit_mapping)
    old = audit_baseline_trace.evaluate(audit_decoder, audit_mapping)
    audit.no_worse(new.accuracy, old.accuracy, margin=0.05)


@pytest.mark.decodeaudit(tasks="stubs", decoders="served")
def test_code_still_parses(audit, audit_samples, audit_decoder):
    audit.at_least(audit_samples.rate(parses_as_python, audit_decoder), 0.7)
