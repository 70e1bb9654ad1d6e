"""A decoder, its id, and the distribution that it gives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Bools, Floats, Ints
from ..errors import InputError
from .engines import ENGINES, NEUTRAL, PREFIXES, check_setting, engine_name
from .penalties import Penalty, penalise
from .ranking import Ranking
from .steps import Greedy, MinP, Step, Temperature, TopK, TopP, effective, spell, through_first_cut

NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d+)?"
_SETTING = re.compile(rf"({'|'.join(PREFIXES.values())})({NUMBER})")
_SETTING_NAMES = {prefix: name for name, prefix in PREFIXES.items()}


@dataclass(frozen=True)
class Decoder:
    """An ordered decoder. Build one with `parse` or `for_engine`."""

    id: str
    steps: tuple[Step, ...]
    penalties: tuple[Penalty, ...] = ()
    engine: str | None = None
    is_opaque: bool = False  # its steps are not known, so it equals no other

    def __str__(self) -> str:
        return self.id

    @staticmethod
    def parse(text: str | Decoder) -> Decoder:
        """Read an id such as "temp0.5+topp0.8" or "llama.cpp:temp0.7"."""
        if isinstance(text, Decoder) and not text.is_opaque:
            return text
        try:
            return _parse("".join(str(text).lower().split()))
        except InputError as error:
            raise InputError(f"Decoder {str(text)!r}: {error}") from None

    @staticmethod
    def for_engine(engine: str, *, do_sample: bool = True, **settings: float | None) -> Decoder:
        """The decoder that `engine` runs for these settings, its own defaults included.

        Settings: temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty and
        presence_penalty. One that is left out, or None, takes the engine's default.
        """
        engine = engine_name(engine)
        if unknown := sorted(settings.keys() - PREFIXES.keys()):
            raise InputError(
                f"Cannot model {', '.join(unknown)} on {engine}. "
                f"The settings are do_sample, {', '.join(PREFIXES)}."
            )
        given = {
            name: check_setting(name, settings[name])
            for name in PREFIXES
            if settings.get(name) is not None
        }
        preset = ENGINES[engine]
        for name in ("frequency_penalty", "presence_penalty"):
            if given.get(name, NEUTRAL[name]) != NEUTRAL[name] and name not in preset.penalties:
                raise InputError(f"{engine} has no {name}. Leave it out.")
        steps, penalties = preset.expand(given, greedy=not do_sample)
        parts = [PREFIXES[name] + spell(value) for name, value in given.items()]
        spelled = "+".join(parts if do_sample else ["greedy", *parts]) or "default"
        return Decoder(f"{engine}:{spelled}", effective(steps), penalties, engine)

    @property
    def settings(self) -> dict[str, float]:
        """Those that its id names, such as {"temperature": 0.7}. Greedy is temperature 0."""
        parts = self.id.rpartition(":")[2].split("+")
        named = dict(_setting(part) for part in parts if _SETTING.fullmatch(part))
        named |= {"top_k": int(named["top_k"])} if "top_k" in named else {}
        return named | {"temperature": 0} if self.is_greedy else named

    @property
    def is_greedy(self) -> bool:
        return self.steps == (Greedy(),)

    @property
    def truncates(self) -> bool:
        return bool(through_first_cut(self.steps))

    @property
    def high_ids_first(self) -> bool:
        return any(isinstance(step, TopP) and step.high_ids_first for step in self.steps)

    @property
    def masks_first(self) -> bool:
        """False where illegal tokens take part in truncation, as in llama.cpp."""
        if self.engine is None or self.is_greedy or not self.truncates:
            return True
        return ENGINES[self.engine].masks_first

    @property
    def expansion(self) -> str:
        """Every step that runs, in order, with the engine version that a preset follows."""
        chain = ", then ".join(map(str, (*self.penalties, *self.steps))) or "softmax"
        if not self.masks_first:
            chain += "; an illegal token is drawn again under the mask"
        if self.refusals:
            chain += "; the engine would refuse these settings"
        return f"{self.engine} {ENGINES[self.engine].version}: {chain}" if self.engine else chain

    @property
    def refusals(self) -> list[str]:
        """Settings that the engine itself would not take, though their effect is well defined."""
        values: dict[str, float] = {p.kind: p.value for p in self.penalties}
        values["temp"] = max((s.value for s in self.steps if isinstance(s, Temperature)), default=1)
        highest = ENGINES[self.engine].highest if self.engine else {}
        return [
            f"{self.engine} would refuse {self.id}: it takes a {name} of at most {most:g}."
            for name, most in highest.items()
            if values.get(PREFIXES[name], 0) > most
        ]

    def same_distribution(self, other: Decoder) -> bool:
        """Whether both always give the same distribution over a whole vocabulary."""
        if self.is_opaque or other.is_opaque:
            return self == other
        return (self.steps, self.penalties) == (other.steps, other.penalties)

    def open_ties(self, ranking: Ranking, unlisted: Floats | None = None) -> Bools:
        """Where the result rests on a tie that the engine does not promise to break our way."""
        if self.engine is None or (self.is_greedy and ENGINES[self.engine].fixes_greedy_ties):
            return np.zeros(ranking.gaps.shape[:-1], bool)
        tied = ranking.tied_after(ranking.count(self.steps, unlisted))
        for step in self.steps:
            # vLLM keeps every tie at k on one kernel and exactly k on another.
            if self.engine == "vllm" and isinstance(step, TopK):
                tied = tied | ranking.tied_after(step.value)
        return tied

    def probabilities(
        self,
        logits: ArrayLike,
        allowed: Sequence[int] | None = None,
        prompt_ids: Sequence[int] = (),
        output_ids: Sequence[int] = (),
    ) -> Floats:
        """float64 probabilities over the last axis. `allowed` lists the legal token ids."""
        if self.is_opaque:
            raise InputError(f"The steps of the decoder {self.id} are not known.")
        scores = checked_logits(logits)
        ids = np.arange(scores.shape[-1])
        if self.penalties:
            seen = _token_ids([*prompt_ids, *output_ids], len(ids), "prompt_ids and output_ids")
            scores = penalise(self.penalties, scores, ids, seen, len(prompt_ids))
        if allowed is None:
            return Ranking(scores, ids, self.high_ids_first).probabilities(self.steps)
        legal = np.isin(ids, _token_ids(list(allowed), len(ids), "allowed"))
        masked = np.where(legal, scores, -np.inf)
        if not np.isfinite(masked).any(-1).all():
            raise InputError("No allowed token has a finite logit. Allow at least one that has.")
        second_draw = Ranking(masked, ids, self.high_ids_first).probabilities(self.steps)
        if self.masks_first:
            return second_draw
        return redraw_mixture(Ranking(scores, ids).probabilities(self.steps) * legal, second_draw)


def redraw_mixture(first_draw: Floats, second_draw: Floats) -> Floats:
    """P = q + (1 - q(legal)) q', for q on the legal tokens unmasked, and q' masked."""
    mixture: Floats = first_draw + np.maximum(1 - first_draw.sum(-1), 0)[..., None] * second_draw
    return mixture


def checked_logits(logits: ArrayLike) -> Floats:
    scores = np.asarray(logits, np.float64)
    if scores.ndim == 0 or scores.shape[-1] == 0 or not np.isfinite(scores.max(-1)).all():
        raise InputError("Logits must be finite or -inf, with a finite value in every row.")
    return scores


def _token_ids(values: list[int], vocabulary: int, what: str) -> Ints:
    ids = np.asarray(values)
    if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= vocabulary):
        raise InputError(f"{what} must hold token ids from 0 to {vocabulary - 1}.")
    return ids.astype(np.int64)


def _setting(part: str) -> tuple[str, float]:
    if match := _SETTING.fullmatch(part):
        name = _SETTING_NAMES[match[1]]
        return name, check_setting(name, float(match[2]))
    if ".." in part:
        raise InputError("a range is not one decoder. Use it with a policy audit.")
    if part == "shipped":
        raise InputError("it depends on the model. Pass it to a trace or to samples.")
    if part == "server":
        raise InputError(
            "it stands for a server's defaults, so only the samples of an endpoint or an adapter "
            "have it. Name other decoders in this test's marker, or other models."
        )
    raise InputError(
        f"cannot read {part!r}. Steps look like raw, greedy, temp0.7, topk50, topp0.9 or "
        "minp0.1, joined by '+'."
    )


def _reference_step(part: str) -> Step:
    if part == "greedy":
        return Greedy()
    name, value = _setting(part)
    if name == "temperature" and value > 0:
        return Temperature(value)
    if name == "top_k" and value >= 1:
        return TopK(int(value))
    if name in ("temperature", "top_k"):
        raise InputError(f"{name} must be above 0. Write greedy, or leave the step out.")
    if name.endswith("penalty"):
        raise InputError(f"engines count different tokens. Name one, as in vllm:{part}.")
    return TopP(value) if name == "top_p" else MinP(value)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Decoder:
    engine, _, chain = text.rpartition(":")
    parts = chain.split("+")
    if not engine:
        steps = [_reference_step(part) for part in parts if part != "raw"]
        return Decoder("+".join(map(str, steps)) or "raw", effective(steps))
    pairs = [_setting(part) for part in parts if part not in ("default", "greedy")]
    settings: dict[str, Any] = dict(pairs)
    if len(settings) < len(pairs):
        raise InputError("an engine takes each setting once.")
    return Decoder.for_engine(engine, do_sample="greedy" not in parts, **settings)


RAW = Decoder.parse("raw")
GREEDY = Decoder.parse("greedy")
UNKNOWN = Decoder("unknown", (), is_opaque=True)
SERVER = Decoder("server", (), is_opaque=True)
STANDARD = (
    *("raw", "greedy", "temp0.5", "temp1.5", "topk2", "topp0.6", "topp0.9", "minp0.1", "minp0.3"),
    *("temp0.5+topp0.8", "topp0.8+temp0.5"),
)
