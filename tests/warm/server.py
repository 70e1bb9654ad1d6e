"""Imports what a run needs, and then forks one for each client."""

import atexit
import gc
import importlib.metadata
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

USUAL = ["pandas", "pyarrow.parquet", "scipy.optimize"]


def warm_up(modules):
    import pytest

    metadata = runpy.run_path(str(Path(__file__).with_name("metadata.py")))
    importlib.metadata.distributions = metadata["distributions"]
    # A whole run, since pytest warns of a plugin that it did not import itself.
    Path("pyproject.toml").write_text("[tool.pytest]\n[tool.decodeaudit]\n")
    Path("test_warm_up.py").write_text(
        "from pytest_decodeaudit import *\ndef test_it(audit):\n    audit.at_least(1, 0)\n"
    )
    options = ["-p", "no:cacheprovider", "--audit-gate", "--audit-report=report.json"]
    pytest.main([*options, "--import-mode=importlib"])
    del sys.modules["test_warm_up"]
    for name in [*USUAL, *modules]:
        importlib.import_module(name)
    gc.collect()
    gc.freeze()


def run(arguments, libraries):
    """Do as `python arguments` does."""
    first = [] if arguments[0] == "-P" else ["" if "-c" in arguments else str(Path.cwd())]
    sys.path[:] = [*first, *python_path(), *libraries]
    sys.path_importer_cache.clear()
    if arguments[-2:-1] == ["-c"] and arguments[0] == "-u":
        sys.argv = ["-c"]
        exec(arguments[-1], {"__name__": "__main__"})
    else:
        at = next(at for at, one in enumerate(arguments) if one.endswith("pytest"))
        sys.argv = arguments[at:]
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)


def python_path():
    listed = os.environ.get("PYTHONPATH")
    return [str(Path(one).absolute()) for one in listed.split(os.pathsep)] if listed else []


def serve(client, libraries):
    """Tell the client how its run ended. That takes a parent, since a run may crash."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 3)[1]
    arguments, folder, environment = marshal.load(client.makefile("rb"))
    if child := os.fork():
        client.send(bytes([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256]))
        return 0
    # A run ends with its client.
    threading.Thread(target=lambda: client.recv(1) or os._exit(1), daemon=True).start()
    for number, (name, stream) in enumerate(zip(("in", "out", "err"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        errors = getattr(sys, f"std{name}").errors
        opened = os.fdopen(number, "w" if number else "r", 1, errors=errors, closefd=False)
        setattr(sys, f"std{name}", opened)
        setattr(sys, f"__std{name}__", opened)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    try:
        run(arguments, libraries)
    except SystemExit as end:
        return int(end.code or 0)
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 0


def main(descriptor, program, *modules):
    listener, is_warm = socket.socket(fileno=int(descriptor)), False
    libraries = [one for one in sys.path if one not in python_path()]
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_warm:  # only now, since most tests start no process
            warm_up(modules)
            is_warm, sys.executable = True, program
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                try:
                    os._exit(serve(client, libraries))
                finally:
                    traceback.print_exc()
                    os._exit(1)


main(*sys.argv[1:])
