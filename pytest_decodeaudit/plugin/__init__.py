"""The pytest plugin. Only this package imports pytest.

Every suite imports it, so nothing heavy loads until a project or an audit needs it.
"""

from .collection import pytest_generate_tests
from .fixtures import (
    _audit_recorder,
    audit,
    audit_baseline_samples,
    audit_baseline_trace,
    audit_decoder,
    audit_mapping,
    audit_model,
    audit_samples,
    audit_samples_of,
    audit_task,
    audit_trace,
)
from .options import pytest_addoption, pytest_configure
from .startup import pytest_cmdline_main, pytest_load_initial_conftests

__all__ = [
    "_audit_recorder",
    "audit",
    "audit_baseline_samples",
    "audit_baseline_trace",
    "audit_decoder",
    "audit_mapping",
    "audit_model",
    "audit_samples",
    "audit_samples_of",
    "audit_task",
    "audit_trace",
    "pytest_addoption",
    "pytest_cmdline_main",
    "pytest_configure",
    "pytest_generate_tests",
    "pytest_load_initial_conftests",
]
