"""Weighted draws give each target's own probabilities, checked over every possible completion."""

from collections import defaultdict
from functools import cache
from itertools import chain

import numpy as np
import pytest

from pytest_decodeaudit import Decoder, Model, draw_samples, matches
from tests import oracles, scripted, tiny
from tests.real_models import loaded

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models.detokenizer import Detokenizer  # noqa: E402
from pytest_decodeaudit.models.sampling.engine import Engine  # noqa: E402
from pytest_decodeaudit.models.sampling.requests import EngineRequest  # noqa: E402

# Ids 2 to 4 spell ! " and #.
TEXTS = ["", "", "!", '"', "#"]
PROMPTS = [(0, 2, 3), (0, 2, 3, 4, 4, 2, 3), (0, 4), (0, 2, 3, 2)]
TARGETS = ["temp0.5", "topp0.6", "minp0.3+temp2"]
LENGTH = 3


def every_completion(is_finished, tokens=()):
    if tokens and (len(tokens) == LENGTH or is_finished(tokens)):
        return [tokens]
    return [c for t in range(len(TEXTS)) for c in every_completion(is_finished, (*tokens, t))]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("stop", [(), ('!"', "##")], ids=["eos", "strings"])
@pytest.mark.parametrize(
    "pool", [["raw"], ["temp1.4", "topk2", "temp0.6+topp0.7"]], ids=["single", "pooled"]
)
def test_the_identity_holds_across_batches_of_unlike_prompts(tmp_path, kind, stop, pool):
    local = loaded(Model(tiny.build(tmp_path / "m", kind, vocab_size=len(TEXTS)), device="cpu"))

    def ends(tokens):
        text = "".join(TEXTS[token] for token in tokens)
        return tokens[-1] == tiny.EOS or any(one in text for one in stop)

    @cache
    def logits_after(ids):
        return local.causal.network(torch.tensor([ids])).logits[0, -1].tolist()

    def chance(decoder, prompt, tokens):
        steps = [(logits_after(prompt + tokens[:at]), token) for at, token in enumerate(tokens)]
        return np.prod([oracles.decode(decoder, z)[token] for z, token in steps])

    completions = every_completion(ends)
    detokenizer = Detokenizer(local.causal.tokenizer, [tiny.EOS], stop)
    for prompt in PROMPTS:
        assert every_completion(lambda t, p=prompt: detokenizer.is_finished(p, t)) == completions

    shares = np.arange(1, len(pool) + 1) / sum(range(len(pool) + 1))
    requests = []
    for tokens in completions:
        for prompt in PROMPTS:
            chances = np.array([chance(decoder, prompt, tokens) for decoder in pool])
            requests.append(
                EngineRequest(prompt, chances.argmax(), tokens=tokens, tag=chances @ shares)
            )
    decoders, targets = (list(map(Decoder.parse, ids)) for ids in (pool, TARGETS))
    engine = Engine(local.runners, decoders, shares.tolist(), targets, LENGTH)
    weighted = defaultdict(float)
    for one in chain.from_iterable(engine.run(requests, PROMPTS, most=13)):
        for at, target in enumerate(TARGETS):
            for within in range(1, LENGTH + 1):
                weight = np.exp(one.scores[at, 0, :within].sum())
                prefix = tuple(one.tokens[:within])
                weighted[target, one.request.prompt, prefix, within] += one.request.tag * weight
    assert engine.batching == "refilled slots"
    assert len(weighted) > len(TARGETS) * len(requests)
    for (target, prompt, prefix, _), total in weighted.items():
        assert total == pytest.approx(chance(target, prompt, prefix), abs=1e-5)


def test_a_weight_ends_with_the_token_that_completes_a_stop_string(tmp_path):
    coin = {"a": 0.8, "b": 0.2}
    folder = scripted.build(tmp_path / "m", {"Q": coin, "a": coin, "b": coin})
    samples = draw_samples(
        Model(folder), ["Q"], ["temp2"], draw_with=["raw"], stop=["ab"], max_new_tokens=4
    )
    ratio = {"a": (2 / 3) / 0.8, "b": (1 / 3) / 0.2}
    table = samples.table()
    spoken = table.completion + table.finish.map({"stop": "ab", "length": ""})
    expected = [np.prod([ratio[letter] for letter in text]) for text in spoken]
    assert samples.weights("temp2").values == pytest.approx(expected, rel=1e-4)
    assert set(table.finish) == {"stop", "length"}
    assert samples.rate(matches("ab"), "raw").events == 0
