"""A backend that breaks its contract blocks."""

import pytest

from pytest_decodeaudit import EvidenceError, Model, draw_samples
from pytest_decodeaudit.models.backends.adapter import AdapterBackend
from pytest_decodeaudit.sources.sample import Generation

FINE, BAD = Generation("fine", "stop"), Generation("BAD", "stop")


@pytest.mark.parametrize(
    ("replies", "fault"),
    [
        ([BAD, FINE], "answered a request twice"),
        ([], "left a request unanswered"),
        (["fine"], "gave no text"),
        ([Generation(None, "stop")], "gave no text"),
    ],
)
def test_each_request_needs_one_generation(monkeypatch, replies, fault):
    def generate(self, batch):
        return ((request, reply) for request in batch for reply in replies)

    monkeypatch.setattr(AdapterBackend, "generate", generate)
    with pytest.raises(EvidenceError, match=fault):
        draw_samples(Model(adapter="uniform"), ["a"], ["greedy"], draws_per_prompt=2)
