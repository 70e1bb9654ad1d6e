"""A causal language model run by transformers: its tokenizer, template and forward pass."""

from __future__ import annotations

import inspect
import platform
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor

from ..common.digests import digest, text_digest
from ..errors import EvidenceError, InputError
from ..transfer.task import Prompt
from .checkpoint import Checkpoint
from .cpu_linear import put_weights_first
from .hardware import default_device, describe, is_out_of_memory, memory_budget

# Enough text to overflow the context, so that a huge prompt is refused without tokenising it all.
_CHARACTERS_PER_TOKEN = 32


def generation_settings_of(model_config: Mapping[str, Any]) -> dict[str, Any]:
    known = transformers.GenerationConfig().to_dict()  # type: ignore[no-untyped-call]
    return {name: value for name, value in model_config.items() if name in known}


class CausalModel:
    """The weights load on first use, so that a bad prompt is refused before they take memory."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.spec = checkpoint, checkpoint.spec
        self.device = torch.device(self.spec.device or default_device())
        self.tokenizer = self._load(transformers.AutoTokenizer)
        self.config = self._load(transformers.AutoConfig).get_text_config()
        self.context: int = getattr(self.config, "max_position_embeddings", None) or 2**31
        has_template = bool(self.tokenizer.chat_template)
        self.chat = has_template if self.spec.chat is None else self.spec.chat

    def _load(self, loader: Any, **options: Any) -> Any:
        folder, trusted = self.checkpoint.folder, self.spec.trust_remote_code
        try:
            return loader.from_pretrained(folder, trust_remote_code=trusted, **options)
        except Exception as error:
            raise EvidenceError(f"transformers cannot load {self.spec.source}: {error}") from error

    @cached_property
    def network(self) -> Any:
        network, loaded = self._load(
            transformers.AutoModelForCausalLM,
            dtype=getattr(torch, self.spec.dtype),
            attn_implementation=self.spec.attention,
            use_safetensors=True,
            output_loading_info=True,
        )
        if missing := sorted(loaded["missing_keys"]):
            raise EvidenceError(
                f"{self.spec.source} lacks {len(missing)} weights, such as {missing[0]}, which "
                "transformers would make up at random. Save the whole model again."
            )
        if self.device.type == "cpu" and self.spec.dtype == "float32":
            put_weights_first(network)
        try:
            return network.to(self.device).eval().requires_grad_(False)
        except (RuntimeError, AssertionError) as error:
            reason = "it does not fit" if is_out_of_memory(error) else error
            raise EvidenceError(
                f"Cannot put {self.spec.source} on {self.device}: {reason}."
            ) from error

    @cached_property
    def accepts(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.network.forward).parameters)

    @cached_property
    def stop_ids(self) -> list[int]:
        stops = self.checkpoint.generation_config().get("eos_token_id")
        stops = self.tokenizer.eos_token_id if stops is None else stops
        return [] if stops is None else [stops] if isinstance(stops, int) else list(stops)

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        return {
            "source": self.spec.source,
            "revision": None if checkpoint.is_local else checkpoint.commit,
            "weights_sha256": checkpoint.weights_digest,
            "tokenizer": type(self.tokenizer).__name__,
            "vocabulary_sha256": digest(self.tokenizer.get_vocab()),
            "template_sha256": text_digest(str(self.tokenizer.chat_template)),
            "template_options": self.spec.template_options,
            "chat": self.chat,
            "generation_config": checkpoint.generation_config(),
            "dtype": self.spec.dtype,
            "attention": self.network.config._attn_implementation,
            **describe(self.device),
            "torch": str(torch.__version__),
            "transformers": transformers.__version__,
            "python": platform.python_version(),
        }

    def provenance(self, **extra: Any) -> dict[str, Any]:
        return self._provenance | extra

    def render(self, prompt: Prompt, reply: str | None = None) -> str:
        if isinstance(prompt, str):
            return prompt
        if not self.tokenizer.chat_template:
            raise InputError(f"{self.spec.source} has no chat template. Give it plain prompts.")
        answer = [] if reply is None else [{"role": "assistant", "content": reply}]
        return str(
            self.tokenizer.apply_chat_template(
                [*prompt, *answer],
                tokenize=False,
                add_generation_prompt=reply is None,
                **self.spec.template_options,
            )
        )

    def encode(self, texts: Sequence[str], templated: bool) -> list[list[int]]:
        """Token ids, with the tokenizer's BOS unless a template or the text has seen to it."""
        bos = self.tokenizer.bos_token
        add = not (templated or (bos and texts[0].startswith(bos)))
        return list(self.tokenizer(list(texts), add_special_tokens=add, verbose=False)["input_ids"])

    def prompt_ids(self, text: str, templated: bool, room: int, subject: str) -> list[int]:
        """Token ids of a prompt that leaves `room` tokens of the context free."""
        for part in dict.fromkeys((text[: self.context * _CHARACTERS_PER_TOKEN], text)):
            (ids,) = self.encode([part], templated)
            if len(ids) + room > self.context:
                raise InputError(
                    f"{subject} needs at least {len(ids):,} tokens and {room:,} more for the "
                    f"answer, but the context of {self.spec.source} is {self.context:,}. "
                    "Shorten it; nothing is ever truncated."
                )
        if not ids:
            raise InputError(f"{subject} has no tokens. Give it some text.")
        return ids

    def pieces(self, prompt_ids: Sequence[int], tokens: Sequence[int]) -> list[str]:
        """The text that each token adds. Some tokenizers drop a first space without context."""
        ids = [*prompt_ids[-4:], *tokens]
        start, read = 0, len(ids) - len(tokens)
        before, pieces = self._decode(ids[:read]), []
        for end in range(read + 1, len(ids) + 1):
            text = self._decode(ids[start:end])
            if text.endswith("\N{REPLACEMENT CHARACTER}") and end < len(ids):
                pieces.append("")
                continue
            pieces.append(text[len(before) :])
            if pieces[-1]:
                start, read = read, end
                before = self._decode(ids[start:read])
        if tokens and tokens[-1] in self.stop_ids:
            pieces[-1] = pieces[-1].removesuffix(self._decode(tokens[-1:]))
        return pieces

    def _decode(self, ids: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(ids, **options))

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self.device)

    def forward(
        self, ids: Tensor, keep: int | Tensor, cache: Any = None, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """float32 logits at the last `keep` positions, or at those listed, and the cache."""
        # Supported releases of transformers differ in their name for the cache.
        cache_name = "cache" if "cache" in self.accepts else "past_key_values"
        if cache is not None:
            inputs |= {cache_name: cache, "use_cache": True}
        if "logits_to_keep" in self.accepts:
            inputs["logits_to_keep"] = keep
        output = self.network(input_ids=ids, **inputs)
        logits = output.logits
        if "logits_to_keep" not in self.accepts:
            logits = logits[:, -keep:] if isinstance(keep, int) else logits[:, keep]
        if not logits.amax(-1).isfinite().all():
            raise EvidenceError(
                f"{self.spec.source} gave NaN or infinite logits in {self.spec.dtype}. "
                "Check the weights, or try a wider dtype."
            )
        return logits.float(), output.get(cache_name)

    def rows_that_fit(self, length: int, logit_copies: int) -> int:
        """How many sequences fit the budget, each with its cache and some rows of logits."""
        config = self.config
        heads = getattr(config, "num_attention_heads", 1)
        shared = (getattr(config, "num_key_value_heads", None) or heads) / heads
        layers, width = getattr(config, "num_hidden_layers", 1), getattr(config, "hidden_size", 1)
        cache = 2 * layers * width * shared * getattr(torch, self.spec.dtype).itemsize
        per_row = cache * length + 4 * config.vocab_size * logit_copies
        return max(int(memory_budget(self.device) // per_row), 1)
