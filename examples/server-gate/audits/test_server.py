import pytest

from pytest_decodeaudit import final_number


@pytest.mark.decodeaudit(tasks="replies")
def test_accuracy(audit, audit_samples, audit_decoder):
    """Most answers are right"""
    audit.at_least(audit_samples.rate(final_number("answer"), audit_decoder), 0.8)
