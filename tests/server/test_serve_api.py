import errno
import io
import json
import shutil
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import av
import pyarrow.parquet
import pytest
from PIL import Image
from support.builders import create_blank_image, load_astronaut, load_hopper, save_image, write_clip
from support.constant_models import ALL_OUTPUTS, BASIC_OUTPUTS, write_constant_model
from support.servers import BlockingAnalyzer, run_test_server, wait_for_job, wait_until

import mien


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uploads")
    image_path = save_image(directory / "photo.jpg", load_astronaut())
    save_image(directory / "other.png", load_hopper())
    save_image(directory / "blank.png", create_blank_image())
    write_clip(directory / "clip.mp4", [load_astronaut()] * 6 + [create_blank_image()] * 2)
    clip_bytes = write_clip(
        directory / "truncated.mkv", [create_blank_image()] * 20, codec="ffv1"
    ).read_bytes()
    (directory / "truncated.mkv").write_bytes(clip_bytes[: len(clip_bytes) // 2])
    (directory / "truncated.jpg").write_bytes(image_path.read_bytes()[:2000])
    (directory / "empty.mp4").write_bytes(b"")
    (directory / "notes.mp4").write_text("#EXTM3U\n#EXTINF:1,\nclip.mp4\n")
    return directory


def post_file(client, route, path, **params):
    return client.post(f"/api/{route}", content=path.read_bytes(), params={"name": path, **params})


@contextmanager
def open_partial_request(client, route, content_length, body):
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        request_line = f"POST /api/{route} HTTP/1.1"
        header = f"{request_line}\r\nHost: localhost\r\nContent-Length: {content_length}\r\n\r\n"
        connection.sendall(header.encode() + body)
        yield connection


def get_queued_count(client):
    return client.get("/api/info").json()["queued"]


@pytest.mark.parametrize(
    ("name", "output_format", "args", "params"),
    [
        ("photo.jpg", "csv", [], {}),
        ("photo.jpg", "jsonl", ["--cropped"], {"cropped": True}),
        ("clip.mp4", "csv", ["--fps", 10, "--smooth", 0.1], {"fps": 10, "smooth_s": 0.1}),
        (
            "clip.mp4",
            "csv",
            ["--start", 0.08, "--end", 0.2, "--region", 20, 20, 200, 200, "--max-faces", 1],
            {"start_s": 0.08, "end_s": 0.2, "region": "20,20,200,200", "max_faces": 1},
        ),
        ("truncated.mkv", "csv", [], {}),
    ],
)
def test_tables_equal_cli_output(
    client, command, files, tmp_path, name, output_format, args, params
):
    command("analyze", files / name, "-o", f"out.{output_format}", *args)
    expected = (tmp_path / f"out.{output_format}").read_bytes()
    assert (
        post_file(client, "analyze", files / name, format=output_format, **params).content
        == expected
    )
    job_id = post_file(client, "jobs", files / name, **params).json()["id"]
    status = wait_for_job(client, job_id)
    assert status["state"] == "done"
    assert status["progress"] == 1
    if name == "truncated.mkv":
        assert status["error"]
    else:
        assert status["error"] is None
    assert status["size"] == (None if name == "photo.jpg" else [256, 256])
    assert (
        client.get(f"/api/jobs/{job_id}/table", params={"format": output_format}).content
        == expected
    )
    record = json.loads((tmp_path / f"out.{output_format}.run.json").read_text())
    assert client.get(f"/api/jobs/{job_id}/run").json() == record


def test_json_and_parquet_hold_the_same_rows(client, files):
    rows = post_file(client, "analyze", files / "clip.mp4").json()
    assert [row["status"] for row in rows] == ["ok"] * 6 + ["no_face"] * 2
    parquet = post_file(client, "analyze", files / "clip.mp4", format="parquet").content
    assert pyarrow.parquet.read_table(io.BytesIO(parquet)).to_pylist() == rows


def test_concurrent_clients_get_their_own_results(analyzer, command, files, tmp_path):
    command("analyze", files, "-o", "all.jsonl")
    rows = list(map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines()))
    paths = sorted(files.iterdir())

    def run_client(client_index):
        for request_index in range(4):
            path = paths[(client_index + 3 * request_index) % len(paths)]
            expected = [row for row in rows if row["source"] == str(path)]
            if request_index % 2:
                response = post_file(client, "analyze", path)
            else:
                job_id = post_file(client, "jobs", path).json()["id"]
                wait_for_job(client, job_id)
                response = client.get(f"/api/jobs/{job_id}/table")
                client.delete(f"/api/jobs/{job_id}")
            if expected[0]["status"] == "unreadable":
                assert response.status_code == 422
                assert response.json()["detail"] == f"{path}: {expected[0]['error']}"
            else:
                assert response.json() == expected

    with run_test_server(analyzer) as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(run_client, range(8)))
        wait_until(lambda: not list(client.directory.glob("[!.]*")))
        assert get_queued_count(client) == 0


def test_upload_is_streamed_to_disk(client):
    client.post("/api/analyze", content=b"no image, so that the readers are imported")
    tracemalloc.start()
    try:
        response = client.post("/api/analyze", content=(bytes(2**16) for _ in range(1600)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.status_code == 422
    assert peak_bytes < 20 * 2**20


def test_running_job_reports_progress_and_can_be_deleted(analyzer, files):
    blocking_analyzer = BlockingAnalyzer(analyzer)
    with run_test_server(blocking_analyzer) as client:
        job_id = post_file(client, "jobs", files / "clip.mp4").json()["id"]
        wait_until(blocking_analyzer.blocked_event.is_set)
        status = client.get(f"/api/jobs/{job_id}").json()
        assert status["state"] == "running"
        assert 0.2 < status["progress"] < 1
        assert client.get(f"/api/jobs/{job_id}/table").status_code == 409
        assert client.delete(f"/api/jobs/{job_id}").status_code == 204
        wait_until(blocking_analyzer.exited_event.is_set)
        wait_until(lambda: not list(client.directory.glob("[!.]*")))
        assert client.get(f"/api/jobs/{job_id}").status_code == 404


def test_disconnect_cancels_analysis_and_upload(analyzer, files):
    blocking_analyzer, body = BlockingAnalyzer(analyzer), (files / "clip.mp4").read_bytes()
    with run_test_server(blocking_analyzer) as client:
        with open_partial_request(client, "analyze", len(body), body):
            wait_until(blocking_analyzer.blocked_event.is_set)
        wait_until(blocking_analyzer.exited_event.is_set)
        with open_partial_request(client, "jobs", len(body), body[:100]):
            wait_until(lambda: get_queued_count(client) == 1)
        wait_until(
            lambda: get_queued_count(client) == 0 and not list(client.directory.glob("[!.]*"))
        )


def test_stalled_upload_gets_408(client, monkeypatch):
    monkeypatch.setattr("mien.server.uploads.UPLOAD_IDLE_TIMEOUT_S", 0.05)
    with open_partial_request(client, "jobs", 1000, b"partial") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert get_queued_count(client) == 0


def test_stalled_upload_gets_503_at_shutdown(analyzer):
    with ExitStack() as stack:
        with run_test_server(analyzer) as client:
            connection = stack.enter_context(open_partial_request(client, "jobs", 1000, b"partial"))
            wait_until(lambda: get_queued_count(client) == 1)
        assert connection.recv(100).startswith(b"HTTP/1.1 503")


def test_full_queue_gives_429_and_background_jobs_do_not_block_requests(analyzer, files):
    with run_test_server(BlockingAnalyzer(analyzer), max_queue=6) as client:
        job_ids = [post_file(client, "jobs", files / "clip.mp4").json()["id"] for _ in range(6)]
        response = post_file(client, "analyze", files / "photo.jpg")
        assert response.status_code == 429
        assert "Retry-After" in response.headers
        assert client.get(f"/api/jobs/{job_ids[-1]}").json()["state"] == "queued"
        client.delete(f"/api/jobs/{job_ids[-1]}")
        assert post_file(client, "analyze", files / "photo.jpg").json()[0]["status"] == "ok"
    assert not client.directory.exists()


def test_upload_limit_applies_with_and_without_content_length(analyzer, files):
    body = (files / "photo.jpg").read_bytes()
    with run_test_server(analyzer, max_upload_gb=len(body) / 1e9) as client:
        assert client.post("/api/analyze", content=body).status_code == 200
        with open_partial_request(client, "jobs", 10**12, b"") as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        response = client.post("/api/jobs", content=iter([body, b"more"]))
        assert response.status_code == 413
        assert "`max_upload_gb`" in response.text
        wait_until(lambda: not list(client.directory.glob("[!.]*")))


def test_uploads_are_deleted_and_old_jobs_expire(analyzer, files, monkeypatch):
    monkeypatch.setattr("mien.server.job_queue.MAX_RETAINED_JOBS", 1)
    with run_test_server(analyzer) as client:
        job_ids = []
        for name in ("blank.png", "truncated.jpg", "blank.png"):
            job_ids.append(post_file(client, "jobs", files / name).json()["id"])
            wait_for_job(client, job_ids[-1])
        assert {path.name for path in client.directory.glob("*/*")} == {"table.jsonl"}
        assert [client.get(f"/api/jobs/{job_id}").status_code for job_id in job_ids] == [
            404,
            200,
            200,
        ]


def test_name_is_never_opened_as_a_path(client, files, tmp_path):
    image_path = files / "photo.jpg"
    assert client.post("/api/analyze", params={"name": image_path}).status_code == 422
    assert client.post("/api/analyze", content=str(image_path)).status_code == 422
    for name in (str(tmp_path / "made.jpg"), '../<b>é,"x"</b>.jpg'):
        response = client.post(
            "/api/analyze", content=image_path.read_bytes(), params={"name": name}
        )
        assert response.json()[0]["source"] == name
    assert not list(tmp_path.iterdir())
    assert client.get("/static/%2e%2e/server.py").status_code == 404


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fps": "nan"}, "greater than 0"),
        ({"fps": "x"}, "fps: "),
        ({"format": "../x"}, "format: "),
        ({"region": "1,2"}, "`region`"),
    ],
)
def test_invalid_parameter_gives_422(client, files, params, message):
    response = post_file(client, "analyze", files / "blank.png", **params)
    assert response.status_code == 422
    assert message in response.json()["detail"]
    wait_until(lambda: get_queued_count(client) == 0)


def test_multipart_form_gives_415(client, files):
    response = client.post("/api/analyze", files={"file": (files / "photo.jpg").read_bytes()})
    assert response.status_code == 415
    assert "as the body" in response.text


def test_internal_error_fails_the_job(analyzer, files):
    failing_analyzer = BlockingAnalyzer(analyzer)
    failing_analyzer.analyze_sources = lambda *_, **__: 1 / 0
    with run_test_server(failing_analyzer) as client:
        assert post_file(client, "analyze", files / "blank.png").status_code == 500
        status = wait_for_job(client, post_file(client, "jobs", files / "blank.png").json()["id"])
        assert status["state"] == "failed"
        assert "ZeroDivisionError" in status["error"]


def test_image_preview_applies_exif_orientation(client, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    response = post_file(
        client,
        "preview",
        save_image(tmp_path / "rotated.png", create_blank_image(40, 60), exif=exif),
    )
    with Image.open(io.BytesIO(response.content)) as image:
        assert image.format == "JPEG"
        assert image.size == (40, 60)


def test_video_preview_has_the_timestamps_of_the_table(client, tmp_path):
    frames = [create_blank_image(45, 1200)] * 3
    path = write_clip(tmp_path / "a.mkv", frames, times_ms=[0, 100, 700], codec="ffv1")
    response = post_file(client, "preview", path, video=True)
    with av.open(io.BytesIO(response.content)) as container:
        decoded_frames = list(container.decode(video=0))
    assert [frame.time for frame in decoded_frames] == pytest.approx([0, 0.1, 0.7])
    assert decoded_frames[0].width == 960


def test_batch_equals_cli_output_for_a_directory(client, command, files, tmp_path):
    directory = shutil.copytree(files, tmp_path / "study")
    (directory / "readme.txt").write_text("Consent forms are elsewhere.")
    command("analyze", directory, "-o", "all.csv", "--fps", 10)
    job_id = client.post("/api/batches", params={"fps": 10}).json()["id"]
    for path in sorted(directory.iterdir()):
        post_file(client, f"batches/{job_id}/files", path, skip_non_media=True).raise_for_status()
        assert wait_for_job(client, job_id)["state"] == "done"
    table = client.get(f"/api/jobs/{job_id}/table", params={"format": "csv"})
    assert table.content == (tmp_path / "all.csv").read_bytes()
    record = json.loads((tmp_path / "all.csv.run.json").read_text())
    assert client.get(f"/api/jobs/{job_id}/run").json() == record
    source = str(directory / "other.png")
    rows = client.get(f"/api/jobs/{job_id}/table", params={"source": source}).json()
    assert [row["source"] for row in rows] == [source]
    assert client.get(f"/api/jobs/{job_id}/table", params={"source": "x"}).status_code == 404
    assert post_file(client, f"batches/{job_id}/files", directory / "other.png").status_code == 409


def test_failed_file_leaves_the_other_rows_of_a_batch_intact(analyzer, files):
    def analyze_sources(sources, *args):
        yield from analyzer.analyze_sources(sources, *args)
        if sources[0].name.endswith("clip.mp4"):
            raise OSError(errno.ENOSPC, "No space left on device")

    failing_analyzer = BlockingAnalyzer(analyzer)
    failing_analyzer.analyze_sources = analyze_sources
    with run_test_server(failing_analyzer) as client:
        job_id, states = client.post("/api/batches").json()["id"], []
        for name in ("photo.jpg", "clip.mp4", "blank.png"):
            post_file(client, f"batches/{job_id}/files", files / name).raise_for_status()
            states.append(wait_for_job(client, job_id)["state"])
        assert states == ["done", "failed", "done"]
        rows = client.get(f"/api/jobs/{job_id}/table").json()
        assert [row["status"] for row in rows] == ["ok", "no_face"]
        assert client.get(f"/api/jobs/{job_id}/run").json()["progress"]["frames"] == 2


@pytest.mark.parametrize("outputs", [BASIC_OUTPUTS, ALL_OUTPUTS], ids=["basic", "all"])
def test_openapi_schema_describes_every_column_and_the_error(files, tmp_path, outputs):
    analyzer = mien.Analyzer(write_constant_model(tmp_path / "model.onnx", outputs))
    with run_test_server(analyzer) as client:
        document = client.get("/openapi.json").json()
        (row,) = post_file(client, "analyze", files / "photo.jpg").json()
        landmark_response = post_file(
            client, "analyze", files / "photo.jpg", landmarks=True, baseline_s=1
        )
    schemas = document["components"]["schemas"]
    properties = schemas["TableRow"]["properties"]
    assert list(schemas["TableRow"]["examples"][0]) == list(row)
    assert [name for name, field in properties.items() if not field["description"]] == []
    assert "degrees" in properties["yaw_deg"]["description"]
    if outputs is ALL_OUTPUTS:
        assert list(properties) == list(landmark_response.json()[0])
        assert properties["au12"]["description"].startswith("Lip corner puller")
    else:
        assert landmark_response.status_code == 422
    responses = document["paths"]["/api/analyze"]["post"]["responses"]
    assert "TableRow" in json.dumps(responses["200"])
    assert "ErrorResponse" in json.dumps(responses["422"])
    assert schemas["ErrorResponse"]["properties"]["detail"]["type"] == "string"
