"""A stand-in for `sys.executable` that forks pytest from a process which has done its imports.

A run still has a process, folder, environment and streams of its own, but starts seconds sooner.
"""

import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE, COLD_PYTHON = Path(__file__).parent, sys.executable


@contextmanager
def stand_in(*modules):
    """Gives the program's path. `modules` are imported besides the usual ones."""
    if sys.platform != "linux":  # elsewhere, forking after these imports is not safe
        yield COLD_PYTHON
        return
    # Not under tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        program, address = Path(folder, "python"), f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        client = shlex.join([COLD_PYTHON, "-IS", str(HERE / "client.py"), address])
        program.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        program.chmod(0o700)
        descriptor = listener.fileno()
        command = [COLD_PYTHON, "-P", HERE / "server.py", str(descriptor), program, *modules]
        # The server ends when its input closes.
        with subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[descriptor],
        ) as server:
            listener.close()  # so that a client fails, and does not hang, if the server has died
            try:
                yield str(program)
            finally:
                server.terminate()
