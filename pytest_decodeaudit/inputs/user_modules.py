"""Find the environments and adapters that a user names."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from ..errors import InputError
from ..policy.builtin import built_in
from ..policy.environment import Environment


def import_user_module(name: str, root: Path) -> ModuleType:
    """Import a dotted name, or a .py file, with the project's folder on the path."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
    importlib.invalidate_caches()
    try:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"_audited_{Path(name).stem}", root / name)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except (ImportError, OSError) as error:
        raise InputError(f"Cannot import {name} from {root}: {error}. Check the name.") from error


def find_environment(name: str, root: Path) -> Environment:
    module, _, attribute = name.rpartition(":")
    if not module:
        return built_in(name)
    found = getattr(import_user_module(module, root), attribute, None)
    try:
        environment = found() if callable(found) else found
    except TypeError as error:
        raise InputError(f"Cannot create the environment {name}: {error}.") from error
    if not isinstance(environment, Environment):
        raise InputError(f"{name} must be an Environment: a subclass, an instance or a factory.")
    return environment
