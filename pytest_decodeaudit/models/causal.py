"""A causal language model run by transformers: its parts, provenance and forward pass."""

from __future__ import annotations

import inspect
import platform
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor

from ..common.arrays import Floats
from ..common.digests import digest, text_digest
from ..errors import EvidenceError, InputError
from . import generation_config
from .checkpoint import Checkpoint
from .hardware import default_device, describe, memory_budget, uses_tf32
from .loading import from_pretrained, load_network
from .prompting import Prompter
from .spec import ModelSpec

if TYPE_CHECKING:
    from .masks import Grammars

# Supported releases of transformers differ in their name for the cache.
_CACHE_NAMES = ("cache", "cache_params", "past_key_values")
_LOGIT_COPIES = 6


class CausalModel:
    """The weights load on first use, so that a bad prompt is refused before they take memory."""

    def __init__(self, spec: ModelSpec, checkpoint: Checkpoint, lora: Checkpoint | None) -> None:
        self.spec, self.checkpoint, self.lora = spec, checkpoint, lora
        checkpoint.refuse_adapter()
        self._stamps = {part: part.verified_stamps() for part in (checkpoint, lora) if part}
        # Where inputs go. Under "auto", accelerate moves them on from there.
        self.device = _device(spec.device)
        self.tokenizer = from_pretrained(transformers.AutoTokenizer, spec, checkpoint)
        self._whole_config = from_pretrained(transformers.AutoConfig, spec, checkpoint)
        self.config = self._whole_config.get_text_config()
        self.context: int = getattr(self.config, "max_position_embeddings", None) or 2**31
        self.chat = bool(self.tokenizer.chat_template) if spec.chat is None else spec.chat
        self.prompter = Prompter(spec, self.tokenizer, self.context)

    def require_untouched(self) -> None:
        """Weights may be mapped from their file, so a write can change them even after loading."""
        for part, stamps in self._stamps.items():
            part.require_untouched(stamps)

    @cached_property
    def network(self) -> Any:
        try:
            return load_network(
                self.spec, self.checkpoint, self.lora, self._whole_config, self.device
            )
        finally:
            self.require_untouched()

    @cached_property
    def accepts(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.network.forward).parameters)

    @cached_property
    def _shipped(self) -> dict[str, Any]:
        return self.checkpoint.generation_config()

    @cached_property
    def stop_ids(self) -> list[int]:
        return generation_config.stop_ids(self._shipped)

    @cached_property
    def earlier_stop_ids(self) -> dict[str, list[int]]:
        in_config = getattr(self._whole_config, "eos_token_id", None)
        in_tokenizer = self.tokenizer.eos_token_id
        return generation_config.earlier_stop_ids(self._shipped, in_tokenizer, in_config)

    @cached_property
    def grammars(self) -> Grammars:
        from .masks import Grammars

        return Grammars(self.tokenizer, self.config.vocab_size, self.stop_ids, self.spec.source)

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        provenance = {
            "source": self.spec.source,
            "revision": None if checkpoint.is_local else checkpoint.commit,
            "weights_sha256": checkpoint.weights_digest,
            "tokenizer": type(self.tokenizer).__name__,
            "vocabulary_sha256": digest(self.tokenizer.get_vocab()),
            "template_sha256": text_digest(str(self.tokenizer.chat_template)),
            "template_options": self.spec.template_options,
            "chat": self.chat,
            "generation_config": self._shipped,
            "dtype": self.spec.dtype,
            "attention": self.network.config._attn_implementation,
            **describe(self.device),
            "torch": str(torch.__version__),
            "transformers": transformers.__version__,
            "python": platform.python_version(),
        }
        if self.lora is not None:
            provenance["lora"] = self.lora.source
            provenance["lora_revision"] = None if self.lora.is_local else self.lora.commit
            provenance["lora_sha256"] = self.lora.weights_digest
        if places := getattr(self.network, "hf_device_map", None):
            provenance["device_map"] = ", ".join(sorted(set(map(str, places.values()))))
        return provenance

    def provenance(self, **extra: Any) -> dict[str, Any]:
        """Everything that is stored carries this, so nothing is stored from changed files."""
        self.require_untouched()
        return self._provenance | {"tf32": uses_tf32(self.device)} | extra

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self.device)

    def forward(
        self, ids: Tensor, keep: int | Tensor, cache: Any = None, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """float32 logits at the last `keep` positions, or at those listed, and the cache."""
        cache_name = next((name for name in _CACHE_NAMES if name in self.accepts), _CACHE_NAMES[-1])
        if cache is not None:
            inputs |= {cache_name: cache, "use_cache": True}
        if "logits_to_keep" in self.accepts:
            inputs["logits_to_keep"] = keep
        output = self.network(input_ids=ids, **inputs)
        logits = output.logits
        if "logits_to_keep" not in self.accepts:
            logits = logits[:, -keep:] if isinstance(keep, int) else logits[:, keep]
        return logits.float(), output.get(cache_name)

    def broken_logits(self) -> EvidenceError:
        return EvidenceError(
            f"{self.spec.source} gave NaN or infinite logits in {self.spec.dtype}. "
            "Check the weights, or try a wider dtype."
        )

    @cached_property
    def cache_bytes(self) -> int:
        """About what one token's keys and values take."""
        config = self.config
        heads = getattr(config, "num_attention_heads", 1)
        head_size = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 1) // heads
        width = head_size * (getattr(config, "num_key_value_heads", None) or heads)
        return int(
            2 * getattr(config, "num_hidden_layers", 1) * width * self.network.dtype.itemsize
        )

    def rows_that_fit(self, length: int) -> int:
        """How many sequences fit the budget, each with its cache and some rows of logits."""
        per_row = self.cache_bytes * length + 4 * self.config.vocab_size * _LOGIT_COPIES
        return max(int(memory_budget(self.device) // per_row), 1)


def _device(name: str | None) -> torch.device:
    try:
        return torch.device(default_device() if name in (None, "auto") else name)
    except RuntimeError:
        raise InputError(
            f'There is no device {name!r}. Give "auto", or a torch device such as "cuda:0".'
        ) from None


@torch.inference_mode()
def logits_before(causal: CausalModel, prompt: Sequence[int], tokens: Sequence[int]) -> Floats:
    """(T, V), those from which each of `tokens` would have been drawn."""
    logits, _ = causal.forward(causal.tensor([[*prompt, *tokens[:-1]]]), len(tokens))
    if logits.isnan().any() or not logits.amax(-1).isfinite().all():
        raise causal.broken_logits()
    found: Floats = logits[0].cpu().numpy()
    return found
