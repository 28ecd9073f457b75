import base64
import json
import re
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support.builders import (
    create_blank_image,
    load_astronaut,
    load_hopper,
    paste_image,
    save_image,
    write_clip,
)
from support.constant_models import ALL_OUTPUTS, BASIC_OUTPUTS, write_constant_model
from support.pages import download_file, open_page
from support.servers import BlockingAnalyzer, run_test_server, wait_until

import mien
from mien.core.colors import get_class_colors
from mien.pipeline.overlay import project_pose_axes

DROP_FILE = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
# The line is the darkest pixel in a column of the 64 px lane, which starts at y = 18.
READ_LINE_HEIGHT = """() => {
    const { data } = document.getElementById("lanes").getContext("2d").getImageData(99, 18, 1, 64);
    const reds = data.filter((_, index) => index % 4 === 0);
    return 1 - reds.indexOf(Math.min(...reds)) / 64;
}"""
# Chromium's fake camera shows no face, so one test streams a portrait from a canvas.
MOCK_CAMERA = """async (content) => {
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    const image = await createImageBitmap(new Blob([bytes]));
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [image.width, image.height];
    setInterval(() => canvas.getContext("2d").drawImage(image, 0, 0), 100);
    navigator.mediaDevices.getUserMedia = async () => canvas.captureStream();
}"""


@pytest.fixture
def app_page(page, client):
    return open_page(page, client.url)


def drop_file(page, path, name=None):
    page.evaluate(DROP_FILE, [name or path.name, base64.b64encode(path.read_bytes()).decode()])


def get_displayed_box(page, width):
    """Return the first box on the page, in pixels of an image that is `width` wide."""
    stage, box = page.locator("#stage").bounding_box(), page.locator(".box").first.bounding_box()
    edges = [box["x"] - stage["x"], box["y"] - stage["y"], box["width"], box["height"]]
    return np.array(edges) * width / stage["width"]


@pytest.mark.parametrize(("name", "width"), [("two.png", 1280), ("two.tiff", 360)])
def test_image_shows_boxes_and_scores_and_downloads_cli_table(
    app_page, analyzer, command, tmp_path, name, width
):
    app_page.set_viewport_size({"width": width, "height": 800})
    image_path = save_image(tmp_path / name, np.hstack([load_astronaut(), load_hopper()]))
    drop_file(app_page, image_path)
    expect(app_page.locator("#status")).to_have_text("2 faces in 1 frame.")
    (result,) = analyzer.analyze(image_path)
    face = result.faces[0]
    assert get_displayed_box(app_page, 512) == pytest.approx(face.box, abs=1)
    expect(app_page.locator(".face h3").first).to_contain_text(face.expression)
    red, green, blue = bytes.fromhex(get_class_colors(analyzer.classes)[face.expression][1:])
    expect(app_page.locator(".box").first).to_have_css(
        "border-color", f"rgb({red}, {green}, {blue})"
    )
    assert app_page.evaluate("document.documentElement.scrollWidth") <= width
    command("analyze", name, "-o", "two.csv")
    for link in ("CSV", "Run record"):
        file = download_file(app_page, link)
        assert file.path().read_bytes() == (tmp_path / file.suggested_filename).read_bytes()


@pytest.mark.parametrize(("name", "codec"), [("clip.webm", "libvpx"), ("clip.avi", "mpeg4")])
def test_timeline_and_player_stay_synchronized(app_page, tmp_path, name, codec):
    left, right = (paste_image(create_blank_image(256, 512), load_astronaut(), x) for x in (0, 256))
    frames = [left] * 5 + [create_blank_image(256, 512)] * 5 + [right] * 10
    app_page.set_input_files("#file", write_clip(tmp_path / name, frames, codec=codec))
    expect(app_page.locator("#status")).to_contain_text(
        re.compile(r"^[12] persons?, 2 face tracks")
    )
    expect(app_page.locator("#status")).to_contain_text("in 20 frames")
    expect(app_page.locator("video[data-origin]")).to_be_attached()
    assert get_displayed_box(app_page, 512)[0] < 256
    colors = app_page.evaluate("""() => {
        const canvas = document.getElementById("lanes"), context = canvas.getContext("2d");
        return [0.1, 0.4].map((x) => context.getImageData(x * canvas.width, 40, 1, 1).data.join());
    }""")
    assert colors[0] != colors[1]
    chart = app_page.locator("#chart").bounding_box()
    app_page.locator("#seek").click(position={"x": 0.375 * chart["width"], "y": 30})
    expect(app_page.locator("#faces")).to_have_text("No face here.")
    expect(app_page.locator("#now")).to_have_text("0:00.3")
    if name == "clip.avi":
        expect(app_page.locator("#note")).to_contain_text("converted copy")
    assert app_page.evaluate("document.querySelector('video').currentTime") == pytest.approx(
        0.3, abs=0.01
    )
    app_page.keyboard.press("ArrowRight")
    app_page.keyboard.press("ArrowRight")
    expect(app_page.locator("#faces")).to_have_text("No face here.")
    app_page.keyboard.press("ArrowRight")
    expect(app_page.locator(".box")).to_have_count(1)
    app_page.evaluate("document.querySelector('video').play()")
    expect(app_page.locator("#now")).to_have_text("0:00.8")
    assert get_displayed_box(app_page, 512)[0] > 256
    assert app_page.locator("#playhead").bounding_box()["x"] > chart["x"] + 0.9 * chart["width"]


def test_directory_gives_one_table_equal_to_cli_output(app_page, command, tmp_path):
    directory = tmp_path / "study"
    save_image(directory / "p10.png", load_astronaut())
    save_image(directory / "p2.png", np.hstack([load_astronaut(), load_hopper()]))
    save_image(directory / ".hidden" / "p3.png", load_astronaut())
    (directory / "session" / "empty.mp4").parent.mkdir()
    (directory / "session" / "empty.mp4").touch()
    (directory / "notes.txt").write_text("Consent forms are elsewhere.")
    command("analyze", "study", "-o", "study.csv")
    app_page.set_input_files("#directory", directory)
    expect(app_page.locator("#source-status")).to_have_text("2 faces in 1 frame.")
    expect(app_page.locator("#status")).to_have_text("One table of 2 files, 2 frames.")
    expect(app_page.locator("#problem")).to_contain_text(
        "study/session/empty.mp4: the file is empty"
    )
    expect(app_page.locator("#problem")).to_contain_text("no image or video: study/notes.txt")
    app_page.locator("#source").press("ArrowDown")
    expect(app_page.locator("#source-status")).to_have_text("1 face in 1 frame.")
    for link in ("CSV", "Run record"):
        file = download_file(app_page, link)
        assert file.path().read_bytes() == (tmp_path / file.suggested_filename).read_bytes()


def test_dropped_directory_and_files_with_equal_names_are_all_analyzed(
    app_page, read_csv, tmp_path
):
    names = ["study/a/face.png", "first/face.png", "second/face.png"]
    paths = [save_image(tmp_path / name, create_blank_image(32, 32)) for name in names]
    files = [str(path) for path in (tmp_path / "study", *paths[1:])]
    drag = {"x": 300, "y": 150, "data": {"items": [], "files": files, "dragOperationsMask": 1}}
    session = app_page.context.new_cdp_session(app_page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, **drag})
    expect(app_page.locator("#status")).to_have_text("One table of 3 files, 3 frames.")
    sources = [row["source"] for row in read_csv(download_file(app_page).path())]
    assert len(set(sources)) == 3
    assert sources[-1] == "study/a/face.png"


def test_stopping_a_batch_keeps_the_finished_files(app_page, read_csv, tmp_path):
    paths = [save_image(tmp_path / f"{name}.png", create_blank_image(32, 32)) for name in "abc"]
    pending_routes = []
    app_page.route(re.compile("name=b.png"), lambda route: pending_routes.append(route))
    with app_page.expect_request(re.compile("name=b.png")):
        app_page.set_input_files("#file", paths)
    app_page.get_by_role("button", name="Stop after this file").press("Enter")
    pending_routes[0].continue_()
    expect(app_page.locator("#problem")).to_have_text("Stopped before c.png.")
    assert [row["source"] for row in read_csv(download_file(app_page).path())] == ["a.png", "b.png"]


def test_webp_with_exif_rotation_is_displayed_as_analyzed(app_page, analyzer, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = paste_image(create_blank_image(256, 512), load_astronaut(), 256)
    image_path = save_image(tmp_path / "a.webp", np.rot90(upright), exif=exif)
    drop_file(app_page, image_path)
    expect(app_page.locator("#status")).to_have_text("1 face in 1 frame.")
    (result,) = analyzer.analyze(image_path)
    assert get_displayed_box(app_page, 512) == pytest.approx(result.faces[0].box, abs=1)


def test_gif_is_played_from_a_converted_copy(app_page, tmp_path):
    first, second = (Image.fromarray(image) for image in (load_astronaut(), create_blank_image()))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second], duration=200)
    drop_file(app_page, tmp_path / "a.gif")
    expect(app_page.locator("#note")).to_contain_text("converted copy")
    expect(app_page.locator("video")).to_have_js_property("videoWidth", 256)
    expect(app_page.locator(".box")).to_have_count(1)


def test_group_image_has_separate_expression_labels_at_phone_width(app_page, tmp_path):
    app_page.set_viewport_size({"width": 360, "height": 800})
    row = np.hstack([load_astronaut()[::2, 50:200:2]] * 6)
    drop_file(app_page, save_image(tmp_path / "group.png", np.vstack([row, row])))
    expect(app_page.locator(".label")).to_have_count(12)
    assert all(re.search("[a-z]", text) for text in app_page.locator(".label").all_inner_texts())
    boxes = [mien.Box(**label.bounding_box()) for label in app_page.locator(".label").all()]
    assert max(first.intersect_box(second).area for first, second in combinations(boxes, 2)) < 1


def test_outputs_follow_the_model_and_changed_settings_reanalyze(page, tmp_path):
    image_path = save_image(tmp_path / "a.png", load_astronaut())
    basic_analyzer = mien.Analyzer(write_constant_model(tmp_path / "a.onnx", BASIC_OUTPUTS))
    with run_test_server(basic_analyzer) as client:
        drop_file(open_page(page, client.url), image_path)
        expect(page.locator(".face")).to_contain_text("happiness 75%")
        expect(page.locator("#landmarks, #geometry *, .face h4")).to_have_count(0)
        expect(page.locator("#pose-legend")).to_be_hidden()
    full_analyzer = mien.Analyzer(write_constant_model(tmp_path / "b.onnx", ALL_OUTPUTS))
    with run_test_server(full_analyzer) as client:
        drop_file(open_page(page, client.url), image_path)
        expect(page.locator(".face")).to_contain_text("AU12 lip corner puller0.90")
        expect(page.locator(".face")).to_contain_text("pitch 30°")
        expect(page.locator(".face")).not_to_contain_text("AU43")
        page.get_by_label("Show all action units").press("Space")
        expect(page.locator(".face")).to_contain_text("AU43 eyes closed0.10")
        expect(page.locator(".axis")).to_have_count(3)
        expect(page.locator(".landmarks")).to_have_count(0)
        page.get_by_label("Landmarks").press("Space")
        expect(page.locator(".landmarks")).to_have_count(1)
        assert page.locator(".landmarks").get_attribute("d").count("M") == 68
        assert "landmark_67_y" in download_file(page).path().read_text()
        axes = page.evaluate(
            "async () => (await import('/static/geometry.js')).projectPoseAxes(40, -25, 70)"
        )
        np.testing.assert_allclose(axes, project_pose_axes(40, -25, 70))


def test_timeline_draws_the_selected_action_unit(page, tmp_path):
    analyzer = mien.Analyzer(write_constant_model(tmp_path / "a.onnx", ALL_OUTPUTS))
    with run_test_server(analyzer) as client:
        drop_file(
            open_page(page, client.url), write_clip(tmp_path / "a.mp4", [load_astronaut()] * 2)
        )
        expect(page.locator("#timeline")).to_be_visible()
        for title, intensity in (("AU12 lip corner puller", 0.9), ("AU01 inner brow raiser", 0.4)):
            page.select_option("#measure", title)
            assert page.evaluate(READ_LINE_HEIGHT) == pytest.approx(intensity, abs=0.03)


def test_markup_in_file_and_class_names_stays_text(page, tmp_path):
    markup = '<img src=x onerror="throw 1"><b>'
    classes = (f"{markup}a", f"{markup}b")
    model_path = write_constant_model(tmp_path / "model.onnx", BASIC_OUTPUTS, markup, classes)
    with run_test_server(mien.Analyzer(model_path)) as client:
        drop_file(
            open_page(page, client.url),
            write_clip(tmp_path / "a.mp4", [load_astronaut()] * 2),
            f"{markup}.mp4",
        )
        for selector in ("#name", "#model", ".label", ".face h3", ".scores", "#legend"):
            expect(page.locator(selector)).to_contain_text(markup)
        assert page.locator("img, b").count() == 0
        (tmp_path / "empty").touch()
        drop_file(page, tmp_path / "empty", markup)
        expect(page.locator("#problem")).to_have_text(f"{markup}: the file is empty")
        assert page.locator("img, b").count() == 0
        expect(page.locator("#downloads")).to_be_hidden()


def test_cancel_button_deletes_the_job_on_a_server_with_a_token(page, analyzer, tmp_path):
    blocking_analyzer, token = BlockingAnalyzer(analyzer), "a+secret/for=these;tests"
    with run_test_server(blocking_analyzer, token=token) as client:
        open_page(page, f"{client.url}/?token={token}")
        assert token not in page.url
        drop_file(page, write_clip(tmp_path / "a.mp4", [create_blank_image()] * 8))
        expect(page.locator("#status")).to_contain_text("Analyzing")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#status")).to_have_text("Cancelled.")
        wait_until(blocking_analyzer.exited_event.is_set)
        wait_until(lambda: not list(client.directory.glob("[!.]*")))


def test_camera_applies_fps_and_downloads_table_and_run_record(app_page, read_csv):
    assert app_page.locator("#optional-outputs label").all_inner_texts() == [" Landmarks"]
    app_page.select_option("#fps", "5")
    app_page.get_by_role("button", name="Use the camera").click()
    expect(app_page.locator("#status")).to_contain_text(re.compile(r"Live: ([3-9]|\d\d+) frames"))
    expect(app_page.locator("#fps")).to_be_disabled()
    expect(app_page.locator("#faces")).to_have_text("No face here.")
    camera = app_page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
    app_page.get_by_role("button", name="Stop the camera").click()
    expect(app_page.locator("#status")).to_contain_text("Stopped after")
    assert camera.evaluate("(track) => track.readyState") == "ended"
    rows = read_csv(download_file(app_page).path())
    assert {row["source"] for row in rows} == {"camera"}
    assert {row["status"] for row in rows} == {"no_face"}
    assert len(rows) <= 5 * float(rows[-1]["time_s"]) + 1.01
    record = json.loads(download_file(app_page, "Run record").path().read_text())
    assert record["settings"]["fps"] == 5
    assert record["progress"]["frames"] == len(rows)


def test_camera_shows_a_box_for_a_face(app_page, analyzer, tmp_path):
    image_path = save_image(tmp_path / "face.png", load_astronaut())
    app_page.evaluate(MOCK_CAMERA, base64.b64encode(image_path.read_bytes()).decode())
    app_page.get_by_role("button", name="Use the camera").click()
    expect(app_page.locator(".box")).to_have_count(1)
    expect(app_page.locator("#timeline")).to_be_visible()
    app_page.get_by_role("button", name="Stop the camera").click()
    (result,) = analyzer.analyze(image_path)
    assert get_displayed_box(app_page, 256) == pytest.approx(result.faces[0].box, abs=10)


def test_docs_page_lists_routes_and_columns_without_external_requests(page, client):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    open_page(page, client.url).goto(f"{client.url}/docs")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            heading = page.get_by_role("heading", name=f"{method.upper()} {path}", exact=True)
            expect(heading).to_be_visible()
    expect(page.locator("main")).to_contain_text("/api/live")
    expect(page.get_by_role("row", name="yaw_deg")).to_contain_text("degrees")
    assert json.loads(page.locator("pre").inner_text())[0]["status"] == "ok"
    assert all(url.startswith(client.url) for url in requested_urls)
