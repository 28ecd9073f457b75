import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mien import Box, FrameResult
from mien.core.attributes import ATTRIBUTES
from mien.core.batch import Predictions
from mien.detection.multiscale import create_default_detection
from mien.pipeline.embeddings import hold_colors
from mien.pipeline.stages import build_result
from mien.tables.schema import build_columns, iter_rows
from mien.temporal.baseline import apply_baseline
from mien.temporal.frames import FramePredictions, TrackedFace
from mien.tracking import persons
from mien.tracking.persons import PersonGallery, assign_persons, describe_colors

CLASSES = ("neutral", "happiness")
FRAMES_PER_SHOT = 10


def build_face(track, angle_rad, gray_level=100, quality="ok", smile=0.1):
    """The cosine similarity of two faces is the cosine of the difference of their angles."""
    face = TrackedFace(track, Box(0, 0, 9, 9), 0.9, quality, np.full(96, gray_level, np.float32))
    return face, [np.cos(angle_rad), np.sin(angle_rad)], [1 - smile, smile]


def build_frames(*shots):
    frames = []
    for index, shot in enumerate(shot for shot in shots for _ in range(FRAMES_PER_SHOT)):
        faces, embeddings, probabilities = ([face[part] for face in shot] for part in range(3))
        data = {"embedding": np.array(embeddings), "probabilities": np.array(probabilities)}
        result = FrameResult("a", index, index / FRAMES_PER_SHOT)
        frames.append(FramePredictions(result, faces, Predictions(data), Predictions(data)))
    return frames


def get_shot_persons(*shots):
    frames = list(assign_persons(build_frames(*shots)))[::FRAMES_PER_SHOT]
    return [frame.predictions.data["person"].tolist() if frame.faces else [] for frame in frames]


def test_tracks_are_joined_across_cuts_gaps_and_swapped_tiles():
    assert get_shot_persons(
        [build_face(0, 0)], [build_face(1, 2)], [], [build_face(2, 2.1), build_face(3, 0.1)]
    ) == [[0], [1], [], [1, 0]]


def test_similar_faces_are_joined_only_if_their_colors_match():
    shots = [build_face(0, 0)], [build_face(1, 0.85, gray_level=130)], [build_face(2, -0.85)]
    assert get_shot_persons(*shots) == [[0], [1], [0]]


def test_track_whose_expression_changes_after_a_gap_is_joined():
    shots = [build_face(0, 0)], [], [build_face(1, 0.9)], [build_face(1, 1.7)]
    assert get_shot_persons(*shots) == [[0], [], [0], [0]]


def test_view_between_color_samples_is_compared_with_the_latest_colors():
    frames = build_frames([build_face(0, 0)], [build_face(1, 2)], [build_face(1, 0.85)])
    for frame in frames[FRAMES_PER_SHOT + 1 :]:
        frame.faces[0] = frame.faces[0]._replace(colors=None)
    assert [
        list(assign_persons(inputs))[-1].predictions.data["person"].tolist()
        for inputs in (frames, hold_colors(frames))
    ] == [[1], [0]]


def test_low_quality_faces_are_not_joined():
    shots = [build_face(0, 0, quality="small")], [build_face(1, 0, quality="small")]
    assert get_shot_persons(*shots) == [[0], [1]]


@given(st.lists(st.sets(st.integers(0, 4)), min_size=1, max_size=6))
def test_identical_faces_in_one_frame_are_different_persons(shot_tracks):
    shots = [[build_face(track, 0) for track in tracks] for tracks in shot_tracks]
    assert [len(set(row)) for row in get_shot_persons(*shots)] == list(map(len, shot_tracks))


def test_gallery_size_is_bounded(monkeypatch):
    monkeypatch.setattr(persons, "_MAX_PERSONS", 2)
    monkeypatch.setattr(persons, "_MAX_TRACKS", 3)
    gallery = PersonGallery()
    for track in range(6):
        gallery.assign_block(build_frames([build_face(track, 2 * track)]))
    assert (list(gallery._views), list(gallery._person_by_track)) == ([4, 5], [3, 4, 5])


def test_baseline_carries_over_to_a_later_track_of_the_person():
    frames = build_frames([build_face(0, 0)], [build_face(1, 0, smile=0.9)])
    *_, last_frame = apply_baseline(assign_persons(frames), 0.5, CLASSES)
    assert last_frame.predictions.data["baseline_s"].tolist() == [0.5]


def test_result_has_an_integer_person_and_no_embedding():
    attributes = [ATTRIBUTES["probabilities"], ATTRIBUTES["person"]]
    frame = next(assign_persons(build_frames([build_face(7, 0)])))
    result = build_result(frame, CLASSES, attributes)
    assert (result.faces[0].person, result.faces[0].embedding) == (0, None)
    assert type(next(iter_rows(result))["person"]) is int
    assert build_columns(CLASSES, attributes)["person"] is int


def test_colors_cover_the_chest_and_not_the_background():
    image, face = np.zeros((300, 300, 3), np.uint8), create_default_detection(Box(110, 60, 80, 80))
    image[:, :100] = 255
    assert not describe_colors(image, face).any()
    image[150:] = 255
    assert describe_colors(image, face).mean() > 60
