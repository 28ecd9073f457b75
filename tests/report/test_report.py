import io
import json
import re
import shutil
import subprocess
from base64 import b64decode
from copy import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from support.reports import MARKUP, read_rows
from support.synthetic_tables import (
    CLASSES,
    build_face,
    build_interview,
    build_study,
    build_video,
    compute_trapezoid,
)

from mien import FrameResult, UsageError, report
from mien.core.attributes import ACTION_UNITS
from mien.core.colors import get_class_colors
from mien.tables import find_episodes, read_events, read_people, table_of


@pytest.fixture
def open_report(page, tmp_path):
    """Yield a function that writes and opens a report. Assert that it makes no other request."""
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    def write_and_open(results, **options):
        report.write_report(table_of(results), tmp_path / "r.html", **options)
        page.goto((tmp_path / "r.html").as_uri())
        return page

    yield write_and_open
    assert requested_urls == [(tmp_path / "r.html").as_uri()]


def locate_timeline(page, index=0):
    timeline = page.locator(".timeline").nth(index)
    timeline.scroll_into_view_if_needed()
    timeline.locator(".tick").first.wait_for()
    return timeline


def get_axis_point(timeline, fraction):
    """Return page coordinates at `fraction` of the time axis."""
    frame = timeline.locator("svg rect[stroke]").first.bounding_box()
    return frame["x"] + fraction * frame["width"], frame["y"] + 20


def test_report_shows_series_gaps_low_quality_and_episodes(open_report):
    page = open_report(build_study())
    assert "half.jpg was not read in full: it is cut short" in page.inner_text("aside")
    counts = [(row[0], *row[-4:]) for row in read_rows(page.locator("table").first)]
    assert counts[0] == ("All", "3", "1", "1", "1")
    assert counts[1] == ("-90°", "1", "0", "0", "1")
    assert page.locator("img").count() == 0
    timeline = locate_timeline(page)
    fills = [path.get_attribute("fill") for path in timeline.locator(".scores").all()]
    assert fills == list(get_class_colors(CLASSES).values())
    assert timeline.locator(".curve").first.get_attribute("d").count("M") == 2
    for selector, start, end in ((".episode", 0.104, 0.296), (".low-quality", 0.5, 0.6)):
        bounds = timeline.locator(selector).bounding_box()
        expected = [get_axis_point(timeline, fraction)[0] for fraction in (start, end)]
        assert [bounds["x"], bounds["x"] + bounds["width"]] == pytest.approx(expected, abs=1.5)
    for fraction, expected_text in (
        (0.2, "happiness 90%, neutral 10% · intensity 0.90 · yaw 10°"),
        (0.45, "no face"),
    ):
        page.mouse.move(*get_axis_point(timeline, fraction))
        assert timeline.locator(".readout").inner_text().endswith(expected_text)


def test_timeline_zooms_and_exports_svg(open_report):
    page = open_report(build_interview())
    timeline = locate_timeline(page)

    def get_ticks():
        return timeline.locator(".tick").all_text_contents()

    page.mouse.move(*get_axis_point(timeline, 0.49))
    page.mouse.down()
    page.mouse.move(*get_axis_point(timeline, 0.71))
    page.mouse.up()
    assert (get_ticks()[0], get_ticks()[-1]) == ("0:05.0", "0:07.0")
    page.locator("details details summary").first.click()
    page.locator("td button").first.click()
    assert (get_ticks()[0], get_ticks()[-1]) == ("0:00.0", "0:05.5")
    with page.expect_download() as download:
        timeline.get_by_text("Save SVG").click()
    texts = [node.text for node in ElementTree.parse(download.value.path()).findall(".//{*}text")]
    assert {"happiness", "talk.mp4, track 0", "Time (min:s)"} <= set(texts)


def test_drag_past_the_edge_zooms_to_the_edge(open_report):
    page = open_report(build_interview())
    timeline = locate_timeline(page)
    for end_fraction in (1.1, -0.1):
        page.mouse.move(*get_axis_point(timeline, 0.5))
        page.mouse.down()
        page.mouse.move(*get_axis_point(timeline, end_fraction))
        page.mouse.up()
    ticks = timeline.locator(".tick").all_text_contents()
    assert (ticks[0], ticks[-1][:4]) == ("0:05.0", "0:07")


def test_arrow_keys_move_the_readout(open_report):
    timeline = locate_timeline(open_report(build_interview(rate_hz=5)))
    timeline.locator("svg").first.press("Shift+ArrowRight")
    assert (
        timeline.locator(".readout").inner_text().startswith("0:02.0 · happiness 90%, neutral 10%")
    )


def test_overview_marks_low_quality_and_truncated_videos(open_report):
    results = build_video("a.mp4", 2, lambda _: [build_face(0.9, quality="dark")], rate_hz=5)
    page = open_report([*results, FrameResult("a.mp4", None, None, error="it is truncated")])
    assert page.locator("td mark").all_inner_texts() == ["low quality", "not read in full"]
    assert read_rows(page.locator("table").first)[0][1:3] == ["happiness 100%", "100%"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH.")
def test_pdf_has_every_episode_and_column_and_keeps_charts_with_headings(open_report, tmp_path):
    classes = ("neutral", "happiness", *(f"embarrassment{letter}" for letter in "ABCDEFGHIJ"))

    def get_faces(time_s):
        intensity = compute_trapezoid(time_s % 10, 1, 3)
        return [build_face(intensity, track=int(time_s // 10), classes=classes)]

    last_class_faces = tuple(build_face(0.9, classes[-1], n, classes=classes) for n in range(37))
    photo = FrameResult("b.jpg", 0, None, last_class_faces)
    page = open_report([*build_video("a.mp4", 55, get_faces, rate_hz=5), photo])
    page.set_viewport_size({"width": 360, "height": 700})
    page.pdf(path=tmp_path / "r.pdf", format="A4")
    assert page.locator("details details[open]").count() == 0
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "r.pdf", "-"], text=True)
    assert re.search(r"All +37( +0){11} +37\n", text)
    for n in range(6):
        assert re.search(rf"happiness +0:{n}1.0 +0:{n}2.0 +0:{n}3.0 +1.9 s +0.90 +0%\n", text)
    sheets = text.split("\f")
    heading_counts = [len(re.findall(r"track \d, 0:.* to ", sheet)) for sheet in sheets]
    assert heading_counts == [sheet.count("Time (min:s)") for sheet in sheets]
    assert sum(heading_counts) == 6


def test_overview_rows_keep_their_labels_at_phone_width(open_report, page):
    page.set_viewport_size({"width": 360, "height": 700})
    open_report([r for n in range(20) for r in build_interview(f"{n:02}.mp4", rate_hz=2)])
    grid = page.locator(".grid").first
    assert grid.evaluate("(grid) => grid.scrollHeight <= grid.clientHeight")
    grid.evaluate("(grid) => (grid.scrollLeft = 1000)")
    label, *_, length = grid.locator("tbody tr").last.locator("td").all()
    assert label.inner_text() == "19.mp4, track 2"
    for cell in (label, length):
        assert 0 < cell.bounding_box()["x"] < 360 - cell.bounding_box()["width"]
    assert length.inner_text() == "0:10.0"


def test_tracks_of_one_person_are_reported_together_as_in_the_episode_table(open_report, tmp_path):
    def get_faces(time_s):
        return [build_face(compute_trapezoid(time_s, 1, 3), track=int(time_s >= 2))]

    table = table_of(build_video("a.mp4", 4, get_faces))
    (tmp_path / "people.csv").write_text("source,person\na.mp4,a.mp4 <b>Zoë\n", "utf-8")
    people = read_people(tmp_path / "people.csv", table)
    page = open_report(table, people=people)
    ((label, _, _, episode_count, *_),) = read_rows(page.locator("table").first)
    assert (label, episode_count) == ("a.mp4, <b>Zoë", "1")
    assert len(find_episodes(table, people=people)) == 1
    assert page.locator(".video dd").first.inner_text() == "0, 1"
    assert "by a person map" in page.inner_text(".methods")


def test_event_section_shows_each_measure_and_names_unused_events(open_report, page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    table = table_of(build_interview(rate_hz=5))
    (tmp_path / "e.csv").write_text("source,onset_s\ntalk.mp4,1\ntalk.mp4,99\n")
    events = read_events([tmp_path / "e.csv"], table)
    open_report(table, design=report.EventDesign(events, (0, 2), measures=["p_happiness"]))
    assert "line 3, talk.mp4 at 99 s" in page.inner_text("#events aside")
    assert 200 < page.get_by_alt_text("mean of p_happiness").bounding_box()["width"] < 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_combined_episode_list_links_to_tracks(open_report):
    def get_faces(time_s):
        return [build_face(compute_trapezoid(time_s % 10, 1, 3), track=int(time_s // 10))]

    page = open_report(build_video("a.mp4", 55, get_faces, rate_hz=5))
    page.get_by_text("Episodes of all faces: happiness 6").click()
    episode_table = page.locator(".video table").first
    assert episode_table.locator("td:nth-child(4)").all_inner_texts() == [
        f"0:{n}2.0" for n in range(6)
    ]
    episode_table.get_by_role("link", name="track 5").click()
    ticks = locate_timeline(page, 5).locator(".tick").all_text_contents()
    assert (ticks[0], ticks[-1]) == ("0:50.0", "0:55.0")


def test_markup_is_escaped_and_page_fits_a_narrow_viewport(open_report, page):
    page.set_viewport_size({"width": 360, "height": 700})
    classes = ("neutral", MARKUP)
    smile = build_video(
        MARKUP, 4, lambda s: [build_face(compute_trapezoid(s, 1, 3), MARKUP, classes=classes)]
    )
    open_report([*smile, FrameResult("x" * 200, None, None, error=MARKUP)])
    assert MARKUP in locate_timeline(page).locator("text").all_text_contents()
    assert page.inner_text(".video h2") == MARKUP
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_report_handles_missing_series_single_frame_and_no_face(open_report):
    face = build_face(0.9)
    incomplete_faces = (replace(face, outputs={"probabilities": face.probabilities}),)
    page = open_report(
        [FrameResult("a.mp4", 0, 0.0, incomplete_faces), *build_video("b.mp4", 1, lambda _: [])]
    )
    assert locate_timeline(page).get_by_text("Not measured").count() == 2
    assert "No face was found." in page.inner_text("#video-1")
    assert "episode" not in page.inner_text(".methods")


def test_long_table_is_subsampled_and_keeps_gaps(open_report, monkeypatch):
    monkeypatch.setattr("mien.report.timeline_data._BUDGET_BYTES", 600)
    page = open_report(build_interview())
    assert "one frame in 5" in page.inner_text("aside")
    encoded_tracks = [
        json.loads(timeline.get_attribute("data-track"))
        for timeline in page.locator(".timeline").all()
    ]
    assert sum(len(b64decode(track["samples"])) for track in encoded_tracks) < 700
    assert locate_timeline(page).locator(".curve").first.get_attribute("d").count("M") == 2


def test_plots_contain_the_table_values():
    table = table_of([*build_study(), *build_interview(MARKUP)])
    figure = report.plot_timeline(table, MARKUP, 0)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    curve = figure.axes[1].lines[-1].get_ydata()
    assert (np.isnan(curve).sum(), np.nanmax(curve)) == (1, pytest.approx(0.9))
    bars = report.plot_distribution(table).axes[0].containers
    assert [group[0].get_width() for group in bars] == pytest.approx([100 / 3] * 3)
    with pytest.raises(UsageError, match=r"no track 9 in talk\.mp4"):
        report.plot_timeline(table, "talk.mp4", 9)


def build_results_with_action_units():
    def get_faces(time_s):
        face = build_face(0.2)
        units = dict.fromkeys(ACTION_UNITS, 0.0) | {"au12": 0.8 * (time_s < 1)}
        outputs = {"pitch_deg": -18.0, "roll_deg": 144.0, "action_units": units}
        if time_s >= 1:
            outputs["speaking"] = 0.5
        return [replace(face, outputs=face.outputs | outputs)]

    return build_video("talk.mp4", 2, get_faces)


def test_timeline_shows_further_attributes(open_report):
    timeline = locate_timeline(open_report(build_results_with_action_units()))
    timeline.locator("svg").first.press("Home")
    assert "pitch -18° · roll 144° · au12 0.80" in timeline.locator(".readout").inner_text()
    assert timeline.locator(".heat-map").count() == 2
    assert "NaN" not in timeline.inner_html()


def test_plot_timeline_has_a_panel_for_each_attribute():
    figure = report.plot_timeline(build_results_with_action_units())
    labels = [axes.get_ylabel() for axes in figure.axes[3:]]
    assert labels == ["Pitch (°)", "Roll (°)", "Speaking", "Action units"]
    assert figure.axes[-1].images[0].get_array()[ACTION_UNITS.index("au12"), 0] == pytest.approx(
        0.8
    )
    assert len(report.plot_timeline(build_interview()).axes) == 3
