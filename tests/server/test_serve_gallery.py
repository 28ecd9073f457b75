"""The gallery's downloads reach the real readers, and no edit is lost without a question."""

import io
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support.builders import (
    create_blank_image,
    load_astronaut,
    load_hopper,
    save_image,
    write_clip,
)
from support.constant_models import write_constant_model
from support.pages import download_file, open_page
from support.servers import run_test_server, wait_for_job, wait_until

import mien
from mien.core.geometry import CropSpec
from mien.datasets.face_cache import CropCache
from mien.datasets.loading import load_dataset
from mien.detection.alignment import crop_face
from mien.detection.multiscale import detect_faces

# A spreadsheet would evaluate both names, and a page could parse the first as markup.
NAME = '=Zoë, "<b>"'
PHOTO = "-pair.png"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Serves a model for which each track of 0.5 s or more is one episode of happiness."""
    outputs = {"probabilities": [0.1, 0.9], "pose": [1], "intensity": 0.8}
    path = write_constant_model(tmp_path_factory.mktemp("model") / "constant.onnx", outputs)
    with run_test_server(mien.Analyzer(path)) as test_client:
        yield test_client


@pytest.fixture(scope="module")
def media_paths(tmp_path_factory):
    """A photo of two people, and a clip of both until 0.8 s and of the second from 4 s."""
    directory = tmp_path_factory.mktemp("media")
    pair = np.hstack([load_astronaut(), load_hopper()])
    single = np.hstack([load_hopper(), create_blank_image()])
    frames = [pair] * 4 + [create_blank_image(256, 512)] * 2 + [single] * 2
    times_ms = [0, 200, 400, 600, 800, 3800, 4000, 4200]
    return [save_image(directory / PHOTO, pair), write_clip(directory / "a.mp4", frames, times_ms)]


def open_gallery(page, paths):
    page.set_input_files("#file", paths)
    page.get_by_role("button", name="Edit persons and labels").press("Enter")
    expect(page.locator("#gallery-progress")).to_contain_text("0 confirmed labels")


def locate_track(page, name):
    return page.get_by_role("group", name=name, exact=True)


def locate_person(page, track_name):
    return page.locator(".person").filter(has=locate_track(page, track_name))


def type_name(page, track_name, name):
    locate_person(page, track_name).get_by_label("Name").fill(name)
    page.keyboard.press("Tab")


def test_keyboard_edits_at_phone_width_reach_the_readers(
    page, client, media_paths, command, read_csv, detector
):
    page.set_viewport_size({"width": 360, "height": 700})
    open_gallery(open_page(page, client.url), media_paths)
    type_name(page, "a.mp4 #0", "Eileen")
    type_name(page, "a.mp4 #1", "EILEEN")
    expect(page.locator("#gallery-error")).to_contain_text("in view together at 0:00.0")
    type_name(page, "a.mp4 #1", "Nan")
    expect(page.locator("#gallery-error")).to_contain_text("missing value")
    type_name(page, "a.mp4 #1", NAME)
    # A wrong merge is split again, and another is undone.
    type_name(page, "a.mp4 #2", "eileen")
    expect(page.locator("#gallery-status")).to_have_text("Merged into Eileen.")
    locate_track(page, "a.mp4 #2").get_by_role("button", name="Split off").press("Enter")
    type_name(page, f"{PHOTO} #1", "Eileen")
    page.get_by_role("button", name="Undo").press("Enter")
    for track_name in ("a.mp4 #2", f"{PHOTO} #1", "a.mp4 #1"):
        locate_person(page, track_name).locator(".select-person").press("Space")
    page.keyboard.press("Enter")
    expect(page.locator("#gallery-progress")).to_contain_text("3 persons, 5 tracks")

    page.get_by_label("New class").fill("@pain")
    page.keyboard.press("Enter")
    locate_track(page, f"{PHOTO} #1").get_by_label("Label").press("End")
    episode = locate_track(page, "a.mp4 #0").locator(".range")
    episode.get_by_role("button", name="Show").press("Enter")
    expect(page.locator("#review-status")).to_contain_text("happiness from 0 s to 0.6 s")
    page.locator("#seek").press("Home")
    page.keyboard.press("ArrowRight")
    page.get_by_role("button", name="Set start").press("Enter")
    page.keyboard.press("Escape")
    expect(episode.get_by_role("button", name="Show")).to_be_focused()
    locate_track(page, "a.mp4 #2").get_by_role("button", name="Add a label").press("Enter")
    expect(page.locator("#gallery b")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    directory = media_paths[0].parent
    download_file(page).save_as(directory / "table.csv")
    download_file(page, "person map", "button").save_as(directory / "people.csv")
    download_file(page, "label table", "button").save_as(directory / "labels.csv")
    args = directory / "table.csv", "--people", directory / "people.csv"
    assert command("summarize", *args, "-o", directory / "summary.csv")[::2] == (0, "")
    assert [(row["person"], row["tracks"]) for row in read_csv(directory / "summary.csv")] == [
        (f"'{PHOTO} person 0", "0"),
        (f"'{NAME}", "1"),
        ("Eileen", "0"),
        (f"'{NAME}", "1 2"),
    ]
    samples = load_dataset(directory / "labels.csv").samples
    assert [(sample.label, sample.subject) for sample in samples] == [
        ("@pain", NAME),
        ("happiness", "Eileen"),
        ("neutral", NAME),
    ]
    ranges_s = [(sample.source.start_s, sample.source.end_s) for sample in samples[1:]]
    assert ranges_s == [(0.2, 0.6), (4, 4.201)]
    spec = CropSpec(48, 0.8)
    references = [
        crop_face(image, detect_faces(detector, image)[0], spec).ravel()
        for image in (load_astronaut(), load_hopper())
    ]
    crops = CropCache(samples, spec, detector).read_crops(range(3)).reshape(3, -1)
    assert np.corrcoef(crops, references)[:3, 3:].argmax(axis=1).tolist() == [1, 0, 1]


def test_invalid_and_undownloaded_edits_are_not_dropped(page, client, media_paths, read_csv):
    def dismiss_dialog(dialog):
        messages.append(dialog.message or dialog.type)
        dialog.dismiss()

    messages = []
    page.on("dialog", dismiss_dialog)
    open_gallery(open_page(page, client.url), media_paths[1])
    track = locate_track(page, "a.mp4 #0")
    for name, value, message in (
        ("Start", "2", "before the end"),
        ("End", "3", "not in view"),
    ):
        track.get_by_title(f"{name} in seconds").fill(value)
        page.get_by_role("button", name="label table").click()
        expect(page.locator("#gallery-error")).to_contain_text(message)
    track.get_by_title("Start in seconds").fill("0")
    track.get_by_role("button", name="Add a label").click()
    expect(track.locator(".error").first).to_have_text("It overlaps neutral from 0 s.")
    page.get_by_role("button", name="Undo").click()

    # The name is still being typed.
    locate_person(page, "a.mp4 #0").get_by_label("Name").fill("Eileen")
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    page.select_option("#fps", "5")
    expect(page.locator("#fps")).to_have_value("")
    page.route("**/api/**", lambda route: route.abort())
    (row,) = read_csv(download_file(page, "label table", "button").path())
    assert (row["subject"], row["end_s"]) == ("Eileen", "3")
    page.set_input_files("#file", media_paths[0])
    download_file(page, "person map", "button")
    page.set_input_files("#file", media_paths[0])
    expect(page.locator("#gallery")).to_be_hidden()
    assert messages == [
        "beforeunload",
        "You have not downloaded the person map and the label table. Delete and continue?",
        "You have not downloaded the person map. Delete and continue?",
    ]


def test_label_of_a_pre_cropped_face_selects_no_box(page, client, tmp_path):
    path = save_image(tmp_path / "a.png", load_astronaut()[70:170, 80:180])
    open_page(page, client.url).get_by_label("Pre-cropped face").check()
    open_gallery(page, path)
    page.get_by_role("button", name="Confirm all").click()
    download_file(page, "label table", "button").save_as(tmp_path / "labels.csv")
    (sample,) = load_dataset(tmp_path / "labels.csv").samples
    assert (sample.source, sample.label) == (path, "happiness")


def test_thumbnails_require_the_analyzed_file_and_are_not_stored(client, media_paths):
    photo, clip = (path.read_bytes() for path in media_paths)
    job_id = client.post("/api/jobs?name=a", content=photo).json()["id"]
    wait_for_job(client, job_id)
    url = f"/api/jobs/{job_id}/gallery?source="
    assert "not the file that was analyzed" in client.post(f"{url}a", content=clip).json()["detail"]
    assert client.post(f"{url}b", content=photo).status_code == 404
    tracks = client.post(f"{url}a", content=photo).json()["tracks"]
    mean_colors = [
        np.mean(Image.open(io.BytesIO(b64decode(data_url.split(",")[1]))), axis=(0, 1))
        for data_url in (track["portrait"]["thumbnail"] for track in tracks)
    ]
    (result,) = mien.analyze(photo)
    expected_colors = np.mean(mien.crop_faces(result, photo), axis=(1, 2))
    np.testing.assert_allclose(mean_colors, expected_colors, atol=8)
    wait_until(lambda: {path.name for path in client.directory.glob("*/*")} == {"table.jsonl"})
