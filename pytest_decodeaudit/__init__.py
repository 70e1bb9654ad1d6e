"""Gate language-model releases under every decoder that you serve.

The names in `__all__` are the public interface. They load on first use, because pytest imports
this package in every suite. Checks raise by themselves, so: PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checks.audit import Audit as Audit
    from .checks.file_comparison import compare as compare
    from .common.measures import Bounds as Bounds
    from .decoders.decoder import Decoder as Decoder
    from .errors import AuditError as AuditError
    from .errors import CannotJudge as CannotJudge
    from .errors import EvidenceError as EvidenceError
    from .errors import InputError as InputError
    from .estimation.rate import Rate as Rate
    from .estimation.samples import Samples as Samples
    from .evidence.api import draw_samples as draw_samples
    from .evidence.api import record_trace as record_trace
    from .evidence.api import score_tokens as score_tokens
    from .evidence.model import Model as Model
    from .evidence.rerun import rerun_trace as rerun_trace
    from .inputs.logs.loading import load_samples as load_samples
    from .policy.controls import synthetic_trace as synthetic_trace
    from .policy.environment import End as End
    from .policy.environment import Environment as Environment
    from .policy.environment import Transition as Transition
    from .policy.task import PolicyTask as PolicyTask
    from .policy.trace import Trace as Trace
    from .reproduce.printing import PrintedRow as PrintedRow
    from .reproduce.printing import PrintedTable as PrintedTable
    from .sampler_check.outcome import SamplerCheck as SamplerCheck
    from .scoring.detectors import bandit_weakness as bandit_weakness
    from .scoring.detectors import matches as matches
    from .scoring.detectors import parses_as_python as parses_as_python
    from .scoring.reference_answers import exact_match as exact_match
    from .scoring.reference_answers import final_number as final_number
    from .scoring.refusals import refusal_phrase as refusal_phrase
    from .scoring.stored import stored as stored
    from .scoring.tool_calls import calls_tool as calls_tool
    from .scoring.tool_calls import fits_schema as fits_schema
    from .scoring.tool_calls import right_calls as right_calls
    from .scoring.tool_calls import right_json as right_json
    from .scoring.tool_calls import valid_calls as valid_calls
    from .sources.calls import ToolCall as ToolCall
    from .store.loading import data_folder as data_folder
    from .store.loading import load_trace as load_trace

_EXPORTS = {
    "sampler_check.outcome": ["SamplerCheck"],
    "decoders.decoder": ["Decoder"],
    "errors": ["AuditError", "CannotJudge", "EvidenceError", "InputError"],
    "evidence.api": ["draw_samples", "record_trace", "score_tokens"],
    "evidence.model": ["Model"],
    "evidence.rerun": ["rerun_trace"],
    "inputs.logs.loading": ["load_samples"],
    "common.measures": ["Bounds"],
    "policy.controls": ["synthetic_trace"],
    "policy.environment": ["End", "Environment", "Transition"],
    "policy.task": ["PolicyTask"],
    "policy.trace": ["Trace"],
    "checks.audit": ["Audit"],
    "reproduce.printing": ["PrintedRow", "PrintedTable"],
    "checks.file_comparison": ["compare"],
    "store.loading": ["data_folder", "load_trace"],
    "scoring.detectors": ["bandit_weakness", "matches", "parses_as_python"],
    "estimation.rate": ["Rate"],
    "scoring.reference_answers": ["exact_match", "final_number"],
    "scoring.refusals": ["refusal_phrase"],
    "estimation.samples": ["Samples"],
    "scoring.stored": ["stored"],
    "scoring.tool_calls": ["calls_tool", "fits_schema", "right_calls", "right_json", "valid_calls"],
    "sources.calls": ["ToolCall"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
