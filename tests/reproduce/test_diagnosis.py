"""Real drift of SmolLM2-135M, recorded by tests/data/record_drift.py."""

import numpy as np
import pytest

from pytest_decodeaudit import compare, load_trace
from tests.real_models import DATA


def drift(name):
    return load_trace(DATA / "drift" / f"{name}.safetensors")


@pytest.mark.parametrize(
    ("actual", "accepted", "kind", "cause"),
    [
        ("float32-plain", "float32", "summation rounding", "batching"),
        ("bfloat16", "float32", "half-precision steps", "dtype"),
        ("bfloat16-plain", "bfloat16", "half-precision steps", "batching"),
        ("bfloat16-eager", "bfloat16", "half-precision steps", "attention"),
        ("bfloat16-eager", "bfloat16-plain", "half-precision steps", None),
        ("float32-reworded", "float32", "changed prompts", "prompts"),
        ("bfloat16-perturbed", "bfloat16", "changed weights", "weights"),
    ],
)
def test_each_kind_of_drift_is_told_apart(actual, accepted, kind, cause):
    found = compare(drift(actual), drift(accepted))
    assert (found.diagnosis.kind, found.diagnosis.cause) == (kind, cause)
    assert found.verdict == ("NOT COMPARABLE" if kind == "changed prompts" else "DIFFERS")
    assert sum(found.diagnosis.steps.values()) == (36 if kind == "half-precision steps" else 0)


def test_a_large_change_under_equal_provenance_is_unexplained():
    for name in ("bfloat16", "float32"):
        moved = drift(name)
        moved.readings.arrays["scores"][0, 2] += 4
        found = compare(moved, drift(name))
        assert found.diagnosis.kind == "unexplained"
        assert found.diagnosis.flipped[0].endswith("-> restart")


def test_probabilities_on_the_grid_are_rounding_only_if_the_weights_are_known_to_be_equal():
    def run(name, provenance):
        weights = np.exp(drift(name).readings.arrays["scores"])
        rows = [{"id": n, "probabilities": list(w / w.sum())} for n, w in enumerate(weights)]
        return {"provenance": provenance, "rows": rows}

    for provenance, kind in (
        ({"weights_sha256": "x"}, "half-precision steps"),
        ({}, "unexplained"),
    ):
        found = compare(run("bfloat16-eager", provenance), run("bfloat16", provenance), atol=1e-3)
        assert found.diagnosis.kind == kind
        assert found.diagnosis.steps
