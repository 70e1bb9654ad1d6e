"""The built-in environments, written with the public interface."""

from collections.abc import Callable

from ...errors import InputError
from ..environment import Environment
from .bart import Bart
from .mouselab import Mouselab
from .queue import Queue
from .service import Service

_BUILT_IN: dict[str, Callable[[], Environment]] = {
    "service": Service,
    "queue": Queue,
    "bart": Bart,
    "mouselab": Mouselab,
}


def built_in(name: str) -> Environment:
    if name not in _BUILT_IN:
        raise InputError(
            f'Unknown environment {name!r}. Use {", ".join(_BUILT_IN)}, or "module:name".'
        )
    return _BUILT_IN[name]()
