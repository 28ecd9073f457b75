"""Training records: a padded crop with its labels, stored in NumPy shards."""

import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from mien.core.geometry import CropSpec
from mien.core.labels import EXPRESSIONS
from mien.detection.alignment import compute_crop_transform, crop_face, to_crop_coordinates
from mien.detection.base import Detection
from mien.models.multitask import ACTION_UNITS, LANDMARK_COUNT
from mien.utils.filesystem import atomic_write
from mien.utils.typing import FloatArray, ImageArray

MODEL_CROP = CropSpec(64, 0.8)
# Records are stored and augmented at a higher resolution, since every warp blurs them.
CROP = CropSpec(96, MODEL_CROP.scale)
# Large enough to contain `CROP` at any rotation.
PADDED_CROP = CROP.with_margin(24)
_SHARD_SIZE = 1000

type Records = np.ndarray

# A label that is unknown is NaN.
RECORD_DTYPE = np.dtype(
    [
        ("crop", "u1", (PADDED_CROP.size, PADDED_CROP.size)),
        # The index of the source photo in its dataset.
        ("source_index", "i4"),
        ("probabilities", "f4", len(EXPRESSIONS)),
        ("intensity", "f4"),
        ("action_units", "f4", len(ACTION_UNITS)),
        # Yaw, pitch, and the roll relative to the crop.
        ("angles_deg", "f4", 3),
        # The nominal yaw, which supervises the classifier's view head.
        ("view_deg", "f4"),
        # Fractions of the side of `CROP`, from its center.
        ("landmarks", "f4", (LANDMARK_COUNT, 2)),
        # The face mesh's x, y and depth, in the source photo's pixels.
        ("mesh", "f4", (LANDMARK_COUNT, 3)),
    ]
)


def create_record(
    image: ImageArray,
    detection: Detection,
    source_index: int,
    landmarks: FloatArray | None = None,
    angles_deg: FloatArray | None = None,
) -> Records:
    """Return one record. `landmarks` and `angles_deg` are given relative to `image`."""
    record = np.zeros((), RECORD_DTYPE)
    for name in (RECORD_DTYPE.names or ())[2:]:
        record[name] = np.nan
    record["crop"], record["source_index"] = crop_face(image, detection, PADDED_CROP), source_index
    if landmarks is not None:
        record["landmarks"] = to_crop_coordinates(landmarks[:, :2], detection, CROP)
    if angles_deg is not None:
        record["angles_deg"] = angles_deg - (
            0,
            0,
            math.degrees(compute_crop_transform(detection, CROP)[2]),
        )
    return record


def build_records(
    directory: Path, item_count: int, create_records: Callable[[int], Iterable[Records]]
) -> Records:
    """Return the records of items 0 to `item_count` - 1, memory-mapped from one file.

    Until that file exists, an interrupted call leaves shards in `directory` that the next reuses.
    """
    merged_path = directory.with_name(f"{directory.name}-{item_count}.npy")
    if not merged_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        shards = []
        for start in range(0, item_count, _SHARD_SIZE):
            indices = range(start, min(start + _SHARD_SIZE, item_count))
            path = directory / f"{indices.start:06}-{indices.stop:06}.npy"
            if not path.exists():
                records = [record for index in indices for record in create_records(index)]
                _save_records(path, np.array(records, RECORD_DTYPE))
                print(f"{directory.name}: {indices.stop:,} of {item_count:,}", flush=True)
            shards.append(np.load(path, mmap_mode="r"))
        _save_records(merged_path, np.concatenate(shards))
        shutil.rmtree(directory)
    return np.asarray(np.load(merged_path, mmap_mode="r"))


def _save_records(path: Path, records: Records) -> None:
    with atomic_write(path) as partial_path, partial_path.open("wb") as file:
        np.save(file, records)


def get_center_crops(records: Records) -> ImageArray:
    """Return the (n, size, size) crops of `records` as the network receives them in analysis."""
    margin = (PADDED_CROP.size - CROP.size) // 2
    return downscale_crops(records["crop"][:, margin:-margin, margin:-margin])


def downscale_crops(crops: ImageArray) -> ImageArray:
    """Convert crops of the size of `CROP` to that of `MODEL_CROP`."""
    return np.array([cv2.resize(crop, MODEL_CROP.shape) for crop in crops])
