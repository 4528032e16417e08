"""What the server gives, and to whom."""

import contextlib
import http.client
import sys
from urllib.parse import urlsplit

import pytest

from bisect_ort.targets.web.server import Server


@pytest.fixture
def server(store, tmp_path):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / "ort.min.js").write_text("runtime")
    (tmp_path / "beside.txt").write_text("private")
    with contextlib.closing(Server(tmp_path / "dist", store)) as server:
        server.offered = {"file/0": store.folder / store.put_bytes(b"model")}
        yield server


def ask(server, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(*server.server_address, timeout=10)) as connection:
        # Windows resets a connection that is refused while its body is unread.
        body = b"{}" if method == "POST" and sys.platform != "win32" else None
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.getheader("Location") or response.read(5)


def test_it_serves_the_release_and_the_files_of_the_job_on_loopback(server):
    assert server.server_address[0] == "127.0.0.1"
    assert ask(server, f"/{server.secret}/file/0") == (200, b"model")
    assert ask(server, f"/{server.secret}/dist/ort.min.js") == (200, b"runti")


def test_it_serves_nothing_else(server, store):
    other = store.put_bytes(b"of another job")
    for name in (f"file/{other}", "dist/../beside.txt", "dist/%2e%2e/beside.txt", "../server.py", "dist/", "file/"):
        assert ask(server, f"/{server.secret}/{name}")[0] == 404
    for path in ("/", "/file/0", f"/{'0' * 32}/file/0", f"/{server.secret[:-1]}/file/0", f"/{server.ticket}/file/0"):
        assert ask(server, path)[0] == 404


@pytest.mark.parametrize("header", [{"Host": "site.example"}, {"Origin": "http://site.example"}, {"Origin": "null"}])
def test_another_site_can_neither_read_nor_answer(server, header):
    assert ask(server, f"/{server.secret}/file/0", **header)[0] == 404
    assert ask(server, f"/{server.secret}/answer", "POST", **header)[0] == 404
    assert server.events.empty()


def test_the_address_on_a_command_line_works_once(server):
    path = urlsplit(server.ticket_url).path
    assert ask(server, path) == (303, f"/{server.secret}/")
    assert ask(server, path)[0] == 404


def test_only_one_page_gets_the_jobs(server):
    assert [ask(server, f"/{server.secret}/jobs")[0] for _ in range(2)] == [200, 404]
