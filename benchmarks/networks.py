"""The model under test, loaded twice: through this package, and plainly for the baselines."""

import os
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from pytest_decodeaudit import Model, PolicyTask
from pytest_decodeaudit.models.backends.local import LocalModel
from pytest_decodeaudit.models.causal import CausalModel

from .workload import SMOL, code_prompts

# Qwen2.5-0.5B
_SHAPE: dict[str, Any] = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
_ZIPF_EXPONENT = 1.7


@dataclass(frozen=True)
class Bench:
    model: Model
    local: LocalModel
    plain: Any

    @property
    def causal(self) -> CausalModel:
        return self.local.causal

    @property
    def on_gpu(self) -> bool:
        return self.causal.device.type == "cuda"

    @property
    def hardware(self) -> str:
        return f"{self.causal.provenance()['device']}, {torch.get_num_threads()} threads"


@cache
def bench() -> Bench:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    torch.set_grad_enabled(False)
    if torch.cuda.is_available():
        return random_bench("cuda")
    return _load(Model(SMOL[0], revision=SMOL[1], device="cpu"))


def _load(model: Model) -> Bench:
    local = model.local("Benchmarking").loaded()
    causal = local.causal
    plain: Any = transformers.AutoModelForCausalLM.from_pretrained(
        causal.checkpoint.folder, dtype=causal.network.dtype
    )
    return Bench(model, local, plain.to(causal.device))


def random_bench(device: str) -> Bench:
    """Random weights need no download. Their logits are flat, so a Zipf curve is added."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = ByteLevelBPETokenizer()
        texts = [question.text() for question in PolicyTask("service").questions()]
        tokenizer.train_from_iterator([*texts, *code_prompts()], show_progress=False)
        tokenizer.save_model(folder)
        torch.manual_seed(0)
        config = transformers.Qwen2Config(**_SHAPE)
        transformers.Qwen2ForCausalLM(config).bfloat16().save_pretrained(Path(folder))
        loaded = _load(Model(folder, dtype="bfloat16", device=device, chat=False))
        # Read while the files exist.
        _ = loaded.causal.provenance(), loaded.model.identity, loaded.model.generation_config
    curve = -_ZIPF_EXPONENT * (torch.randperm(config.vocab_size) + 1).log().to(
        device, torch.bfloat16
    )
    for network in (loaded.plain, loaded.causal.network):
        network.lm_head.register_forward_hook(lambda module, inputs, logits: logits + curve)
    return loaded
