"""A label lands on the time range and the face that its row names."""

import cv2
import numpy as np
import pytest
from support.builders import create_blank_image, paste_image, save_image, write_clip

from mien import DatasetError
from mien.core.geometry import CropSpec
from mien.datasets.face_cache import CropCache
from mien.datasets.loading import load_dataset
from mien.datasets.track_cache import TrackCache
from mien.detection.alignment import crop_face
from mien.detection.multiscale import detect_faces

CROP = CropSpec(48, 0.8)


def write_labels(directory, *lines):
    (directory / "labels.csv").write_text("\n".join(lines) + "\n")
    return directory / "labels.csv"


def identify_crops(crops, images, detector):
    """Return, for each crop, the index of the image whose face it matches best."""
    references = [crop_face(image, detect_faces(detector, image)[0], CROP) for image in images]
    return [
        int(np.argmax([np.corrcoef(crop.ravel(), other.ravel())[0, 1] for other in references]))
        for crop in crops
    ]


def test_rows_of_one_video_get_their_own_time_ranges(tmp_path, detector, portrait, other_portrait):
    write_clip(tmp_path / "a.mp4", [portrait] * 10 + [other_portrait] * 10)
    lines = "path;label;start_s;end_s", "a.mp4;late;0,4;0,8", "a.mp4;early;;0,4"
    dataset = load_dataset(write_labels(tmp_path, *lines))
    crops = CropCache(dataset.samples, CROP, detector).read_crops([0, 1])
    assert identify_crops(crops, [portrait, other_portrait], detector) == [1, 0]
    times_s = TrackCache(dataset.samples, CROP, 12.5, detector).read_track(0).times_s
    assert (times_s[0], times_s[-1]) == pytest.approx((0.4, 0.76))
    assert len(dataset.subjects) == 1


def test_track_selects_a_face_that_is_not_the_largest(
    analyzer, tmp_path, detector, portrait, other_portrait
):
    image = paste_image(create_blank_image(256, 480), portrait, 0)
    image = paste_image(image, cv2.resize(other_portrait, (192, 192)), 270)
    faces = next(analyzer.analyze(write_clip(tmp_path / "a.mp4", [image] * 4))).faces
    large, small = (face.track for face in sorted(faces, key=lambda face: face.box.x))
    lines = "path,label,track", f"a.mp4,x,{small}", f"a.mp4,y,{large}", "a.mp4,z,7"
    cache = CropCache(load_dataset(write_labels(tmp_path, *lines)).samples, CROP, detector)
    assert identify_crops(cache.read_crops([0, 1]), [portrait, other_portrait], detector) == [1, 0]
    assert "track 7 is not in view" in cache.extractions[2].error

    # A box overrides the track, in a video and in a photo.
    save_image(tmp_path / "a.png", image)
    box = ",".join(map(str, max(face.box for face in faces)))
    rows = f"a.mp4,x,{large},0.08s,{box}", f"a.png,x,{large},,{box}", "a.mp4,z,,,200,0,40,40"
    labels_path = write_labels(tmp_path, "path,label,track,apex,x,y,width,height", *rows)
    cache = CropCache(load_dataset(labels_path).samples, CROP, detector)
    assert identify_crops(cache.read_crops([0, 1]), [portrait, other_portrait], detector) == [1, 1]
    assert "no face is in view at x 200" in cache.extractions[2].error


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.mp4,x,2,1,", "not after start_s"),
        ("a.mp4,x,0:01,2,", "not seconds"),
        ("a.mp4,x,0,1,Ann", "not a number from the results"),
        ("a.png,x,0,1,", "not a video"),
    ],
)
def test_invalid_segment_is_named(tmp_path, row, message):
    (tmp_path / row.partition(",")[0]).touch()
    with pytest.raises(DatasetError, match=f"line 2: .*{message}"):
        load_dataset(write_labels(tmp_path, "path,label,start_s,end_s,person", row))
