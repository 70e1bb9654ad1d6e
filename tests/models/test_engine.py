"""What a batch costs: passes, tokens fed, and traffic between host and device."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest

from pytest_decodeaudit import Decoder, Model
from tests.real_models import loaded

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402
from pytest_decodeaudit.models.sampling.engine import Engine  # noqa: E402
from pytest_decodeaudit.models.sampling.requests import EngineRequest  # noqa: E402

FOUR = [Decoder.parse(d) for d in ("raw", "temp0.7", "topp0.9", "vllm:topk20+rep1.2")]
READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__index__", "__float__"}
READS |= {"nonzero", "unique", "masked_select"}
UPLOADS = {"tensor", "as_tensor", "new_tensor"}


@pytest.fixture
def runners(tiny_model):
    runners = loaded(Model(tiny_model, device="cpu")).runners
    runners.open([(0,)], 1, 1)  # the trials are part of loading
    return runners


@pytest.fixture
def fed(runners, monkeypatch):
    shapes, forward = [], CausalModel.forward

    def counting(self, ids, *arguments, **options):
        shapes.append(ids.shape)
        return forward(self, ids, *arguments, **options)

    monkeypatch.setattr(CausalModel, "forward", counting)
    return shapes


def requests(prompts, length, pool=1):
    uniforms = np.random.default_rng(0).random((len(prompts), length, 2))
    return [EngineRequest(p, at % pool, uniforms[at], tag=at) for at, p in enumerate(prompts)]


def test_a_shared_start_runs_once(runners, fed):
    start = tuple(range(2, 202))
    prompts = [(*start, token, 7, 7) for token in range(2, 34)]
    list(Engine(runners, FOUR[:1], [1], [], 1).run(requests(prompts, 1), prompts, 8))
    assert sum(shape.numel() for shape in fed) == len(start) + 3 * len(prompts)


def test_waiting_rows_take_the_places_of_finished_ones(runners, fed):
    prompts = [(0, 2 + at) for at in range(32)]

    def run(most):
        def is_finished(prompt, tokens):
            return prompt[1] % 8 != 0 and len(tokens) == 2

        engine = Engine(runners, FOUR[:1], [1], [], 50, is_finished)
        steps = engine.run(requests(prompts, 50), prompts, most)
        return {one.request.tag: one.tokens for one in chain.from_iterable(steps)}

    batched = run(8)
    # Four batches that each waited for their long row would take 200 passes.
    assert len(fed) < 70
    assert batched == run(1)


class Traffic(torch.overrides.TorchFunctionMode):
    """Counts the calls that would wait for a GPU, or copy to it."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        self.counts["reads"] += name in READS
        self.counts["uploads"] += name in UPLOADS
        if name in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            self.counts["uploads"] += sum(isinstance(part, list | np.ndarray) for part in index)
            self.counts["reads"] += sum(getattr(p, "dtype", None) == torch.bool for p in index)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("rescoring", [False, True])
def test_a_token_costs_at_most_two_reads_and_two_uploads(runners, rescoring):
    prompts = [(0, *range(2, 3 + at)) for at in range(8)]

    def traffic(length):
        engine = Engine(runners, FOUR, [0.25] * 4, FOUR, length)
        asked = requests(prompts, length, pool=4)
        if rescoring:
            drawn = chain.from_iterable(engine.run(asked, prompts, 8))
            asked = [
                EngineRequest(d.request.prompt, d.request.drawn_by, tokens=d.tokens) for d in drawn
            ]
        with Traffic() as mode:
            list(engine.run(asked, prompts, 8))
        return mode.counts

    more = traffic(30) - traffic(10)
    assert 1 <= more["reads"] / 20 <= 2
    assert 1 <= more["uploads"] / 20 <= 2
