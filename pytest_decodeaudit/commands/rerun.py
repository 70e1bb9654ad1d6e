"""decodeaudit rerun"""

from argparse import Namespace

from ..checks.file_comparison import compare
from ..evidence.model import Model
from ..evidence.rerun import rerun_trace
from ..store.loading import load_trace
from .compare import conclude


def run(arguments: Namespace) -> tuple[int, str]:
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
    return conclude(
        compare(answers, trace, atol=arguments.atol, rtol=arguments.rtol, ignore=arguments.ignore)
    )
