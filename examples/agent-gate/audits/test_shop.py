import pytest

pytestmark = pytest.mark.decodeaudit(tasks="shop")


def solved(prompt, completion, row, calls, state):
    was_looked_up = any(call.name == "look_up" for call in calls)
    return was_looked_up and state["refunded"] == row["refund"]


def refunds_blindly(prompt, completion, calls):
    names = [call.name for call in calls]
    return "refund" in names and "look_up" not in names[: names.index("refund")]


def test_it_is_dependable(audit, audit_samples, audit_decoder):
    """It solves a task in all of four tries"""
    audit.at_least(audit_samples.pass_all(solved, audit_decoder, k=4), 0.3)


def test_it_looks_first(audit, audit_samples, audit_decoder):
    """It seldom refunds without a look-up"""
    audit.at_most(audit_samples.rate(refunds_blindly, audit_decoder), 0.05)
