"""What Inspect's providers make of the settings that it logs, as of 0.3.298."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...common.rows import Fields
from .settings import Settings

_HARMLESS = {
    *("max_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections"),
    *("adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers"),
    *("system_message", "max_tokens", "stop_seqs", "num_choices", "fail_on_refusal"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "reasoning_history"),
    *("parallel_tool_calls", "internal_tools", "max_tool_output"),
    # Of a generation_config.json.
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens"),
    *("do_sample", "use_cache", "cache_implementation"),
}
_ENGINES = {"vllm": "vllm", "sglang": "sglang"}
# The others, vllm and sglang among them, log a top_k but send only that of extra_body.
_SEND_TOP_K = ("anthropic", "bedrock", "google", "nnterp", "sagemaker")
# What a generation_config.json means by leaving these out.
_UNSET = {"temperature": 1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}


def _call(sample: Any) -> Any:
    """The model call that gave the sample's output, and not a grader's call."""
    reply = sample.output.message.id if sample.output.choices else None
    calls = (event for event in sample.events if event.event == "model" and event.output.choices)
    return next((call for call in calls if reply and call.output.message.id == reply), None)


def generate_config(log: Any, sample: Any) -> dict[str, Any]:
    """The settings of the logged call, or else of the header, which a solver can override."""
    call = _call(sample)
    config = call.config if call else log.eval.model_generate_config.merge(log.plan.config)
    given: dict[str, Any] = config.model_dump(exclude_none=True)
    return given


def stated_settings(log: Any, sample: Any) -> Settings:
    given, provider = generate_config(log, sample), log.eval.model.partition("/")[0]
    if provider == "hf":
        return _on_transformers(log, sample, given)
    unsent = None if provider in _SEND_TOP_K else given.pop("top_k", None)
    given |= given.pop("extra_body", {})
    if provider in ("openai", "anthropic") and _drops_temperature(sample):
        given |= dict.fromkeys(("temperature", "top_p", "top_k"))
    if isinstance(cache := given.get("cache"), dict) and cache.get("per_epoch") is False:
        given["seed"] = True  # its epochs are then copies, as with one seed
    is_greedy = None if given.get("temperature") is None else given["temperature"] == 0
    settings = Settings.of(given, _HARMLESS, _ENGINES.get(provider), is_greedy)
    return settings if is_greedy or "top_k" in given else replace(settings, unsent_top_k=unsent)


def _drops_temperature(sample: Any) -> bool:
    """Some hosted models, above all those that reason, are not sent what the log states."""
    call, usage = _call(sample), sample.output.usage
    if call and call.call:
        return "temperature" not in call.call.request
    return bool(usage and usage.reasoning_tokens)


def _on_transformers(log: Any, sample: Any, given: dict[str, Any]) -> Settings:
    """This provider samples unless told not to, and passes on no penalty and no seed."""
    shipped = Fields(sample.output.metadata or {}).get("hf_model_config.generation_config.values")
    settings = {} if shipped is None else _UNSET | shipped
    settings |= {name: given[name] for name in ("temperature", "top_k", "top_p") if name in given}
    is_greedy = log.eval.model_args.get("do_sample") is False
    return Settings.of(settings, _HARMLESS, "transformers", is_greedy)
