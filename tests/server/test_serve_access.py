import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from support.builders import load_astronaut, save_image
from support.servers import run_test_server
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from mien.server.config import ServerSettings, is_loopback

TOKEN = "a+secret/for=these;tests"


def get_websocket_rejection_status(client, **options):
    with pytest.raises(InvalidStatus) as exception_info:
        connect(f"ws{client.url[4:]}/api/live", proxy=None, **options)
    return exception_info.value.response.status_code


def test_default_host_is_loopback():
    assert is_loopback(ServerSettings().host)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1234", 200),
        ("LOCALHOST", 200),
        ("[::1]:1234", 200),
        ("site.example", 403),
        ("localhost.site.example", 403),
        ("127.0.0.1.site.example:80", 403),
        ("", 403),
    ],
)
def test_host_header_is_validated(client, host, status):
    assert client.get("/api/info", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("origin", ["http://site.example", "null", "http://127.0.0.1:1"])
def test_cross_origin_requests_get_403(client, origin):
    assert client.post("/api/jobs", content=b"x", headers={"Origin": origin}).status_code == 403
    assert get_websocket_rejection_status(client, origin=origin) == 403
    assert client.get("/api/info", headers={"Origin": client.url}).status_code == 200


def test_every_route_requires_the_token(analyzer):
    with run_test_server(analyzer, token=TOKEN) as client:
        for path in ("/", "/docs", "/openapi.json", "/static/page.js", "/api/info", "/?token=é"):
            assert client.get(path).status_code == 401
        assert get_websocket_rejection_status(client) == 401
        assert client.get("/", headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
        valid_headers = {"Authorization": f"Bearer {TOKEN}", "Host": "lab.example"}
        assert client.get("/api/info", headers=valid_headers).status_code == 200
        assert (
            client.get("/", headers={**valid_headers, "Origin": "http://site.example"}).status_code
            == 403
        )
        redirect = client.get(f"/?token={TOKEN}")
        assert redirect.status_code == 303
        assert "HttpOnly" in redirect.headers["set-cookie"]
        assert client.get("/api/info").status_code == 200


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", ""], "needs a token"),
        (["--token", "short"], "at least 16"),
        (["--max-queue", "0"], "above 0"),
        (["--max-upload-gb", "nan"], "above 0"),
    ],
)
def test_invalid_options_exit_2_before_listening(command, monkeypatch, args, message):
    monkeypatch.delenv("MIEN_TOKEN", raising=False)
    monkeypatch.setattr("mien.server.app.Server", lambda *_: pytest.fail("The server was created."))
    status, _, stderr = command("serve", "--port", 0, *args)
    assert status == 2
    assert message in stderr


def test_port_in_use_exits_2(command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status, _, stderr = command("serve", "--port", port)
    assert status == 2
    assert f"port {port}" in stderr
    assert "--port" in stderr


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 143)])
def test_serve_command_removes_its_directory_on_signal(tmp_path, signal_number, status):
    image_bytes = save_image(tmp_path / "photo.jpg", load_astronaut()).read_bytes()
    with subprocess.Popen(
        [sys.executable, "-m", "mien", "serve", "--port", "0"],
        env={**os.environ, "TMPDIR": str(tmp_path), "MIEN_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on SIG_IGN for SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            url = process.stdout.readline().split()[1].partition("/?")[0]
            headers = {"Authorization": f"Bearer {TOKEN}"}
            response = httpx.post(
                f"{url}/api/jobs", content=image_bytes, headers=headers, trust_env=False
            )
            assert response.status_code == 202
            assert list(tmp_path.glob("mien-serve-*"))
        finally:
            process.send_signal(signal_number)
        stdout, stderr = process.communicate()
    assert process.returncode == status
    assert "Traceback" not in stderr
    assert TOKEN not in stdout + stderr
    assert not list(tmp_path.glob("mien-serve-*"))
