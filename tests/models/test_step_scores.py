"""The device path against the numpy reference."""

import numpy as np
import pytest
from scipy.special import logsumexp

from pytest_decodeaudit import Decoder, Samples

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models.sampling import step_scores  # noqa: E402
from pytest_decodeaudit.models.sampling.step_inputs import StepInputs  # noqa: E402
from pytest_decodeaudit.models.sampling.step_scores import StepScorer  # noqa: E402

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
TARGETS = [
    *(
        "raw",
        "temp0.1",
        "temp0.6",
        "temp1.5",
        "topp0.5",
        "temp1.3+topp0.97",
        "topk5",
        "minp0.001",
        "topp0.8+temp0.5",
    ),
    *(
        "transformers:topp0.7+rep1.3",
        "vllm:temp0.9+freq0.4+pres-0.5",
        "llama.cpp:topk7+rep0.7",
        "sglang:topp0.6+rep1.2",
    ),
]
POOLS = [
    ["raw"],
    ["temp0.15"],
    ["topk5"],
    ["temp0.6", "topp0.5", "temp1.5"],
    ["vllm:rep1.4", "llama.cpp:default"],
]


def logits_of(shape, rng):
    logits = -1.4 * np.log(rng.permuted(np.tile(np.arange(1, 601), (12, 3, 1)), axis=-1)) + 5
    if shape == "tied":
        return np.round(logits * 2) / 2
    if shape == "masked":
        logits[..., ::3] = -np.inf
    if shape == "sparse":
        logits[logits < 2] = -np.inf
    return rng.normal(0, 0.3, logits.shape) + (0 if shape == "flat" else logits)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", ["zipf", "tied", "masked", "sparse", "flat"])
@pytest.mark.parametrize("pool", POOLS, ids="|".join)
def test_draws_and_scores_match_the_reference(device, shape, pool, monkeypatch):
    monkeypatch.setattr(step_scores, "_WIDTHS", {device: (64, 200)})
    rng = np.random.default_rng(0)
    logits = logits_of(shape, rng).astype(np.float32)
    decoders, by = [Decoder.parse(d) for d in pool], np.arange(12) % len(pool)
    scorer = StepScorer(decoders, [Decoder.parse(t) for t in TARGETS], torch.device(device))
    best = np.argsort(-logits[:, 0])[:, [0, 0, 3, 400]].tolist()
    prompts = [ids[: 2 + row % 3] for row, ids in enumerate(best)]
    tokens, found = np.zeros((12, 0), int), []
    posterior = np.full((12, len(pool)), -np.log(len(pool)))
    for at in range(3):
        seen = list(zip(prompts, tokens.tolist(), strict=True))
        inputs = StepInputs.upload(
            device, seen, drawn_by=by, posterior=posterior, uniforms=rng.random((12, 2))
        )
        step = scorer.step(torch.tensor(logits[:, at], device=device), inputs)
        joint = posterior + step.log_probabilities[:, : len(pool)]
        mixture = logsumexp(joint, 1, keepdims=True)
        ratios = step.log_probabilities[:, scorer.targets] - mixture
        found.append(np.concatenate([ratios[..., None], step.diagnostics], -1))
        tokens, posterior = np.column_stack([tokens, step.tokens]), joint - mixture
    reference = Samples.from_logits(logits, tokens, [pool[n] for n in by], prompt_ids=prompts)
    for at, target in enumerate(TARGETS):
        ((_, expected),) = reference.draws.rescore(Decoder.parse(target)).blocks
        ours = np.stack(found)[:, :, at].transpose(2, 1, 0)
        np.testing.assert_allclose(ours, expected.stacked(), atol=3e-5, err_msg=target)


@pytest.mark.parametrize("decoder", ["temp1.3", "temp0.7+topp0.9"])
def test_draws_follow_their_distribution(decoder):
    from scipy.stats import chisquare

    rng, count = np.random.default_rng(0), 20_000
    logits = logits_of("zipf", rng)[0, 0].astype(np.float32)
    zeros, cpu = np.zeros(count), torch.device("cpu")
    inputs = StepInputs.upload(
        cpu, drawn_by=zeros, posterior=zeros, uniforms=rng.random((count, 2))
    )
    scorer = StepScorer([Decoder.parse(decoder)], [], cpu)
    step = scorer.step(torch.tensor(logits).expand(count, -1), inputs)
    counts = np.bincount(step.tokens, minlength=600)
    expected = Decoder.parse(decoder).probabilities(logits) * count
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.001
