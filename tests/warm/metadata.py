"""Every pytest run reads the metadata of all that is installed, several times. Once is enough."""

import importlib.metadata
from functools import cached_property

_discover, _known = importlib.metadata.distributions, {}


class _ReadOnce(importlib.metadata.PathDistribution):
    entry_points = cached_property(importlib.metadata.Distribution.entry_points.fget)
    files = cached_property(importlib.metadata.Distribution.files.fget)
    metadata = cached_property(importlib.metadata.Distribution.metadata.fget)


def distributions(**filters):
    for found in _discover(**filters):
        path = getattr(found, "_path", "")
        is_installed = "site-packages" in str(path)  # and not made by a test
        yield _known.setdefault(path, _ReadOnce(path)) if is_installed else found
