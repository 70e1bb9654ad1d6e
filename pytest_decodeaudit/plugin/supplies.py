"""Build what the fixtures hand out, for a real run or for a plan."""

from __future__ import annotations

from pathlib import Path
from typing import cast

import pytest

from ..checks.audit import Audit, conclude
from ..checks.findings import PlannedDraws
from ..checks.planning import PlannedAudit
from ..checks.rate_checks import Alphas
from ..checks.recorder import label_mass_finding
from ..checks.reproduction import References
from ..decoders.decoder import Decoder
from ..decoders.ranges import DecoderRange
from ..decoders.shipped import is_range, parse_declared
from ..errors import InputError
from ..estimation.samples import Samples
from ..policy.trace import Trace
from ..project.config import ChoicesSpec
from ..project.plan import Cost, PlannedSource, plan_trace
from ..store.folder import slug
from .state import REFERENCES, SKIP_BODY, axes_of, folder, project_of, recorder_of

_TRACE_PLANS = pytest.StashKey[set[tuple[str, str, bool]]]()
_SAMPLE_PLANS = pytest.StashKey[dict[tuple[str, str], PlannedSource]]()


def make_audit(item: pytest.Function) -> Audit:
    config, project = item.config, project_of(item.config)
    module, _, rest = item.nodeid.partition("::")
    function, _, case = rest.partition("[")
    axes = axes_of(item)
    name = "-".join(
        [function.replace("::", "."), *(axes[a] for a in ("model", "task") if a in axes)]
    )
    module_folder = Path(*map(slug, Path(module.removesuffix(".py")).parts))
    path = folder(config, "audit_references") / module_folder / f"{slug(name, 200)}.json"
    entry = item.name if case else function
    references = item.stash[REFERENCES] = References(
        project.store.root, path, entry, config.option.audit_accept
    )
    alphas = Alphas.corrected(project.comparisons, project.config.ship == "any")
    kind = PlannedAudit if config.option.audit_plan else Audit
    return kind(recorder_of(item), references, alphas)


def make_decoder(item: pytest.Item, name: str) -> Decoder | DecoderRange:
    if is_range(name):
        return DecoderRange.parse(name)
    model = axes_of(item).get("model")
    decoder = project_of(item.config).model(model).resolve(name) if model else parse_declared(name)
    recorder_of(item).use_decoder(name, decoder)
    return decoder


def baseline_of(config: pytest.Config) -> str:
    if (baseline := project_of(config).config.baseline) is None:
        raise InputError("No baseline is declared. Set `baseline` under [tool.decodeaudit].")
    return baseline


def trace_for(item: pytest.Item, model: str, task: str) -> Trace:
    __tracebackhide__ = True
    project, recorder = project_of(item.config), recorder_of(item)
    trace, mapping = project.trace(model, task), axes_of(item).get("mapping")
    mappings = [mapping] if mapping else trace.mappings
    if item.config.option.audit_plan:
        plans = item.config.stash.setdefault(_TRACE_PLANS, set())
        if (planned := (model, task, mapping is None)) not in plans:
            plans.add(planned)
            line = plan_trace(project.trace_job(model, task), mappings)
            recorder.observations.plan.append(f"{model}, {task}: {line}")
        # Exact results have no sample size to plan, so the test's body is not run.
        item.stash[SKIP_BODY] = True
        return cast(Trace, None)
    recorder.use_trace(model, task, trace)
    # A file of questions is too large to record under mappings that the test may never ask for.
    is_recorded_now = mapping or not isinstance(project.config.tasks[task], ChoicesSpec)
    if is_recorded_now and (finding := label_mass_finding(model, trace, mappings)):
        conclude(recorder, finding)
    return trace


def samples_for(item: pytest.Item, model: str, task: str) -> Samples:
    job, recorder = project_of(item.config).sample_job(model, task), recorder_of(item)
    if not item.config.option.audit_plan:
        recorder.use_samples(job.origin)
        return Samples(job)
    plans = item.config.stash.setdefault(_SAMPLE_PLANS, {})
    source = plans.setdefault((model, task), PlannedSource(job))

    def spend(cost: Cost) -> None:
        planned = PlannedDraws(model=model, task=task, **cost._asdict())
        recorder.observations.planned_draws.append(planned)

    source.begin(lambda line: recorder.observations.plan.append(f"{model}, {task}: {line}"), spend)
    return Samples(source)
