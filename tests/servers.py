"""A loopback HTTP server for tests."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    # A connection that finds the queue full is tried again only after a second.
    request_queue_size = 256


@contextmanager
def serving(respond):
    """`respond(request)` gives a status, a body and perhaps headers. A body may be an iterator.

    `request.json` is what was posted.
    """

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.json = json.loads(
                self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null"
            )
            status, body, *more = respond(self)
            headers = {"Retry-After-Ms": "1"}
            if not isinstance(body, Iterator):
                body = [body if isinstance(body, bytes) else json.dumps(body).encode()]
                headers["Content-Length"] = str(len(body[0]))
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in (headers | dict(*more)).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.writelines(body)

        do_GET = do_POST = answer

        def log_message(self, *arguments):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
