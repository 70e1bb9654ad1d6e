"""The decoder `shipped`: a model's generation_config.json, as an engine reads it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import EvidenceError, InputError
from .decoder import SERVER, Decoder
from .engines import engine_name
from .ranges import DecoderRange

# Every other key must be known to change nothing, so that a new sampler is never ignored.
_HARMLESS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("transformers_version", "max_length", "max_new_tokens", "num_return_sequences"),
    *("use_cache", "cache_implementation", "cache_config", "compile_config", "disable_compile"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits"),
    *("return_dict_in_generate", "renormalize_logits", "low_memory", "chat_format"),
    *("length_penalty", "early_stopping", "trust_remote_code", "do_sample"),
    *("max_cache_len", "prefill_chunk_size", "continuous_batching_config", "skip_special_tokens"),
    # Of the engines, only vLLM reads these from the file.
    *("presence_penalty", "frequency_penalty"),
}
_OFF_AT_ONE = {
    *("num_beams", "num_beam_groups", "typical_p"),
    *("encoder_repetition_penalty", "guidance_scale"),
}
# For these, 0 is a token like any other.
_TOKEN_IDS = {"forced_bos_token_id", "forced_eos_token_id"}
# Settings of `generate` that the servers pass over in the file.
_ONLY_TRANSFORMERS = {
    *_TOKEN_IDS,
    *_OFF_AT_ONE,
    *("min_length", "min_new_tokens", "no_repeat_ngram_size", "bad_words_ids", "sequence_bias"),
    *("suppress_tokens", "begin_suppress_tokens", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"),
}
_READ = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


def shipped_engine(text: object) -> str | None:
    """The engine of "shipped" or "vllm:shipped"; None for any other decoder."""
    engine, _, name = str(text).strip().lower().rpartition(":")
    return engine_name(engine or "transformers") if name == "shipped" else None


def _is_set(key: str, value: Any) -> bool:
    if value is None:
        return False
    if key in _OFF_AT_ONE:
        return bool(value != 1)
    return key in _TOKEN_IDS or bool(value)


def shipped(config: Mapping[str, Any], engine: str) -> Decoder:
    read = (*_READ, "presence_penalty", "frequency_penalty") if engine == "vllm" else _READ
    ignored = _HARMLESS if engine == "transformers" else _HARMLESS | _ONLY_TRANSFORMERS
    unmodelled = [
        f"{key} = {value!r}"
        for key, value in config.items()
        if not (key.startswith("_") or key in ignored or key in read) and _is_set(key, value)
    ]
    if unmodelled:
        raise InputError(
            f"generation_config.json sets {', '.join(unmodelled)}, which `shipped` cannot model."
            " Remove it from the file, or declare the served decoder's settings instead."
        )
    settings = {name: config.get(name) for name in read}
    # Only transformers reads do_sample, and there an unset one means greedy.
    samples = engine != "transformers" or bool(config.get("do_sample"))
    if not samples:
        settings = {"repetition_penalty": settings["repetition_penalty"]}
    return Decoder.for_engine(engine, do_sample=samples, **settings)


def resolve(decoder: str | Decoder, config: Mapping[str, Any] | None) -> Decoder:
    """Parse an id, reading `shipped` from the model's generation config."""
    engine = shipped_engine(decoder)
    if engine is None:
        return Decoder.parse(decoder)
    if config is None:
        raise EvidenceError(
            "`shipped` needs the model's generation_config.json, which this evidence does not "
            "hold. Name the decoder's settings instead."
        )
    return shipped(config, engine)


def canonical_id(text: object) -> str:
    """The id of anything that can be declared as a decoder: one, a range, or a word."""
    if is_server(text):
        return SERVER.id
    if engine := shipped_engine(text):
        return "shipped" if engine == "transformers" else f"{engine}:shipped"
    return (DecoderRange.parse(str(text)) if is_range(text) else Decoder.parse(str(text))).id


def parse_declared(text: str | Decoder) -> Decoder:
    """As `Decoder.parse`, which refuses `server` so that nothing can take it for raw."""
    return SERVER if is_server(text) else Decoder.parse(text)


def is_server(decoder: object) -> bool:
    return str(decoder).strip().lower() == SERVER.id


def is_range(decoder: object) -> bool:
    return ".." in str(decoder)
