"""The server that a page gets its jobs from. A model is private, so it serves one page of this machine, and little."""

import contextlib
import queue
import secrets
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal, TypeAlias

from bisect_ort.tensors.store import Store

STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_HEARTBEAT_SECONDS = 0.2

# What the page sent, or that it has come, has been closed, or has gone without a word.
Event: TypeAlias = bytes | Literal["opened", "closed", "gone"]


class Server(ThreadingHTTPServer):
    """`offered` are the files of the current job. `jobs` go to the page, and `events` come from it."""

    request_queue_size = 64

    def __init__(self, release: Path | None, store: Store) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store, self.secret, self.ticket = store, secrets.token_hex(16), secrets.token_hex(16)
        self.fixed = {path.name: path for path in STATIC.iterdir()} | {"": STATIC / "index.html"}
        self.fixed |= {f"dist/{path.name}": path for path in (release.iterdir() if release else ()) if path.is_file()}
        self.offered: Mapping[str, Path] = {}
        self.jobs: queue.Queue[bytes | None] = queue.Queue()
        self.events: queue.Queue[Event] = queue.Queue()
        self.has_page = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/"

    @property
    def ticket_url(self) -> str:
        """It leads to `url` once. This is for a command line, which other users of the machine can read."""
        return f"http://127.0.0.1:{self.server_port}/{self.ticket}/"

    def close(self) -> None:
        self.jobs.put(None)
        self.events.put("gone")
        self.offered = {}
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser drops its connections whenever a worker or a tab ends."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        server, name = self.server, self._name_under(self.server.secret)
        if self._name_under(server.ticket) == "":
            server.ticket = secrets.token_hex(16)
            self._start(HTTPStatus.SEE_OTHER, {"Location": f"/{server.secret}/", "Content-Length": "0"})
        elif name == "jobs" and server.has_page.acquire(blocking=False):
            self._stream_jobs()
        elif name is not None and name in server.fixed:
            self._send_file(server.fixed[name], _TYPES.get(server.fixed[name].suffix), may_cache=True)
        elif name is not None and name in server.offered:
            self._send_file(server.offered[name], None, may_cache=False)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        name = self._name_under(self.server.secret)
        if name not in ("answer", "tensor", "closed"):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        body, status, text = self.rfile.read(int(self.headers.get("Content-Length", 0))), HTTPStatus.OK, ""
        if name == "tensor":
            try:
                text = self.server.store.put_bytes(body)
            except OSError as error:
                status, text = HTTPStatus.INSUFFICIENT_STORAGE, f"can't write to the scratch folder: {error.strerror}"
        else:
            self.server.events.put(body if name == "answer" else "closed")
        self._start(status, {"Content-Length": str(len(text.encode()))})
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _name_under(self, secret: str) -> str | None:
        """None for another path, and for a request that another site has made or has pointed its name here for."""
        host, port = self.headers.get("Host"), self.server.server_port
        is_ours = host in (f"127.0.0.1:{port}", f"localhost:{port}")
        is_from_our_page = self.headers.get("Origin") in (None, f"http://{host}")
        given, slash, name = self.path.removeprefix("/").partition("/")
        knows_secret = bool(slash) and secrets.compare_digest(given.encode(), secret.encode())
        return name if is_ours and is_from_our_page and knows_secret else None

    def _stream_jobs(self) -> None:
        """As server-sent events. The heartbeat is how a page that has gone shows."""
        self.close_connection = True
        with contextlib.suppress(OSError):
            self._start(HTTPStatus.OK, {"Content-Type": "text/event-stream", "Connection": "close"})
            self.server.events.put("opened")
            while (lines := self._next_lines()) is not None:
                self.wfile.write(lines)
        self.server.events.put("gone")

    def _next_lines(self) -> bytes | None:
        try:
            job = self.server.jobs.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            return b":\n\n"
        return job and b"data: " + job + b"\n\n"

    def _send_file(self, path: Path, kind: str | None, may_cache: bool) -> None:
        headers = {"Content-Type": kind or "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        self._start(HTTPStatus.OK, headers | ({"Cache-Control": "max-age=86400"} if may_cache else {}))
        with path.open("rb") as file:
            self.connection.sendfile(file)

    def _start(self, status: HTTPStatus, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        always = {"Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff"}
        for name, value in {**always, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
