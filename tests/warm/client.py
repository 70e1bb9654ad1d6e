"""Hands pytest or an xdist worker to the server, and any other command to Python."""

import marshal
import os
import socket
import sys

address, *arguments = sys.argv[1:]
is_pytest = "".join(arguments).removeprefix("-P").startswith("-mpytest")
is_worker = arguments[-1:] == ["import sys;exec(eval(sys.stdin.readline()))"]
if not (is_pytest or is_worker):
    os.execv(sys.executable, [sys.executable, *arguments])

with socket.socket(socket.AF_UNIX) as server:
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
    sys.exit(server.recv(1)[0])
