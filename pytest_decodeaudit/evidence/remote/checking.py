"""Run the sampler check, on draws of its own that are stored as they are made and scored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ...common.digests import digest
from ...common.rows import NO_PARAMS
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...sampler_check.alternatives import Alternatives
from ...sampler_check.outcome import ALPHA, SamplerCheck, Verdict
from ...sampler_check.profiles import Profile
from ...sampler_check.token_statistics import GREEDY_MARGIN, TokenStatistics
from ...sampler_check.trial import DRAWS_PER_ROUND, Round, run_trial
from ...sampler_check.wording import concluded
from ...store.files import Record
from ...store.locks import locked
from ..draw_cache import DrawCache
from ..grid import Picks
from ..model import Model
from ..sample_job import SampleJob
from ..stored_draws import StoredDraws
from .repeats import RepeatsError, require_independent

_LONGEST_DRAW = 256
_COLUMNS = ("tokens", "finish", "log_probabilities", "prompt_tokens", "prompt_length")
_NO_IDS = (
    "The {} gives no token ids, so what it drew is not known. Its text cannot stand in for them, "
    "since many sequences of tokens spell one text."
)
_GET_IDS = (
    "Check a server that gives them, and set its `engine` to vllm, sglang or llama.cpp. Rates on "
    "this one's own draws need no ids."
)
_MATCH_THE_PROMPTS = (
    "Serve the reference's tokenizer and chat template, or give the reference the "
    "`template_options` that the server uses, such as today's date."
)


class _Obstacle(Exception):
    """Ends a check early, as when the server gives no token ids."""

    def __init__(self, verdict: Verdict, message: str, remedy: str) -> None:
        self.verdict, self.message, self.remedy = verdict, message, remedy


def check_sampler(
    job: SampleJob,
    claim: Decoder,
    reference: Any,
    tolerance: float,
    max_tokens: int,
    alpha: float = ALPHA,
) -> SamplerCheck:
    note = job.model.backend.check_decoder(claim)
    try:
        if not job.model.backend.may_give_ids:
            raise _no_ids(job)
        rounds = _Rounds(job, claim, job.model.reference(reference), max_tokens)
        trial = run_trial(rounds.alternatives, iter(rounds), tolerance, max_tokens, alpha)
    except _Obstacle as obstacle:
        return SamplerCheck(
            claim.id, tolerance, obstacle.verdict, obstacle.message, obstacle.remedy
        )
    job.note_look(is_picked=bool(job.task.max_draws))
    check = concluded(
        rounds.alternatives, trial, tolerance, alpha, rounds.weights_distance > tolerance
    )
    details = [*check.details, *rounds.notes(tolerance), *filter(None, [note])]
    try:
        rounds.require_independent()
    except EvidenceError as error:
        # Copies of one draw refute any claim, so a failure must show before the first copy.
        is_early = (check.first_refuted_at or 0) <= rounds.tokens_before_a_prompt_recurs()
        rests_on_copies = isinstance(error, RepeatsError) and not is_early
        if check.verdict == "PASS" or claim.is_opaque or rests_on_copies:
            return SamplerCheck(
                claim.id, tolerance, "INCONCLUSIVE", str(error), tokens=check.tokens
            )
        details.append(str(error))
    again = partial(check_sampler, job, claim, reference, tolerance, max_tokens)
    return replace(check, details=tuple(details), at_alpha=again)


def _no_ids(job: SampleJob) -> _Obstacle:
    return _Obstacle("INCONCLUSIVE", _NO_IDS.format(job.model.backend.kind), _GET_IDS)


class _Rounds:
    """Draws go through the prompts in an order that the seed fixes, whenever their replies come."""

    def __init__(self, job: SampleJob, claim: Decoder, reference: Model, max_tokens: int) -> None:
        self._job, self._reference = job, reference
        self._backend = reference.local("The sampler check's reference")
        self.alternatives = Alternatives.against(
            claim, job.model.backend.spec.engine, reference.generation_config
        )
        # One round must fit. Stop strings would hide which token ended a draw.
        length = min(job.task.max_new_tokens, _LONGEST_DRAW, max(max_tokens // DRAWS_PER_ROUND, 1))
        # Tools and formats are not sent, since a grammar changes what is drawn.
        rows = [replace(row, params=NO_PARAMS) for row in job.task.rows]
        task = replace(job.task, rows=rows, max_new_tokens=length, stop=())
        self._cache = DrawCache(job.model, task, needs_ids=True)
        shuffler = np.random.default_rng(int(digest(["sampler check", job.task.seed]), 16))
        self._order = shuffler.permutation(len(job.task.rows))
        self._drawn: list[StoredDraws] = []
        self._gaps: list[float] = []
        self._uncompared = 0
        self._margins: set[str] = set()

    def __iter__(self) -> Iterator[Round]:
        # One request shows whether there are ids, and so spares the others.
        (first,) = _listed(self._draws(0, 1))
        if first["tokens"] is None and first["finish"] != "error" and first["completion"]:
            raise _no_ids(self._job)
        for start in count(0, DRAWS_PER_ROUND):
            self._drawn.append(stored := self._draws(start, DRAWS_PER_ROUND))
            record = self._judged(stored)
            remarks = record.content
            if remarks["other_tokens"]:
                raise _Obstacle("FAIL", remarks["other_tokens"], _MATCH_THE_PROMPTS)
            if remarks["other_length"]:
                message = (
                    f"The template or the tokenizer seems to differ. {remarks['other_length']}"
                )
                raise _Obstacle("INCONCLUSIVE", message, _MATCH_THE_PROMPTS)
            self._margins.add(record.provenance.get("greedy_margin", "0.5"))
            self._gaps += remarks["gaps"]
            self._uncompared += remarks["uncompared"]
            statistics = statistics_of(record.arrays) if record.arrays else None
            yield Round(statistics, remarks["lost"], self._cache.task.max_new_tokens)

    def _draws(self, start: int, size: int) -> StoredDraws:
        indices, places = np.divmod(np.arange(start, start + size), len(self._order))
        picks = Picks(
            self._cache.prompt_keys, self.alternatives.claim, self._order[places], indices
        )
        stored = self._job.draws(picks, self._cache)
        self._job.model.note_use()
        return stored

    def _judged(self, stored: StoredDraws) -> Record:
        job, store, draws = self._job, self._cache.store, _listed(stored)
        decoders = (self.alternatives.claim, *self.alternatives.decoders)
        key = {
            "reference": self._reference.draws_identity,
            "decoders": digest([repr((one.steps, one.penalties)) for one in decoders]),
            "draws": digest(draws),
        }
        path = self._cache.path / f"witnesses-{digest(key)[:16]}.safetensors"
        if record := self._find(path, key):
            return record
        job.require_online("tokens as scored by", self._reference.name)
        with locked(store.root, path):
            if not self._find(path, key):
                causal = self._backend.loaded().causal
                from .reference_scorer import ReferenceScorer

                rows = stored.grid.locate(np.arange(len(draws)))[0].tolist()
                named = [
                    (f"{job.task.name}, prompt {row + 1}", job.task.prompts[row]) for row in rows
                ]
                scorer = ReferenceScorer(causal, self.alternatives, self._cache.task.max_new_tokens)
                statistics, remarks = scorer.judge(
                    [(*pair, draw) for pair, draw in zip(named, draws, strict=True)]
                )
                arrays = arrays_of(statistics) if statistics else {}
                provenance = causal.provenance() | {"greedy_margin": GREEDY_MARGIN}
                Record("witnesses", key, provenance, store.run, vars(remarks), arrays).write(path)
        # Read back, so that this run judges the very figures that a replay will.
        return Record.read(path, "witnesses", key)

    def _find(self, path: Path, key: dict[str, Any]) -> Record | None:
        """Greedy tokens that were scored with another margin stand only offline."""
        store = self._cache.store
        record = store.find(path, "witnesses", key)
        if record and self.alternatives.is_greedy and not store.offline:
            return record if record.provenance.get("greedy_margin") == GREEDY_MARGIN else None
        return record

    def require_independent(self) -> None:
        for stored in self._drawn:
            require_independent(self._cache, stored)

    def tokens_before_a_prompt_recurs(self) -> int:
        first = _listed(self._drawn[0])[: len(self._order)]
        return sum(len(draw["tokens"] or ()) for draw in first)

    @property
    def weights_distance(self) -> float:
        """Total variation from the reference, as half the mean gap in log-probabilities."""
        return fmean(self._gaps) / 2 if self._gaps else 0.0

    def notes(self, tolerance: float) -> Iterator[str]:
        name = self._reference.name
        if self.alternatives.is_greedy:
            margins = " or ".join(sorted(self._margins))
            yield f"A token counts as greedy within {margins} of the largest logit."
        if self._uncompared:
            yield f"The server gave no prompt ids, so its template was not compared with {name}'s."
        else:
            yield f"The server's prompt ids equal those of the reference, {name}."
        if not self._gaps:
            yield "It gave no raw log-probabilities, so slightly different weights could go unseen."
        else:
            meaning = (
                "so its weights differ, unless it reports them after the decoder"
                if self.weights_distance > tolerance
                else "so its weights are the same, within the tolerance"
            )
            yield (
                f"Its log-probabilities differ from the reference's by {fmean(self._gaps):.2g} on "
                f"average, {meaning}."
            )


def _listed(stored: StoredDraws) -> list[dict[str, Any]]:
    draws: dict[int, dict[str, Any]] = {}
    for positions, table in stored.where.read(["prompt_key", "completion", *_COLUMNS]):
        draws.update(zip(positions.tolist(), table.to_pylist(), strict=True))
    return [draws[position] for position in sorted(draws)]


def arrays_of(statistics: TokenStatistics) -> dict[str, Any]:
    arrays = {
        "witnesses": statistics.values.astype(np.float32),
        "distances": statistics.distances.astype(np.float16),
    }
    for place, profile in enumerate(statistics.profiles):
        lowest = np.finfo(np.float16).min
        arrays[f"logits/{place}"] = profile.logits.clip(lowest).astype(np.float16)
        # The square root fits float16, whose three digits are enough for a bin's size.
        arrays[f"root_sizes/{place}"] = np.sqrt(profile.sizes).astype(np.float16)
        arrays[f"drawn/{place}"] = profile.drawn.astype(np.int16)
    return arrays


def statistics_of(arrays: Any) -> TokenStatistics:
    wide = {name: array.astype(float) for name, array in arrays.items()}
    profiles = [
        Profile(
            wide[f"logits/{at}"], wide[f"root_sizes/{at}"] ** 2, arrays[f"drawn/{at}"].astype(int)
        )
        for at in range(sum(name.startswith("drawn/") for name in arrays))
    ]
    return TokenStatistics(wide["witnesses"], wide["distances"], profiles)
