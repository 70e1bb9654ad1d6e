"""decodeaudit compare and rerun, which say whether a run reproduces another."""

from argparse import Namespace
from dataclasses import fields

from ..checks import file_comparison
from ..evidence.model import Model
from ..evidence.rerun import rerun_trace
from ..reproduce.comparison import Comparison
from ..reproduce.rules import Rules
from ..store.loading import load_trace


def compare(arguments: Namespace) -> tuple[int, str]:
    rules = {field.name: getattr(arguments, field.name) for field in fields(Rules)}
    return _conclude(file_comparison.compare(arguments.actual, arguments.accepted, **rules))


def rerun(arguments: Namespace) -> tuple[int, str]:
    trace = load_trace(arguments.trace)
    recorded = trace.provenance
    options = {
        "revision": arguments.revision or (None if arguments.model else recorded.get("revision")),
        "dtype": arguments.dtype or recorded.get("dtype"),
        "template_options": recorded.get("template_options"),
        "lora": None if arguments.model else recorded.get("lora"),
        "lora_revision": None if arguments.model else recorded.get("lora_revision"),
        "device": arguments.device,
        "attention": arguments.attention,
    }
    model = Model(arguments.model or recorded["source"], **{k: v for k, v in options.items() if v})
    answers = rerun_trace(model, trace, arguments.first)
    rules = {name: getattr(arguments, name) for name in ("atol", "rtol", "ignore")}
    return _conclude(file_comparison.compare(answers, trace, **rules))


def _conclude(comparison: Comparison) -> tuple[int, str]:
    return ["REPRODUCES", "DIFFERS", "NOT COMPARABLE"].index(comparison.verdict), str(comparison)
