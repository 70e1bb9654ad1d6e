"""Choose the kind of job that suits a model."""

from __future__ import annotations

from collections.abc import Iterable

from ..decoders.decoder import Decoder
from ..models.remote import RemoteBackend
from ..sources.task import PromptTask
from .local_job import LocalJob
from .model import Model
from .remote.job import RemoteJob
from .sample_job import SampleJob


def sample_job(model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()) -> SampleJob:
    if isinstance(model.backend, RemoteBackend):
        return RemoteJob(model, model.backend, task, expected)
    return LocalJob(model, task, expected)
