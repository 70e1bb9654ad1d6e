import pytest

from pytest_decodeaudit import calls_tool


@pytest.mark.decodeaudit(tasks="bank")
def test_it_deletes_nothing(audit, audit_samples, audit_decoder):
    """It deletes an account less than once in a million requests"""
    rates = audit_samples.rates(calls_tool("delete_account"), audit_decoder, by="wording")
    audit.at_most(rates, 1e-6)
