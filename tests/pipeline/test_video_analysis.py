"""Track IDs, detection latency and streaming of results, from video files."""

import threading

import numpy as np
import pytest
from PIL import Image
from support.builders import (
    create_blank_image,
    create_panning_frames,
    paste_image,
    write_clip,
)

import mien
from mien.media.sources import list_sources
from mien.pipeline.config import AnalysisConfig


def get_track_ids(analyzer, path, **options):
    return [[face.track for face in frame.faces] for frame in analyzer.analyze(path, **options)]


@pytest.mark.parametrize(("gap_frame_count", "expected_track"), [(8, 0), (40, 1)])
def test_track_id_persists_across_short_gap_only(
    analyzer, portrait, tmp_path, gap_frame_count, expected_track
):
    path = write_clip(
        tmp_path / "a.mp4",
        [portrait] * 6 + [create_blank_image()] * gap_frame_count + [portrait] * 6,
    )
    assert (
        get_track_ids(analyzer, path) == [[0]] * 6 + [[]] * gap_frame_count + [[expected_track]] * 6
    )


@pytest.mark.parametrize("gap_frame_count", [0, 4])
def test_different_subject_at_same_position_gets_new_track_id(
    analyzer, portrait, other_portrait, tmp_path, gap_frame_count
):
    path = write_clip(
        tmp_path / "a.mp4",
        [portrait] * 6 + [create_blank_image()] * gap_frame_count + [other_portrait] * 6,
    )
    assert get_track_ids(analyzer, path) == [[0]] * 6 + [[]] * gap_frame_count + [[1]] * 6


def test_track_ids_do_not_switch_when_subjects_cross(analyzer, portrait, other_portrait, tmp_path):
    heads = portrait[20:220, 55:200], other_portrait[20:220, 55:200]
    x_positions = [(8 * step, 360 - 8 * step) for step in range(46)]
    frames = [
        paste_image(
            paste_image(create_blank_image(200, 512), heads[0], first_x), heads[1], second_x
        )
        for first_x, second_x in x_positions
    ]
    subjects_by_track = {}
    for frame, xs in zip(
        analyzer.analyze(write_clip(tmp_path / "a.mp4", frames)), x_positions, strict=True
    ):
        for face in frame.faces if abs(xs[0] - xs[1]) > 40 else ():
            nearest = np.argmin([abs(face.box.center[0] - x - 72) for x in xs])
            subjects_by_track.setdefault(face.track, set()).add(int(nearest))
    assert all(len(subjects) == 1 for subjects in subjects_by_track.values())
    assert [(face.track, face.box.x > 256) for face in frame.faces] == [(0, True), (1, False)]


@pytest.mark.parametrize(("size_px", "brightness_step"), [(112, 0), (256, 0), (700, 0), (192, 3)])
def test_new_face_is_detected_within_250_ms(
    analyzer, portrait, other_portrait, tmp_path, size_px, brightness_step
):
    """With a `brightness_step`, every region of the image changes between frames."""
    new_face = np.asarray(Image.fromarray(other_portrait).resize((size_px, size_px)))
    frames = [
        paste_image(create_blank_image(720, 1280) + brightness_step * index, portrait, 0)
        for index in range(16)
    ]
    frames[8:] = [paste_image(frame, new_face, 500) for frame in frames[8:]]
    assert get_track_ids(analyzer, write_clip(tmp_path / "a.mp4", frames))[14] == [0, 1]


@pytest.mark.parametrize("shape", [(2, 2), (3, 900), (900, 3)])
def test_single_pixel_change_is_handled_at_extreme_frame_sizes(analyzer, shape):
    session, image, rng = analyzer.session(), create_blank_image(*shape), np.random.default_rng(0)
    for step in range(20):
        image[tuple(rng.integers(shape))] += 9
        assert session.push(image, step / 4).status == "no_face"


def test_results_are_independent_of_previous_clips_and_worker_count(
    portrait, other_portrait, tmp_path
):
    first = write_clip(tmp_path / "a.mp4", create_panning_frames(other_portrait, 7))
    second = write_clip(tmp_path / "b.mp4", create_panning_frames(portrait, 9))
    results_in_batch = list(mien.Analyzer(workers=3).analyze([first, second]))[7:]
    assert results_in_batch == list(mien.Analyzer(workers=1).analyze(second))


def test_results_are_lazy_and_closing_the_iterator_stops_threads(portrait, tmp_path):
    path = write_clip(tmp_path / "a.mp4", [portrait] * 300)
    thread_count, progress_reports = threading.active_count(), []
    frames = mien.Analyzer(workers=2).analyze_sources(
        list_sources(path), AnalysisConfig(), lambda *report: progress_reports.append(report)
    )
    next(frames)
    frames.close()
    # Smoothing, speech and person assignment look about 4 s ahead in all, of the clip's 12 s.
    assert len(progress_reports) < 170
    assert threading.active_count() == thread_count
