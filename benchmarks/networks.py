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
    causal: CausalModel
    plain: Any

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
    causal = model.reader("Benchmarking").model
    plain: Any = transformers.AutoModelForCausalLM.from_pretrained(
        model.checkpoint.folder, dtype=causal.network.dtype
    )
    # Every draw runs to full length, so that both sides do the same work.
    causal.stop_ids, plain.generation_config.eos_token_id = [], None
    return Bench(model, causal, plain.to(causal.device))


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
        loaded.causal.provenance()  # while the files exist
    curve = -_ZIPF_EXPONENT * (torch.randperm(config.vocab_size) + 1).log().to(
        device, torch.bfloat16
    )
    for network in (loaded.plain, loaded.causal.network):
        network.lm_head.register_forward_hook(lambda module, inputs, logits: logits + curve)
    return loaded
