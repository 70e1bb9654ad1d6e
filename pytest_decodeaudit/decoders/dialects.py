"""The fields of a request that make a server run a decoder, under each engine's own names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import InputError
from .decoder import Decoder
from .engines import ENGINES, NEUTRAL, PREFIXES, Settings
from .steps import MinP, Temperature, TopK, TopP, signature

ServerEngine = Literal["vllm", "sglang", "llama.cpp", "ollama", "openai"]
OllamaRunner = Literal["llama.cpp", "mlx"]

STEP_SETTINGS: Mapping[type, str] = {
    Temperature: "temperature",
    TopK: "top_k",
    TopP: "top_p",
    MinP: "min_p",
}
_PENALTY_SETTINGS = {prefix: name for name, prefix in PREFIXES.items()}
# A launch flag or the GGUF may switch these on.
_LLAMA_CPP_OFF = {
    "typical_p": 1,
    "top_n_sigma": -1,
    "xtc_probability": 0,
    "dry_multiplier": 0,
    "dynatemp_range": 0,
    "mirostat": 0,
    "adaptive_target": -1,
    "min_keep": 0,
    "repeat_last_n": 64,
}
_LLAMA_CPP_ORDER = ["top_k", "top_p", "min_p", "temperature"]


@dataclass(frozen=True)
class Dialect:
    preset: str  # whose order and penalties it follows
    # Settings that no request can carry, and the values that they then have.
    fixed: Settings = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    always: Mapping[str, Any] = field(default_factory=dict)
    top_k_off: int = 0
    note: str = ""


DIALECTS = {
    "vllm": Dialect("vllm"),
    "sglang": Dialect("sglang", top_k_off=-1),
    "llama.cpp": Dialect(
        "llama.cpp", renamed={"repetition_penalty": "repeat_penalty"}, always=_LLAMA_CPP_OFF
    ),
    "ollama": Dialect(
        "llama.cpp",
        fixed={"top_k": 40, "min_p": 0, "repetition_penalty": 1},
        note="No request can set Ollama's top-k, min-p or repetition, so these draws have those "
        "of its Modelfile, as every client's do. It puts text prompts through its template too.",
    ),
    "openai": Dialect("vllm", fixed={"top_k": 0, "min_p": 0, "repetition_penalty": 1}),
}
SAMPLING_FIELDS = frozenset(
    {*PREFIXES, *_LLAMA_CPP_OFF, "repeat_penalty", "samplers", "do_sample", "use_beam_search"}
)


@dataclass(frozen=True)
class Asked:
    fields: dict[str, Any]
    note: str = ""  # for a report


def settings_in_force(decoder: Decoder) -> dict[str, float]:
    """Every setting, with a preset's hidden defaults and the neutral ones."""
    settings = dict(NEUTRAL) | ({"temperature": 0} if decoder.is_greedy else {})
    for step in decoder.steps:
        if isinstance(step, Temperature | TopK | TopP | MinP):
            settings[STEP_SETTINGS[type(step)]] = step.value
    return settings | {_PENALTY_SETTINGS[one.kind]: one.value for one in decoder.penalties}


def ask_for(decoder: Decoder, engine: str | None, runner: OllamaRunner | None = None) -> Asked:
    """Raises if the engine cannot run the decoder as it is written."""
    if decoder.is_opaque:
        return Asked({})
    if engine is None:
        return _named_settings_only(decoder)
    dialect, wanted = DIALECTS[engine], settings_in_force(decoder)
    nearest = _on_ollama(wanted, runner) if engine == "ollama" else nearest_on(engine, wanted)
    settings = wanted | {"top_k": int(wanted["top_k"]) or dialect.top_k_off}
    sent = {dialect.renamed.get(n, n): v for n, v in settings.items() if n not in dialect.fixed}
    fields, note = sent | dict(dialect.always), dialect.note
    if engine == "llama.cpp":
        order = _LLAMA_CPP_ORDER if runs_alike(nearest, decoder) else _own_order(decoder)
        fields["samplers"] = ["penalties", *order]
        if order != _LLAMA_CPP_ORDER and nearest.penalties == decoder.penalties:
            note = (
                f"llama.cpp ran {decoder} in that order only because `samplers` was sent. A "
                f"client that sends the same settings without it gets {nearest}."
            )
            return Asked(fields, note)
    if not runs_alike(nearest, decoder):
        steps = nearest.expansion.partition(": ")[2].partition(";")[0]
        raise InputError(
            f"{engine} cannot run {decoder} as written. The nearest that it can is "
            f"{_shown(nearest, engine)} ({steps}). Audit that."
        )
    return Asked(fields, note)


def nearest_on(engine: str, settings: Settings) -> Decoder:
    """What the engine runs when it is sent as many of these settings as it takes."""
    dialect = DIALECTS[engine]
    preset, wanted = ENGINES[dialect.preset], {**NEUTRAL, **settings, **dialect.fixed}
    wanted |= {name: min(wanted[name], most) for name, most in preset.highest.items()}
    wanted["top_k"] = wanted["top_k"] or dialect.top_k_off
    if is_greedy := wanted["temperature"] == 0:
        wanted = {name: wanted[name] for name in preset.penalties}
    defaults = {**NEUTRAL, **preset.defaults}
    changed = {name: value for name, value in wanted.items() if value != defaults[name]}
    return Decoder.for_engine(dialect.preset, do_sample=not is_greedy, **changed)


def _on_ollama(settings: Settings, runner: OllamaRunner | None) -> Decoder:
    """The MLX runner applies the temperature before top-p, and no reply says which runner ran."""
    temperature, top_p = settings["temperature"], settings["top_p"]
    if runner == "llama.cpp" or temperature in (0, 1) or top_p == 1:
        return nearest_on("ollama", settings)
    if runner is None:
        raise InputError(
            "Ollama applies top-p before the temperature to a GGUF model, and after it under MLX. "
            'Say which with the line runner = "llama.cpp" or runner = "mlx".'
        )
    return Decoder.parse(f"topk{DIALECTS['ollama'].fixed['top_k']}+temp{temperature}+topp{top_p}")


def runs_alike(one: Decoder, other: Decoder) -> bool:
    """Whether they differ at most in how they break ties."""
    return (signature(one.steps), one.penalties) == (signature(other.steps), other.penalties)


def plain_id(decoder: Decoder) -> str:
    """Its steps as a reference decoder, which has no penalties."""
    return "+".join(str(step).partition(" ")[0] for step in decoder.steps) or "raw"


def _shown(nearest: Decoder, engine: str) -> str:
    return nearest.id if engine == nearest.engine or nearest.penalties else plain_id(nearest)


def _own_order(decoder: Decoder) -> list[str]:
    """llama.cpp's own order, if the decoder has a step twice, which no order can give."""
    order = [STEP_SETTINGS[type(step)] for step in decoder.steps if type(step) in STEP_SETTINGS]
    if len(set(order)) < len(order):
        return _LLAMA_CPP_ORDER
    return order + [name for name in _LLAMA_CPP_ORDER if name not in order]


def _named_settings_only(decoder: Decoder) -> Asked:
    """As a client would that knows nothing of the server."""
    if decoder.engine in DIALECTS:
        renamed = DIALECTS[decoder.engine].renamed
        fields = {renamed.get(name, name): value for name, value in decoder.settings.items()}
    else:
        in_force = settings_in_force(decoder)
        fields = {n: v for n, v in in_force.items() if n == "temperature" or v != NEUTRAL[n]}
        usual = decoder
        if not decoder.is_greedy:
            usual = Decoder.for_engine("transformers", do_sample=True, **{"top_k": 0, **fields})
        if not runs_alike(usual, decoder):
            raise InputError(
                f"No request can state the order of {decoder}. Give the model's `engine`, or "
                f"audit {plain_id(usual)}."
            )
    sent = ", ".join(fields) or "no setting"
    note = (
        f"With no `engine`, {decoder} sent only {sent}. The figures are those of a client that "
        "sends the same: the server chose the other settings and their order."
    )
    return Asked(fields, note)
