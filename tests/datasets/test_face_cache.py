import stat
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support.builders import create_blank_image, load_astronaut

from mien.core.geometry import CropSpec
from mien.datasets import face_cache as crops
from mien.datasets.dataset import NAMED_APEXES, Apex, Sample
from mien.datasets.face_cache import CropCache
from mien.datasets.track_cache import TrackCache
from mien.media.frame import Frame

CROP = CropSpec(64, 1.1)


@dataclass
class SyntheticClip:
    """Five frames at 10 fps, from `start_s`. It counts how often it is decoded."""

    start_s: float = 0.0
    decode_count: int = 0

    @property
    def fingerprint(self):
        return str(self.start_s)

    def iter_frames(self):
        self.decode_count += 1
        return (Frame(index, self.start_s + index / 10, load_astronaut) for index in range(5))


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_non_persistent_caches_create_no_files(cache_directory, detector):
    samples = [Sample("face", load_astronaut(), "a")]
    assert CropCache(samples, CROP, detector, persistent=False).read_crops([0]).shape == (1, 64, 64)
    assert TrackCache(samples, CROP, 10, detector, persistent=False).read_track(0).crops.shape == (
        1,
        64,
        64,
    )
    assert not cache_directory.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX modes.")
def test_persistent_cache_is_readable_only_by_owner(cache_directory, detector):
    cache = CropCache([Sample("wall", create_blank_image(), "a")], CROP, detector)
    assert cache.extractions[0].is_blank
    directory = cache_directory / "crops"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {0o600}


def test_cached_track_is_reused_until_version_changes(detector, monkeypatch):
    clip = SyntheticClip()
    samples = [Sample("clip", clip, "a", apex=NAMED_APEXES["middle"])]
    first, second = (TrackCache(samples, CROP, 10, detector) for _ in range(2))
    assert clip.decode_count == 1
    assert (second.apexes_s, second.crop_counts) == ([pytest.approx(0.2)], [5])
    expected_face, cached_face = first.extractions[0].face, second.extractions[0].face
    assert (cached_face.box, cached_face.score) == (expected_face.box, expected_face.score)
    assert np.array_equal(cached_face.keypoints, expected_face.keypoints)
    monkeypatch.setattr(crops, "__version__", "99.0")
    TrackCache(samples, CROP, 10, detector)
    assert clip.decode_count == 2


def test_apex_is_on_file_timeline_if_video_starts_late(detector):
    sample = Sample("clip", SyntheticClip(start_s=2.0), "a")
    apexes = [
        Apex(3, "frame"),
        Apex(2.1, "s"),
        NAMED_APEXES["middle"],
        NAMED_APEXES["last"],
        Apex(0.3, "s"),
    ]
    tracks = TrackCache([replace(sample, apex=apex) for apex in apexes], CROP, 10, detector)
    assert tracks.apexes_s[:4] == pytest.approx([2.3, 2.1, 2.2, 2.4])
    assert "before its first frame: it has 5 frames, from 2.00" in tracks.extractions[4].error


def test_color_and_grayscale_crops_are_cached_separately(detector):
    samples = [Sample("face", load_astronaut(), "a")]
    gray, color = (
        CropCache(samples, CropSpec(64, 1.1, channels), detector).read_crops([0])
        for channels in (1, 3)
    )
    assert color.shape == (1, 64, 64, 3)
    assert color @ (0.299, 0.587, 0.114) == pytest.approx(gray, abs=2)
