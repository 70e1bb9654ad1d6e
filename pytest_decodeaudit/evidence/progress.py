"""Show how far a recording has got."""

from __future__ import annotations

import sys
from typing import NoReturn

from tqdm import tqdm

from ..common.escaping import printable
from ..store.folder import Store

_LOG_SECONDS = 30


def progress_bar(
    store: Store, subject: str, total: int, unit: str, doing: str = "Recording"
) -> tqdm[NoReturn]:
    """Live on a terminal. A log gets a line now and then, and nothing for short work."""
    stream = store.progress_stream or sys.stderr
    quiet = 0 if stream.isatty() else _LOG_SECONDS
    return tqdm(
        total=total,
        desc=printable(f"{doing} {subject}"),
        unit=f" {unit}",
        file=stream,
        leave=False,
        delay=quiet,
        mininterval=quiet,
        miniters=1,
    )
