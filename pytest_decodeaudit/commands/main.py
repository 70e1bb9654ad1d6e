"""Parse the command line. Exit 0 is yes, 1 is no, and 2 is "cannot say" or bad input."""

from __future__ import annotations

import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from ..common.escaping import printable
from ..errors import AuditError

# Each command's function, whose module is imported only if the command runs.
_COMMANDS = {
    "init": "init:run",
    "show": "show:run",
    "probe": "probe:run",
    "compare": "reproduction:compare",
    "rerun": "reproduction:rerun",
    "merge": "approval:merge",
    "verify": "approval:verify",
    "fetch": "storage:fetch",
    "prune": "storage:prune",
}


def _add_rules(parser: ArgumentParser) -> None:
    parser.add_argument("--atol", type=float, help="absolute tolerance")
    parser.add_argument("--rtol", type=float, help="tolerance relative to the accepted value")
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="GLOB", help="a field or file to leave out"
    )


def _parser() -> ArgumentParser:
    parser = ArgumentParser("decodeaudit", description="Tools around the audits that pytest runs.")
    parser.add_argument("--version", action="version", version=version("pytest-decodeaudit"))
    add = parser.add_subparsers(dest="command", required=True).add_parser

    init = add("init", help="write a gate for a model or a server")
    init.add_argument("model", metavar="MODEL", help="a hub name, a folder, a .gguf file or a URL")
    init.add_argument("--prompts", type=Path, metavar="FILE", help="prompts, or multiple choice")
    init.add_argument("--column", help="the file's column of prompts, unless prompt or question")
    init.add_argument("--answer", metavar="COLUMN", help="its column of right answers, or `none`")
    init.add_argument("--tools", type=Path, metavar="FILE", help="the tools of every prompt")
    init.add_argument("--response-format", type=Path, metavar="FILE", help="the replies' schema")
    init.add_argument("--revision", help="a hub commit; by default the current one is pinned")
    init.add_argument(
        "--model", dest="served", metavar="NAME", help="which of a server's models it is"
    )
    init.add_argument("--baseline", metavar="MODEL", help="what it must be no worse than")
    init.add_argument("--baseline-revision", metavar="REVISION", help="as --revision")
    init.add_argument("--baseline-model", dest="served_baseline", metavar="NAME", help="as --model")
    init.add_argument("--api-key-env", metavar="NAME", help="the variable with the candidate's key")
    init.add_argument(
        "--reference", metavar="MODEL", help="a server's weights, to check its sampler"
    )

    show = add("show", help="describe a stored file, a table of completions or a log")
    show.add_argument("file", type=Path, help="a file, or a folder of packs")
    show.add_argument("--prompt", metavar="KEY", help="list only this prompt's completions")

    prune = add("prune", help="run every audit offline, and list the evidence that none uses")
    prune.add_argument("--delete", action="store_true", help="delete what is listed")

    compare = add("compare", help="say whether a file or run folder reproduces another")
    compare.add_argument("actual", type=Path)
    compare.add_argument("accepted", type=Path)
    _add_rules(compare)
    compare.add_argument("--decimals", type=int, help="printed precision")
    for name, meaning in {
        "key": "a field that identifies a row",
        "probabilities": "a field, or a pattern of columns, whose largest entry is a choice",
        "context": "a field that must be equal for the runs to be comparable",
    }.items():
        compare.add_argument(
            f"--{name}", action="append", default=[], metavar="FIELD", help=meaning
        )
    compare.add_argument("--shorter", action="store_true", help="ACTUAL is a shorter run by design")

    rerun = add("rerun", help="put a trace's prompts to a live model, and compare")
    rerun.add_argument("trace", type=Path)
    rerun.add_argument("model", nargs="?", help="by default the trace's own model and commit")
    for name in ("revision", "dtype", "device", "attention"):
        rerun.add_argument(f"--{name}", help="as in a model's configuration")
    rerun.add_argument("--first", type=int, metavar="N", help="a smoke run of N decisions")
    _add_rules(rerun)

    merge = add("merge", help="join the JSON reports of all shards, and apply the gate")
    merge.add_argument("reports", type=Path, nargs="+")
    merge.add_argument(
        "--report",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="write .json, .md or .html",
    )

    verify = add("verify", help="exit 0 only if a JSON report approved exactly these weights")
    verify.add_argument("report", type=Path)
    verify.add_argument("model", help="a folder, a hub name, or a name in this folder's project")
    verify.add_argument("--revision", help="a hub commit; by default the current one")
    verify.add_argument("--lora", help="the adapter that ships with it")
    verify.add_argument("--lora-revision", help="that adapter's hub commit")

    probe = add("probe", help="find out which decoder a server runs")
    probe.add_argument("url", help="such as http://127.0.0.1:8000/v1")
    probe.add_argument("--model", required=True, help="the name that the server knows it by")
    probe.add_argument("--reference", required=True, help="the same model: a hub name, or a folder")
    probe.add_argument("--revision", help="the reference's hub commit")
    probe.add_argument("--decoder", help="the one to ask for; without it, no settings are sent")
    probe.add_argument("--engine", help="send every setting, under this engine's names")
    probe.add_argument("--text", action="store_true", help="use the text route, and not the chat")
    probe.add_argument("--api-key-env", metavar="NAME", help="the variable that holds the key")
    probe.add_argument("--concurrency", type=int, metavar="N", help="requests at once")
    probe.add_argument("--tolerance", type=float, help="the total variation that is allowed")
    probe.add_argument("--max-tokens", type=int, metavar="N", help="the most to check")

    fetch = add("fetch", help="download published data into $DECODEAUDIT_DATA")
    fetch.add_argument("dataset", choices=["samplerscope"])
    fetch.add_argument("--mirror", metavar="URL", help="another place that serves the same files")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status, text = resolve_name(f"{__package__}.{_COMMANDS[arguments.command]}")(arguments)
    except AuditError as error:
        print(printable(f"decodeaudit: {error}"), file=sys.stderr)
        return 2
    except Exception:
        # Python's own exit status, 1, would read as "differs".
        traceback.print_exc()
        return 2
    encoding = sys.stdout.encoding or "utf-8"
    with suppress(BrokenPipeError):  # as under `| head`
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return int(status)
