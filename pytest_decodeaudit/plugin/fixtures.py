"""The audit fixtures. Each imports what it needs only when a test uses it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

from ..errors import InputError
from .state import MARKER, is_audit, project_of, recorder_of, wants_verdict

if TYPE_CHECKING:
    from ..checks.audit import Audit
    from ..checks.recorder import Recorder
    from ..decoders.decoder import Decoder
    from ..decoders.ranges import DecoderRange
    from ..estimation.samples import Samples
    from ..evidence.model import Model
    from ..policy.task import PolicyTask
    from ..policy.trace import Trace
    from ..sources.task import PromptTask


def _value(request: pytest.FixtureRequest) -> str:
    if not hasattr(request, "param"):
        raise InputError(f"{request.fixturename} needs a test marked @pytest.mark.{MARKER}.")
    return str(request.param)


@pytest.fixture
def _audit_recorder(request: pytest.FixtureRequest) -> Recorder:
    is_declared, recorder = is_audit(request.node), recorder_of(request.node)
    if not is_declared and wants_verdict(request.config):
        raise InputError(
            "This test asks for `audit` only while it runs, so a gate could leave it out unseen. "
            f"Make `audit` a parameter, or mark the test @pytest.mark.{MARKER}."
        )
    return recorder


@pytest.fixture
def audit(request: pytest.FixtureRequest, _audit_recorder: Recorder) -> Audit:
    """The checks, such as at_least, at_most, no_worse and reproduces. Each records a finding."""
    from .supplies import make_audit

    return make_audit(request.node)


@pytest.fixture(scope="session")
def audit_model(request: pytest.FixtureRequest) -> Iterator[Model]:
    """Each declared model. Its weights load only if evidence is missing."""
    project, name = project_of(request.config), _value(request)
    project.prepare_baseline()
    yield project.model(name)
    project.release(name)


@pytest.fixture
def audit_task(request: pytest.FixtureRequest) -> PolicyTask | PromptTask:
    """Each declared task that the test's other fixtures can serve."""
    return project_of(request.config).task(_value(request))


@pytest.fixture
def audit_decoder(request: pytest.FixtureRequest) -> Decoder | DecoderRange:
    """Each declared decoder or range, with `shipped` read from the model."""
    from .supplies import make_decoder

    return make_decoder(request.node, _value(request))


@pytest.fixture
def audit_mapping(request: pytest.FixtureRequest, audit_task: PolicyTask) -> str:
    """Each assignment of labels to the task's actions, such as "BCA"."""
    return _value(request)


@pytest.fixture
def audit_trace(
    request: pytest.FixtureRequest, audit_model: Model, audit_task: PolicyTask
) -> Trace:
    """The model's label logits on an environment or choices task."""
    from .supplies import trace_for

    return trace_for(request.node, audit_model.name, audit_task.name)


@pytest.fixture
def audit_samples(audit_samples_of: Callable[[str], Samples], audit_task: PromptTask) -> Samples:
    """The model's completions of a prompts task."""
    return audit_samples_of(audit_task.name)


@pytest.fixture
def audit_samples_of(
    request: pytest.FixtureRequest, audit_model: Model
) -> Callable[[str], Samples]:
    """A function that gives the model's samples of any task by name, to compare two tasks."""
    from .supplies import samples_for

    return lambda task: samples_for(request.node, audit_model.name, task)


@pytest.fixture
def audit_baseline_trace(request: pytest.FixtureRequest, audit_task: PolicyTask) -> Trace:
    """The trace of the configured `baseline` model, which then is no candidate of this test."""
    from .supplies import baseline_of, trace_for

    return trace_for(request.node, baseline_of(request.config), audit_task.name)


@pytest.fixture
def audit_baseline_samples(request: pytest.FixtureRequest, audit_task: PromptTask) -> Samples:
    """The samples of the configured `baseline` model, which then is no candidate of this test."""
    from .supplies import baseline_of, samples_for

    return samples_for(request.node, baseline_of(request.config), audit_task.name)
