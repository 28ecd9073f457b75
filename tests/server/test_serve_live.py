import json
import threading
from types import SimpleNamespace

import pytest
from support.builders import create_blank_image, load_astronaut, save_image
from support.servers import BlockingAnalyzer, run_test_server, wait_for_job, wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect


def open_stream(client, query=""):
    return connect(f"ws{client.url[4:]}/api/live{query}", proxy=None)


def test_stream_returns_session_rows_and_stores_table_and_run_record(analyzer, tmp_path):
    face_bytes = save_image(tmp_path / "face.png", load_astronaut()).read_bytes()
    blank_bytes = save_image(tmp_path / "blank.png", create_blank_image()).read_bytes()
    with run_test_server(analyzer) as client:
        with open_stream(client) as socket:
            job_id, responses = json.loads(socket.recv())["job"], []
            for image in (face_bytes, b"no image", "some text", face_bytes, blank_bytes):
                socket.send(image)
                responses.append(json.loads(socket.recv()))
        assert [response["received"] for response in responses] == [0, 1, 2, 3, 4]
        assert {response["dropped"] for response in responses} == {0}
        assert ["error" in response for response in responses] == [False, True, True, False, False]
        rows = [row for response in responses for row in response.get("rows", [])]
        assert [row["status"] for row in rows] == ["ok", "ok", "no_face"]
        assert [row["frame"] for row in rows] == [0, 1, 2]
        session = analyzer.session()
        for row in rows[:2]:
            (expected,) = session.push(face_bytes, row["time_s"]).faces
            assert row["confidence"] == pytest.approx(expected.confidence, abs=1e-6)
        assert wait_for_job(client, job_id)["frames"] == 3
        assert client.get(f"/api/jobs/{job_id}/table").json() == rows
        record = client.get(f"/api/jobs/{job_id}/run").json()
        assert record["model"]["name"] == analyzer.model.spec.name
        assert record["progress"]["frames"] == 3
        assert record["progress"]["faces"] == 2


def test_fps_limits_the_reported_frames(analyzer, tmp_path):
    blank_bytes = save_image(tmp_path / "blank.png", create_blank_image(32, 32)).read_bytes()
    with run_test_server(analyzer) as client:
        with open_stream(client, "?fps=0.001") as socket:
            job_id, row_counts = json.loads(socket.recv())["job"], []
            for _ in range(3):
                socket.send(blank_bytes)
                row_counts.append(len(json.loads(socket.recv())["rows"]))
        assert row_counts == [1, 0, 0]
        assert wait_for_job(client, job_id)["frames"] == 1
        assert client.get(f"/api/jobs/{job_id}/run").json()["settings"]["fps"] == 0.001
        with pytest.raises(InvalidStatus, match="422"):
            open_stream(client, "?fps=0")


def test_slow_analysis_drops_all_but_the_latest_frame(analyzer, tmp_path):
    blank_bytes = save_image(tmp_path / "blank.png", create_blank_image(32, 32)).read_bytes()
    blocking_analyzer, session, resume_event = (
        BlockingAnalyzer(analyzer),
        analyzer.session(),
        threading.Event(),
    )

    def push_frame(image, time_s):
        blocking_analyzer.blocked_event.set()
        resume_event.wait(120)
        return session.push(image, time_s)

    blocking_analyzer.session = lambda **_: SimpleNamespace(push=push_frame)
    with run_test_server(blocking_analyzer) as client, open_stream(client) as socket:
        socket.recv()
        socket.send(blank_bytes)
        wait_until(blocking_analyzer.blocked_event.is_set)
        for _ in range(30):
            socket.send(blank_bytes)
        # Messages are read in order, so a pong shows that the server has all before it.
        for _ in range(2):
            assert socket.ping().wait(120)
        resume_event.set()
        responses = [json.loads(socket.recv()) for _ in range(2)]
    assert [response["received"] for response in responses] == [0, 30]
    assert [response["dropped"] for response in responses] == [0, 29]


def test_streams_count_against_max_queue(analyzer):
    with run_test_server(analyzer, max_queue=1) as client:
        with open_stream(client) as first_socket:
            first_socket.recv()
            with (
                open_stream(client) as second_socket,
                pytest.raises(ConnectionClosed, match="queue is full"),
            ):
                second_socket.recv()
        wait_until(lambda: client.get("/api/info").json()["queued"] == 0)
