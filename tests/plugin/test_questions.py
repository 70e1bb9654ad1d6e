"""A choices task's accuracy, question by question."""

import pickle

import pytest
from scipy.stats import beta

from pytest_decodeaudit import EvidenceError, InputError, Model, PolicyTask, record_trace
from pytest_decodeaudit.policy.mappings import Arrangement
from pytest_decodeaudit.policy.multiple_choice import Choices, Item
from tests.estimation.tables import finding

# Right at first in 30 questions, and at second in 10.
TASK = PolicyTask(
    Choices([Item(f"Q{at}", ("x", "y"), int(at >= 30)) for at in range(40)]),
    arrangement=Arrangement("options"),
)


def accuracy(mapping, decoder="greedy", **options):
    """A model that says A takes the first option under AB, and the second under BA."""
    trace = record_trace(Model(adapter="first"), TASK)
    return trace.evaluate(decoder, mapping, **options).accuracy


def test_no_worse_lists_the_flipped_questions():
    found = finding("no_worse", accuracy("BA"), accuracy("AB"), 0.1)
    assert (found.verdict, found.changes.worse, found.changes.better) == ("FAIL", 30, 10)
    assert "10 questions got better: item_31, item_32" in " ".join(found.details)
    assert pickle.loads(pickle.dumps(accuracy("AB"))).name == "accuracy"


def test_population_treats_the_questions_as_a_sample():
    assert finding("at_least", accuracy("AB"), 0.7).verdict == "PASS"
    found = finding("at_least", accuracy("AB", population=True), 0.7)
    assert (found.verdict, found.lower) == ("INCONCLUSIVE", pytest.approx(beta.ppf(0.05, 30, 11)))
    assert finding("at_least", accuracy("AB", "raw", population=True), 0.4).verdict == "PASS"
    pair = (accuracy(mapping, population=True) for mapping in ("BA", "AB"))
    found = finding("no_worse", *pair, 0.45)
    assert (found.verdict, found.changes.worse_ids[0]) == ("INCONCLUSIVE", "item_1")


def test_population_is_refused_where_it_would_be_ignored():
    with pytest.raises(InputError, match="a choices task with answers"):
        record_trace(Model(adapter="uniform"), "service").evaluate("raw", "ABC", population=True)
    with pytest.raises(InputError, match="both population=True"):
        finding("no_worse", accuracy("AB", population=True), accuracy("AB"), 0.1)


def test_no_figure_of_a_population_passes_for_an_exact_one():
    outcome = record_trace(Model(adapter="first"), TASK).evaluate("raw", "AB", population=True)
    assert outcome.accuracy.lower < 0.7 < outcome.accuracy.estimate
    with pytest.raises(TypeError):
        1 - outcome.accuracy
    with pytest.raises(EvidenceError, match="accuracy alone"):
        outcome.optimality_gap  # noqa: B018
    assert "these questions alone" in finding("at_least", accuracy("AB"), 0.7).message
