import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import create_blank_image, paste_image, write_clip

import mien
from mien import Box, FrameResult
from mien.core.attributes import ATTRIBUTES
from mien.core.batch import Predictions
from mien.pipeline.stages import build_result
from mien.temporal.baseline import apply_baseline
from mien.temporal.frames import FramePredictions, TrackedFace
from mien.temporal.smoothing import smooth_frames, smooth_window
from mien.temporal.windowing import iter_windows

TIMES = st.lists(st.floats(0.001, 0.9), min_size=1, max_size=80).map(np.cumsum)


CLASSES = ("neutral", "sadness")


def build_frames(times_s, *tracks):
    faces = [TrackedFace(track, Box(0, 0, 9, 9), 0.9, "ok") for track in range(len(tracks))]
    frames = []
    for index, time_s in enumerate(times_s):
        intensity = np.array([track[index] for track in tracks], float)
        probabilities = np.stack([1 - intensity, intensity], axis=1)
        predictions = Predictions({"probabilities": probabilities, "intensity": intensity})
        result = FrameResult("a", index, float(time_s))
        frames.append(FramePredictions(result, faces, predictions, predictions))
    return frames


def build_results(frames):
    return [build_result(frame, CLASSES, list(ATTRIBUTES.values())) for frame in frames]


def get_intensities(results, track=0):
    return np.array([result.faces[track].intensity for result in results])


@given(TIMES, st.floats(0, 2), st.floats(0, 2))
def test_windows_output_each_frame_once_with_full_context(times_s, block_s, context_radius_s):
    stream, output_frames = build_results(build_frames(times_s)), []
    for window, output_slice in iter_windows(stream, block_s, context_radius_s):
        output_frames += window[output_slice]
        for frame in window[output_slice]:
            assert all(
                f in window
                for f in stream
                if abs(f.time_s - frame.time_s) < context_radius_s - 1e-9
            )
    assert output_frames == stream


@given(TIMES, st.floats(0.05, 2))
def test_streaming_smoothing_equals_batch_smoothing(times_s, width_s):
    stream = build_frames(times_s, np.random.default_rng(0).random(len(times_s)))
    batch_results, streamed = (
        build_results(smooth_window(stream, slice(None), width_s)),
        build_results(smooth_frames(stream, width_s)),
    )
    assert get_intensities(streamed) == pytest.approx(get_intensities(batch_results))
    assert [r.faces[0].raw_intensity for r in streamed] == get_intensities(
        build_results(stream)
    ).tolist()
    assert all(sum(r.faces[0].probabilities.values()) == pytest.approx(1) for r in streamed)


@pytest.mark.parametrize("rate", [10, 25, 120])
def test_smoothing_preserves_apex_and_separates_tracks(rate):
    times_s = np.arange(4 * rate) / rate
    peak = np.maximum(0, 1 - abs(times_s - 2))
    results = build_results(smooth_frames(build_frames(times_s, peak, np.zeros_like(peak)), 0.3))
    assert times_s[get_intensities(results).argmax()] == 2
    assert get_intensities(results).max() == pytest.approx(0.9, abs=0.01)
    assert not get_intensities(results, 1).any()


def test_baseline_is_removed_per_track():
    times_s = np.arange(200) / 25
    biased_intensity = np.where((times_s < 0.5) | (times_s > 6), 0.995, 0.6)
    results = build_results(
        apply_baseline(
            build_frames(times_s, biased_intensity, np.where(times_s > 6, 0.6, 0.01)), 2, CLASSES
        )
    )
    assert [f.expression for f in results[100].faces] == ["neutral", "neutral"]
    assert [f.expression for f in results[-1].faces] == ["sadness", "sadness"]
    assert (get_intensities(results)[100], get_intensities(results)[-1]) == pytest.approx(
        (0, 0.9875), abs=1e-9
    )
    assert results[100].faces[0].raw_probabilities["sadness"] == 0.6


def test_expression_at_the_start_of_a_track_is_no_baseline():
    times_s = np.arange(200) / 25
    frames = build_frames(times_s, np.full(200, 0.95), np.where(times_s < 4, 0.95, 0.4))
    results = build_results(apply_baseline(frames, 2, CLASSES))
    assert get_intensities(results) == pytest.approx([0.95] * 200)
    assert {result.faces[0].baseline_s for result in results} == {0}
    assert [(face.expression, face.baseline_s) for face in results[0].faces] == [("sadness", 0)] * 2
    assert (results[-1].faces[1].intensity, results[-1].faces[1].baseline_s) == (0, 2)


def test_faint_smile_is_no_baseline():
    frames = build_frames(np.arange(50) / 25, np.full(50, 0.6))
    corrected_frames = apply_baseline(frames, 1, ("neutral", "happiness"))
    assert get_intensities(build_results(corrected_frames)) == pytest.approx([0.6] * 50)


def test_baseline_column_exists_only_with_a_baseline(command, portrait, read_csv, tmp_path):
    write_clip(tmp_path / "a.mp4", [portrait] * 3)
    command("analyze", "a.mp4", "-o", "plain.csv")
    command("analyze", "a.mp4", "--baseline", 3, "-o", "corrected.csv")
    assert "baseline_s" not in read_csv(tmp_path / "plain.csv")[0]
    row = read_csv(tmp_path / "corrected.csv")[0]
    assert (row["expression"], row["baseline_s"]) == ("happiness", "0.0")


def test_tracking_matches_per_frame_detection(analyzer, portrait, tmp_path):
    path = write_clip(
        tmp_path / "a.mp4",
        [paste_image(create_blank_image(256, 400), portrait, 3 * n) for n in range(30)],
    )
    result_streams = analyzer.analyze(path), analyzer.analyze(path, scan_every_frame=True)
    for tracked, detected in zip(*result_streams, strict=True):
        assert tracked.faces[0].box.compute_iou(detected.faces[0].box) > 0.9
        assert tracked.faces[0].expression == detected.faces[0].expression
        assert 0 <= tracked.faces[0].intensity <= 1


def test_session_tracks_pushed_frames(analyzer, portrait, other_portrait):
    session = analyzer.session()
    images = [paste_image(create_blank_image(256, 400), portrait, 2 * n) for n in range(8)]
    images += [create_blank_image(), other_portrait]
    results = [session.push(image, 500 + n / 30) for n, image in enumerate(images)]
    assert [[face.track for face in r.faces] for r in results] == [[0]] * 8 + [[], [1]]
    still_face = next(analyzer.analyze(images[0])).faces[0]
    assert results[0].faces[0].probabilities == pytest.approx(still_face.probabilities, abs=0.02)
    with pytest.raises(mien.UsageError, match="later"):
        session.push(portrait, 500)
