"""Constrain draws to a JSON Schema with xgrammar, as vLLM and SGLang do."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ..errors import EvidenceError, InputError
from ..sources.schemas import schema_of

try:
    import xgrammar
except ImportError:
    raise EvidenceError(
        'A local `response_format` needs xgrammar. Install pytest-decodeaudit with "[json]".'
    ) from None


class Grammars:
    """One model's compiled schemas."""

    def __init__(self, tokenizer: Any, size: int, stop_ids: list[int], source: str) -> None:
        if not stop_ids:
            raise InputError(
                f"{source} ships no eos_token_id, with which a constrained reply must end. Add one "
                "to its generation_config.json."
            )
        vocabulary = xgrammar.TokenizerInfo.from_huggingface(
            tokenizer, vocab_size=size, stop_token_ids=stop_ids
        )
        self._compiler = xgrammar.GrammarCompiler(vocabulary)

    def matcher_for(self, response_format: Mapping[str, Any], name: str) -> Callable[[], Any]:
        """What makes a new matcher, which follows one draw through the grammar."""
        try:
            grammar = self._compiler.compile_json_schema(json.dumps(schema_of(response_format)))
        except RuntimeError as error:
            words = str(error).strip().splitlines()[0].partition(": ")[2]
            raise InputError(
                f"{name}: xgrammar refuses its `response_format`: {words:.300}."
            ) from None
        return partial(xgrammar.GrammarMatcher, grammar)


def masked(logits: Tensor, matchers: Sequence[Any]) -> Tensor:
    """(R, V) logits with -inf for each token that a row's matcher, if it has one, forbids."""
    bits = xgrammar.allocate_token_bitmask(*logits.shape)
    for row, matcher in enumerate(matchers):
        if matcher is not None:
            matcher.fill_next_token_bitmask(bits, row)
    # A copy, since rows with one prompt may share their logits.
    logits = logits.clone()
    backend: Any = "cpu" if logits.is_cpu else "torch_native"
    xgrammar.apply_token_bitmask_inplace(logits, bits.to(logits.device), backend=backend)
    return logits
