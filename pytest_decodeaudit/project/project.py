"""Build the declared models and tasks on demand, and keep their evidence for a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..common.current_run import current_run
from ..common.digests import digest
from ..decoders.decoder import STANDARD, Decoder
from ..decoders.shipped import canonical_id, is_range, is_server, parse_declared, shipped_engine
from ..errors import AuditError, InputError
from ..evidence.api import sample_job
from ..evidence.model import Model
from ..evidence.sample_job import SampleJob
from ..evidence.traces import TraceJob
from ..inputs.prompts import PromptReader, read_params
from ..inputs.questions import QuestionReader
from ..inputs.user_modules import find_environment, find_function
from ..models.backend import Ability
from ..models.backends import backend_for
from ..models.backends.local import LocalBackend
from ..models.spec import explain
from ..policy.task import PolicyTask
from ..policy.trace import Trace
from ..sources.agent import Agent
from ..sources.task import EACH, PromptTask
from ..store.folder import Store
from .config import ChoicesSpec, Config, EnvironmentSpec, PromptsSpec


class Project:
    def __init__(self, table: Mapping[str, Any], root: Path, store: Store) -> None:
        try:
            self.config = Config.model_validate(table)
        except ValidationError as error:
            raise explain(error, f"{root / 'pyproject.toml'}: tool.decodeaudit") from None
        self.root, self.store, self.digest = root, store, digest(table)
        for spec in self.config.models.values():
            current_run().revisions.setdefault(spec.deployment, set()).add(spec.revision)
        # Task -> the decoders that selected tests will ask about. It saves passes, nothing more.
        self.expected: dict[str, dict[str, None]] = defaultdict(dict)
        # Task -> the mappings that they will ask about, likewise.
        self.expected_mappings: dict[str, dict[str, None]] = defaultdict(dict)
        # Where selected tests look at the baseline: task, and decoder and mapping if known.
        self.paired: dict[tuple[str, str | None, str | None], None] = {}
        # Test function -> the models that cannot serve its fixtures.
        self.left_off: dict[str, list[str]] = {}
        # Test function -> the decoders that its marker names, and that no fixture gives it.
        self.owed_decoders: dict[str, list[str]] = {}
        self._models: dict[str, Model] = {}
        self._tasks: dict[str, PolicyTask | PromptTask] = {}
        self._traces: dict[tuple[str, str], TraceJob] = {}
        self._jobs: dict[tuple[str, str], SampleJob] = {}

    @property
    def decoders(self) -> list[str]:
        return list(dict.fromkeys(d for group in self.config.decoders.values() for d in group))

    def declared(self) -> dict[str, list[str]]:
        """The candidates, tasks and decoders that a whole gate must read, by axis."""
        config = self.config
        no_candidates = {config.baseline, *(spec.reference for spec in config.models.values())}
        candidates = [name for name in config.models if name not in no_candidates]
        return {"model": candidates, "task": [*config.tasks], "decoder": self.decoders}

    def decoder_ids(self, names: Iterable[str | Decoder]) -> list[str]:
        """Expand the names of groups, and spell each id in its one form."""
        groups = {"standard": STANDARD, **self.config.decoders}
        ids: list[str] = []
        for name in map(str, names):
            try:
                ids += groups.get(name) or [canonical_id(name)]
            except InputError as error:
                raise InputError(f"{error} The groups are: {', '.join(groups)}.") from None
        return list(dict.fromkeys(ids))

    @property
    def sampling_decoders(self) -> list[str]:
        single = [decoder for decoder in self.decoders if not is_range(decoder)]
        return [d for d in single if shipped_engine(d) or not parse_declared(d).is_greedy]

    @property
    def comparisons(self) -> int:
        """How many rates may be judged. It never depends on selection or on sharding."""
        tasks, sampling = sum(map(self.is_sampled, self.config.tasks)), self.sampling_decoders
        # Greedy is exact only on a model that runs here, and not in an agent.
        single = [decoder for decoder in self.decoders if not is_range(decoder)]
        models = self.config.models if tasks else ()
        has_agent = any(getattr(spec, "agent", None) for spec in self.config.tasks.values())
        bounded = (single if has_agent or self._is_remote(m) else sampling for m in models)
        declared = tasks * sum(map(len, bounded))
        if not self.decoders and self.config.ship == "any":  # its tests take the standard ones
            declared = tasks * len(models) * len(STANDARD)
        return self.config.comparisons or max(declared, 1)

    def _is_remote(self, model: str) -> bool:
        is_local = backend_for(self.config.models[model]) is LocalBackend
        return not is_local and self.model(model).can_give(Ability.COMPLETIONS)

    def is_sampled(self, task: str) -> bool:
        return isinstance(self.config.tasks[task], PromptsSpec)

    def model(self, name: str) -> Model:
        if name not in self._models:
            options = self.config.models[name].model_dump(exclude_unset=True)
            self._models[name] = Model(
                store=self.store,
                name=name,
                root=self.root,
                is_declared=True,
                is_baseline=name == self.config.baseline,
                declared=self._declared_model,
                has_twin=any(map(self.config.models[name].is_twin_of, self.config.models.values())),
                **options,
            )
        return self._models[name]

    def _declared_model(self, name: str) -> Model | None:
        return self.model(name) if name in self.config.models else None

    def input_files(self) -> list[Path]:
        """The adapters, and the files that the tasks are read from."""
        specs = self.config.models.values()
        names = [s.adapter for s in specs if s.adapter and not backend_for(s).is_hashed(s)]
        for spec in self.config.tasks.values():
            if not isinstance(spec, EnvironmentSpec):
                names.append(spec.choices if isinstance(spec, ChoicesSpec) else spec.prompts)
                names += [spec.fewshot.file] if spec.fewshot else []
            if isinstance(spec, PromptsSpec):
                names += filter(None, [spec.tools, spec.response_format])
        return [self.root / name for name in names]

    def task(self, name: str) -> PolicyTask | PromptTask:
        if name not in self.config.tasks:
            raise InputError(f"No task {name!r}. There are: {', '.join(self.config.tasks)}.")
        if name not in self._tasks:
            self._tasks[name] = self._build(name, self.config.tasks[name])
        return self._tasks[name]

    def _build(
        self, name: str, spec: EnvironmentSpec | ChoicesSpec | PromptsSpec
    ) -> PolicyTask | PromptTask:
        if isinstance(spec, EnvironmentSpec):
            environment = find_environment(spec.environment, self.root)
            return PolicyTask(environment, name, spec.weights, spec.labels)
        if isinstance(spec, ChoicesSpec):
            columns = spec.question, spec.options, spec.answer, spec.answer_format
            reader = QuestionReader(*columns, spec.framing(self.root), spec.permute)
            return reader.task(self.root / spec.choices, name, spec.labels)
        params = read_params(self.root, spec.tools, spec.response_format)
        prompt_reader = PromptReader(
            spec.column, bool(spec.agent) or spec.chat, spec.framing(self.root), params
        )
        rows, notes = prompt_reader.read(self.root / spec.prompts)
        if any("\\n" in text for text in spec.stop):
            notes.append("`stop` has a backslash and an n. For a new line, use double quotes.")
        agent = None
        if spec.agent:
            function = find_function(spec.agent, self.root)
            agent = Agent(function, spec.max_turns, spec.timeout, spec.episodes_at_once)
        pool = ["raw", *(d for d in self.sampling_decoders if not is_server(d))]
        return PromptTask(
            name,
            rows,
            spec.draws_per_prompt,
            spec.max_new_tokens,
            spec.draw_with or (EACH if spec.max_draws or agent else pool),
            spec.seed,
            spec.stop,
            spec.unfinished,
            notes,
            spec.max_draws,
            agent,
        )

    def trace_job(self, model: str, task: str) -> TraceJob:
        if not isinstance(built := self.task(task), PolicyTask):
            raise InputError(f"{task} is a prompts task, which has samples and no trace.")
        if (model, task) not in self._traces:
            expected = self.expected_mappings[task]
            self._traces[model, task] = TraceJob(self.model(model), built, expected)
        return self._traces[model, task]

    def trace(self, model: str, task: str) -> Trace:
        job, floor = (
            self.trace_job(model, task),
            getattr(self.config.tasks[task], "min_label_mass", 0),
        )
        built = job.task
        return Trace.on_demand(built.process, built.mappings, built.labels, job.obtain, floor)

    def sample_job(self, model: str, task: str) -> SampleJob:
        if (model, task) not in self._jobs:
            if not isinstance(built := self.task(task), PromptTask):
                raise InputError(f"{task} is no prompts task, so it has a trace and no samples.")
            self._jobs[model, task] = sample_job(self.model(model), built, self.expected[task])
        return self._jobs[model, task]

    def prepare_baseline(self) -> None:
        """Get all that selected tests compare with, so that two models never load by turns."""
        paired, self.paired = self.paired, {}
        if (baseline := self.config.baseline) is None or self.store.planning:
            return
        for task, decoder, mapping in paired:
            # The test that needs this evidence meets the same error, and reports it.
            with suppress(AuditError):
                if not self.is_sampled(task):
                    self.trace(baseline, task).recording([mapping] if mapping else None)
                elif decoder is not None:
                    self.sample_job(baseline, task).prepare(decoder)

    def release(self, model: str) -> None:
        """Free a model, and its evidence unless others are still to be compared with it."""
        self.model(model).unload()
        if model != self.config.baseline:
            self._traces = {key: t for key, t in self._traces.items() if key[0] != model}
            self._jobs = {key: job for key, job in self._jobs.items() if key[0] != model}
        self.model(model).require_unchanged()
