"""Run llama.cpp's server on a loopback port, and make sure that it never outlives us."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO

from ..common.privacy import unless_private
from ..errors import EvidenceError, InputError

PROGRAM, _HOST = "llama-server", "127.0.0.1"
# We set these, or they would serve another model than the file that was hashed.
_NOT_FOR_USERS = {
    *("-m", "--model", "-mu", "--model-url", "-dr", "--docker-repo", "-hf", "-hfr", "--hf-repo"),
    *("-hff", "--hf-file", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf", "--models-dir"),
    *("--models-preset", "--host", "--port", "-a", "--alias", "--api-prefix", "--api-key"),
    *("--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--log-file"),
}
# Each acts as a flag would, and is in no key.
_SETTINGS_IN_THE_ENVIRONMENT = ("LLAMA_ARG_", "LLAMA_API_KEY", "LLAMA_CHAT_TEMPLATE_KWARGS")
# Its input closes when this process ends, even by a kill that runs none of our code.
# It kills the server's whole group, since the program on PATH may be a script that starts it.
_WATCHDOG = "import os, sys; sys.stdin.read(); getattr(os, 'killpg', os.kill)(int(sys.argv[1]), 9)"
_POLL_SECONDS, _STOP_SECONDS = 0.05, 5
_LAST_LINES, _LAST_BYTES = 8, 4000


def require_own_args(server_args: Sequence[str]) -> None:
    for argument in server_args:
        if (flag := argument.partition("=")[0].replace("_", "-")) in _NOT_FOR_USERS:
            raise InputError(
                f"`server_args` has {flag}, but the audit chooses the model, the address and the "
                "log itself. Leave it out."
            )
        if argument.startswith("-") and " " in argument:
            raise InputError(f"`server_args` has {argument!r:.80}. List each word by itself.")


class LlamaServer:
    """It is ready once it is built. `name` is what it calls the model in its replies."""

    def __init__(
        self, model: Path, name: str, server_args: Sequence[str], root: Path, timeout: float
    ) -> None:
        if (program := shutil.which(PROGRAM)) is None:
            raise EvidenceError(
                f"{model.name} needs {PROGRAM}, which is not on PATH. Install llama.cpp, as with "
                "`conda install -c conda-forge llama.cpp` or `brew install llama.cpp`."
            )
        with socket.create_server((_HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self._model, self.endpoint = model, f"http://{_HOST}:{self._port}/v1"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the server
        ours = ["-m", model.absolute(), "--alias", name, "--host", _HOST, "--port", self._port]
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS_IN_THE_ENVIRONMENT)
        }
        processes: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(self, _stop, processes, self._log)
        try:
            self._process = subprocess.Popen(
                [Path(program).absolute(), *server_args, *map(str, ours)],
                cwd=root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
            processes.append(self._process)
            watchdog = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self._process.pid)]
            quiet = subprocess.DEVNULL
            processes.insert(
                0,
                subprocess.Popen(
                    watchdog,
                    stdin=subprocess.PIPE,
                    stdout=quiet,
                    stderr=quiet,
                    start_new_session=True,
                ),
            )
            self._wait_until_ready(timeout)
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError):
                raise EvidenceError(f"Cannot run {program}: {error.strerror}.") from None
            raise

    def _wait_until_ready(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._is_healthy():
            self.require_alive()
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {timeout:g} s", "Raise `timeout`")
            time.sleep(_POLL_SECONDS)

    def _is_healthy(self) -> bool:
        connection = HTTPConnection(_HOST, self._port, timeout=1)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def require_alive(self, wait: float = 0) -> None:
        """A server that has just dropped a request may need `wait` seconds to end."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(wait)
            remedy = "Check the file, `server_args` and the free memory"
            raise self._error(f"ended with status {status}", remedy) from None

    def _error(self, what: str, remedy: str) -> EvidenceError:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
        words = unless_private("\n".join(lines)) or "(none)"
        return EvidenceError(
            f"{PROGRAM} {what}, on {self._model.name}. {remedy}. Its last words:\n{words}"
        )


def _stop(processes: Sequence[subprocess.Popen[bytes]], log: IO[bytes]) -> None:
    """The watchdog comes first, and kills the server as its input closes."""
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_STOP_SECONDS)
        process.kill()
    log.close()
