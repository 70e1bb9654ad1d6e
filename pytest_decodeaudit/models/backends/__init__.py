"""A module for each kind of model. Any `Backend` that is defined in this folder is found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter, ValidationError

from ..backend import Backend
from ..spec import ModelSpec, explain
from .local import LocalBackend


def _backends() -> Iterator[type[Backend]]:
    for found in iter_modules(__path__, f"{__name__}."):
        for value in vars(import_module(found.name)).values():
            is_backend = isinstance(value, type) and issubclass(value, Backend)
            if is_backend and value.__module__ == found.name:
                yield value


def backend_for(spec: ModelSpec) -> type[Backend]:
    """transformers runs whatever no other backend serves."""
    others = (one for one in _backends() if one is not LocalBackend and one.serves(spec))
    return next(others, LocalBackend)


def _fits_its_backend(spec: ModelSpec) -> ModelSpec:
    backend = backend_for(spec)
    if stray := sorted(spec.model_fields_set - backend.keys):
        raise ValueError(f"{', '.join(stray)} does not apply to a model run by {backend.kind}")
    if not (spec.source or spec.adapter):
        raise ValueError("give `source`: a hub name, a folder, or an endpoint's model name")
    if not (backend.is_hashed(spec) or spec.revision):
        raise ValueError(
            f"give `revision`, and change it whenever the weights behind this {backend.kind} "
            "do. They cannot be seen from here, and old evidence would stand for them"
        )
    return spec


CheckedSpec = Annotated[ModelSpec, AfterValidator(_fits_its_backend)]
_CHECKED_SPEC = TypeAdapter[ModelSpec](CheckedSpec)


def parse_spec(options: Mapping[str, Any], place: str) -> ModelSpec:
    try:
        return _CHECKED_SPEC.validate_python(options)
    except ValidationError as error:
        raise explain(error, place) from None
