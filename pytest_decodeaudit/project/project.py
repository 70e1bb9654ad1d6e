"""Build the declared models and tasks on demand, and keep their evidence for a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from pydantic import ValidationError

from ..common.digests import digest
from ..decoders.decoder import STANDARD, Decoder
from ..decoders.shipped import canonical_id, is_range, shipped_engine
from ..errors import AuditError, InputError
from ..evidence.model import Model, explain
from ..evidence.samples import SampleJob
from ..evidence.traces import TraceJob
from ..inputs.prompts import PromptReader
from ..inputs.questions import QuestionReader
from ..inputs.user_modules import find_environment
from ..policy.task import PolicyTask
from ..policy.trace import Trace
from ..store.folder import Store
from ..transfer.samples import Samples
from ..transfer.task import PromptTask
from .config import ChoicesSpec, Config, EnvironmentSpec, PromptsSpec


class Project:
    def __init__(self, table: Mapping[str, Any], root: Path, store: Store) -> None:
        try:
            self.config = Config.model_validate(table)
        except ValidationError as error:
            raise explain(error, f"{root / 'pyproject.toml'}: tool.decodeaudit") from None
        self.root, self.store, self.digest = (
            root,
            store,
            digest(table),
        )
        # Task -> the decoders that selected tests will ask about. It saves passes, nothing more.
        self.expected: dict[str, dict[str, None]] = defaultdict(dict)
        self.paired_tasks: dict[str, None] = {}
        self.progress_stream: TextIO | None = None
        self._models: dict[str, Model] = {}
        self._tasks: dict[str, PolicyTask | PromptTask] = {}
        self._traces: dict[tuple[str, str], Trace] = {}
        self._samples: dict[tuple[str, str], Samples] = {}

    @property
    def decoders(self) -> list[str]:
        return list(dict.fromkeys(d for group in self.config.decoders.values() for d in group))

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
        return [d for d in single if shipped_engine(d) or not Decoder.parse(d).is_greedy]

    @property
    def comparisons(self) -> int:
        """How many rates may be judged. It never depends on selection or on sharding."""
        tasks = sum(map(self.is_sampled, self.config.tasks))
        declared = len(self.config.models) * tasks * len(self.sampling_decoders)
        return self.config.comparisons or max(declared, 1)

    def is_sampled(self, task: str) -> bool:
        return isinstance(self.config.tasks[task], PromptsSpec)

    def model(self, name: str) -> Model:
        if name not in self._models:
            options = self.config.models[name].model_dump(exclude_unset=True)
            self._models[name] = Model(store=self.store, name=name, root=self.root, **options)
            self._models[name].progress_stream = self.progress_stream
        return self._models[name]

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
            reader = QuestionReader(*columns, spec.framing(self.root))
            return reader.task(self.root / spec.choices, name, spec.labels)
        prompt_reader = PromptReader(spec.column, spec.chat, spec.framing(self.root))
        rows, _ = prompt_reader.read(self.root / spec.prompts)
        prompts = [row.prompt for row in rows]
        pool = spec.draw_with or ["raw", *self.sampling_decoders]
        return PromptTask(
            name, prompts, spec.draws_per_prompt, spec.max_new_tokens, pool, spec.seed
        )

    def trace_job(self, model: str, task: str) -> TraceJob:
        if not isinstance(built := self.task(task), PolicyTask):
            raise InputError(f"{task} is a prompts task, which has samples and no trace.")
        return TraceJob(self.model(model), built)

    def sample_job(self, model: str, task: str) -> SampleJob:
        if not isinstance(built := self.task(task), PromptTask):
            raise InputError(f"{task} is no prompts task, so it has a trace and no samples.")
        return SampleJob(self.model(model), built, self.expected[task])

    def trace(self, model: str, task: str) -> Trace:
        if (model, task) not in self._traces:
            self._traces[model, task] = self.trace_job(model, task).obtain()
        return self._traces[model, task]

    def samples(self, model: str, task: str) -> Samples:
        if (model, task) not in self._samples:
            self._samples[model, task] = self.sample_job(model, task).obtain()
        return self._samples[model, task]

    def prepare_baseline(self) -> None:
        """Get all that selected tests compare with, so that two models never load by turns."""
        tasks, self.paired_tasks = self.paired_tasks, {}
        for task in tasks if (baseline := self.config.baseline) and not self.store.planning else ():
            # The test that needs this evidence meets the same error, and reports it.
            with suppress(AuditError):
                if self.is_sampled(task):
                    self.sample_job(str(baseline), task).prepare()
                else:
                    self.trace(str(baseline), task)

    def release(self, model: str) -> None:
        """Free a model, and its evidence unless others are still to be compared with it."""
        self.model(model).unload()
        if model != self.config.baseline:
            self._traces = {key: t for key, t in self._traces.items() if key[0] != model}
            self._samples = {key: s for key, s in self._samples.items() if key[0] != model}
