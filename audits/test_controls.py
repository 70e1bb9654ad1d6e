"""Policies whose outcomes are known without any model."""

import pytest

from pytest_decodeaudit import Model, PolicyTask, record_trace, synthetic_trace

# From SamplerScope (service, queue) and S1CogBench (bart, mouselab).
PUBLISHED = {
    "service": {"optimum": 0.98, "uniform": 0.6159377572016459},
    "queue": {"optimum": 0.12119739583333333, "uniform": -0.26473751041183124},
    "bart": {"optimum": 14.0, "uniform": 0.8377278646682195},
    "mouselab": {"uniform": 7.007757929108834},
}


@pytest.mark.parametrize("environment", PUBLISHED)
def test_optimum_and_uniform_policy(audit, environment):
    """Each environment has its published optimum and uniform return"""
    task = PolicyTask(environment)
    ours = {"optimum": task.optimal_return, "uniform": task.uniform_return}
    audit.reproduces(
        {name: ours[name] for name in PUBLISHED[environment]}, PUBLISHED[environment], atol=1e-12
    )


@pytest.mark.decodeaudit(tasks=["service", "queue"])
def test_uniform_adapter_scores_the_uniform_return(audit, audit_task):
    """Choosing uniformly scores the uniform return"""
    trace = record_trace(Model(adapter="uniform"), audit_task)
    audit.reproduces(trace.evaluate("raw", "BCA").expected_return, audit_task.uniform_return)


@pytest.mark.decodeaudit(tasks=["service", "queue"])
@pytest.mark.parametrize("margin", [6, 0.08], ids=["high", "low"])
def test_synthetic_control(audit, audit_task, margin):
    """A policy that is built to be right is found right"""
    trace = synthetic_trace(audit_task, margin)
    greedy, raw = (trace.evaluate(decoder, "ABC") for decoder in ("greedy", "raw"))
    audit.at_most(greedy.optimality_gap, 1e-12)
    audit.survives_rounding(
        trace.rounding_range("greedy", "ABC"), audit_task.optimal_return - 1e-12
    )
    audit.at_least(raw.expected_return, audit_task.uniform_return)
    audit.reproduces({"greedy": greedy, "raw": raw}, atol=1e-12)
