from itertools import permutations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import create_blank_image, load_astronaut, load_hopper, paste_image

from mien import Box
from mien.detection.multiscale import create_default_detection
from mien.tracking.assignment import solve_assignment
from mien.tracking.scene_change import SceneChangeDetector
from mien.tracking.tracker import Tracker


def collect_track_ids(analyzer, images, rate_hz=25):
    session = analyzer.session()
    results = (session.push(image, index / rate_hz) for index, image in enumerate(images))
    return [[face.track for face in result.faces] for result in results]


@given(st.lists(st.floats(0, 1), min_size=9, max_size=9))
def test_assignment_has_minimum_cost(values):
    costs = np.reshape(values, (3, 3))
    columns = solve_assignment(costs)
    expected = min(costs[range(3), order].sum() for order in permutations(range(3)))
    assert sum(costs[pair] for pair in columns.items()) == pytest.approx(expected)


def test_assignment_omits_forbidden_pairs():
    assert solve_assignment(np.array([[np.inf, 0.2], [np.inf, 0.1], [np.inf] * 2])) == {1: 1}
    assert solve_assignment(np.empty((2, 0))) == {}


def test_head_moving_over_checkerboard_keeps_one_track(analyzer, portrait):
    rows, columns = np.indices((256, 400)) // 25
    background = np.repeat(np.where((rows + columns) % 2, 35, 225)[..., None], 3, 2)
    mask = cv2.ellipse(np.zeros((256, 256), np.uint8), (127, 115), (48, 64), 0, 0, 360, 1, -1) > 0
    images = []
    for index in range(20):
        image, x = background.astype(np.uint8), round(72 + 70 * np.sin(index / 4))
        image[:, x : x + 256][mask] = portrait[mask]
        images.append(image)
    assert collect_track_ids(analyzer, images) == [[0]] * 20


def test_sudden_head_tilt_keeps_the_track(analyzer, portrait):
    angles_deg = [0, 0, 0, 1, 4, 12, 24, 30, 18, 4]
    images = [
        cv2.warpAffine(portrait, cv2.getRotationMatrix2D((128, 180), angle_deg, 1), (256, 256))
        for angle_deg in angles_deg
    ]
    assert collect_track_ids(analyzer, images, 12) == [[0]] * len(images)


def test_replaced_call_tile_starts_a_track(analyzer, portrait, other_portrait):
    """The tile is too small a part of the frame for a scene cut."""
    tiles = [portrait[::2, ::2]] * 3 + [other_portrait[::2, ::2]] * 3
    images = [paste_image(create_blank_image(360, 640), tile, 100, 100) for tile in tiles]
    assert collect_track_ids(analyzer, images) == [[0]] * 3 + [[1]] * 3


@pytest.mark.parametrize(("abruptness", "expected_track"), [(0.5, 0), (1, 1)])
def test_unrelated_appearance_ends_a_track_after_a_possible_cut(abruptness, expected_track):
    images = np.random.default_rng(0).integers(0, 256, (2, 200, 200), np.uint8)
    tracker, faces = Tracker(), [create_default_detection(Box(50, 50, 100, 100))]
    tracker.update_tracks(images[0], faces, 0, {})
    tracker.record_changes(lambda _: abruptness)
    assert list(tracker.update_tracks(images[1], faces, 0.04, {})) == [expected_track]


def test_velocity_separates_identical_faces_that_cross():
    tracker, image = Tracker(), np.zeros((200, 600), np.uint8)
    for step in range(20):
        xs = (20 * step, 390 - 20 * step)
        faces = [create_default_detection(Box(x, 40, 100, 100)) for x in xs]
        tracked_faces = tracker.update_tracks(image, faces, step / 25, {})
        assert [tracked_faces[track].box.x for track in (0, 1)] == [f.box.x for f in faces]


@given(st.lists(st.tuples(st.integers(-2, 2), st.booleans(), st.booleans()), max_size=6))
def test_track_id_never_switches_under_motion_occlusion_and_swaps(steps):
    heads = [
        cv2.cvtColor(portrait[20:220, 55:200], cv2.COLOR_RGB2GRAY)
        for portrait in (load_astronaut(), load_hopper())
    ]
    tracker, scene_changes, person_by_track, x = Tracker(), SceneChangeDetector(), {}, 110
    # Each shot lasts six frames: cuts in consecutive frames cannot be told from fast motion.
    frames = [step for step in steps for _ in range(6)]
    for frame_index, (dx, is_swapped, is_occluded) in enumerate(frames):
        x, image, faces = x + dx, np.full((200, 800), 120, np.uint8), {}
        for person in (0, 1)[is_occluded:]:
            left = x + 400 * (person ^ is_swapped)
            paste_image(image, heads[person], left)
            faces[person] = create_default_detection(Box(left + 17, 42, 110, 110))
        scene_changes.detect_cut(image)
        tracker.record_changes(scene_changes.measure_abruptness)
        matches = tracker.match_heads(image)
        unmatched_faces = [
            face
            for face in faces.values()
            if all(face.box.compute_iou(match.face.box) < 0.5 for match in matches.values())
        ]
        tracked_faces = tracker.follow_tracks(image, unmatched_faces, frame_index / 25, matches)
        assert len(tracked_faces) == len(faces)
        for track, face in tracked_faces.items():
            (person,) = (key for key in faces if faces[key].box.compute_iou(face.box) > 0.8)
            assert person_by_track.setdefault(track, person) == person
