"""The ICT-FaceKit morphable model: one mesh with identity offsets and expression blendshapes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.neighbors import KDTree

from mien.errors import DatasetError
from mien.utils.typing import FloatArray, IntArray

LICENSE = "ICT-FaceKit Light, USC Institute for Creative Technologies. MIT licence."

# Vertex ranges. The vertices after the eyeballs are transparent (lashes, tear film) and dropped.
FACE, SKIN = slice(0, 6706), slice(0, 11248)
MOUTH, EYE_SOCKETS = slice(11248, 13294), slice(13294, 14062)
GUMS, TEETH = slice(14062, 17039), slice(17039, 21451)
EYEBALLS = (slice(21451, 22221), slice(23021, 23791))
VERTEX_COUNT = 23791
_IDENTITY_COUNT = 60


@dataclass(frozen=True, eq=False)
class HeadModel:
    """Coordinates are in centimeters: x to the image's right, y up and z toward the camera.

    Attributes:
        offsets: (identities + blendshapes, vertices, 3). Identity weights are standard normal;
            blendshape weights range from 0 to 1.
        landmark_indices: The vertex index of each of the 68 landmarks.
    """

    neutral: FloatArray
    triangles: IntArray
    offsets: FloatArray
    blendshape_names: tuple[str, ...]
    landmark_indices: IntArray

    @property
    def identity_count(self) -> int:
        return len(self.offsets) - len(self.blendshape_names)

    def compute_vertices(
        self, weights: FloatArray, vertex_range: slice = slice(None)
    ) -> FloatArray:
        """Return (..., vertices, 3) coordinates for (..., offsets) `weights`, identity first."""
        offsets = self.offsets[:, vertex_range]
        deltas = weights.astype(np.float32) @ offsets.reshape(len(offsets), -1)
        return np.asarray(self.neutral[vertex_range] + deltas.reshape(*weights.shape[:-1], -1, 3))

    @cached_property
    def landmark_model(self) -> HeadModel:
        """The same model with the 68 landmarks as its only vertices."""
        indices = self.landmark_indices
        offsets = np.ascontiguousarray(self.offsets[:, indices])
        return HeadModel(
            self.neutral[indices], self.triangles[:0], offsets, self.blendshape_names, indices[:0]
        )

    @cached_property
    def mirror_indices(self) -> IntArray:
        """For each skin vertex, the index of its counterpart across the plane x = 0."""
        skin = self.neutral[SKIN]
        return np.asarray(KDTree(skin).query(skin * (-1, 1, 1), return_distance=False)[:, 0])

    def build_weights(self, blendshapes: Mapping[str, float]) -> FloatArray:
        """Return a weight vector with zero identity. A name without _L or _R sets both sides."""
        values = [
            blendshapes.get(name, blendshapes.get(name.split("_")[0], 0))
            for name in self.blendshape_names
        ]
        return np.concatenate([np.zeros(self.identity_count), values])


def read_head_model(directory: Path) -> HeadModel:
    """Read a checkout of ICT-FaceKit, or a directory with the same arrays in model.npz."""
    try:
        packed_path = directory / "model.npz"
        if packed_path.exists():
            arrays = dict(np.load(packed_path))
        else:
            arrays = _read_obj_files(directory / "FaceXModel")
        offsets = np.concatenate([arrays["identity"][:_IDENTITY_COUNT], arrays["expression"]])
        triangles = arrays["triangles"]
        is_iris = (triangles >= EYEBALLS[0].stop) & (triangles < EYEBALLS[1].start)
        return HeadModel(
            arrays["neutral"][:VERTEX_COUNT].astype(np.float32),
            triangles[((triangles < VERTEX_COUNT) & ~is_iris).all(axis=1)].astype(np.int32),
            np.ascontiguousarray(offsets[:, :VERTEX_COUNT], np.float32),
            tuple(arrays["expression_names"].tolist()),
            arrays["landmarks68"],
        )
    except (OSError, KeyError, ValueError) as error:
        raise DatasetError(f"{directory}: cannot read the ICT-FaceKit model: {error}") from error


def _read_obj_files(directory: Path) -> dict[str, np.ndarray]:
    def read_vertices(name: str) -> FloatArray:
        text = (directory / f"{name}.obj").read_text()
        return np.loadtxt(re.findall(r"^v (.+)", text, re.MULTILINE), usecols=(0, 1, 2))

    base_name = "generic_neutral_mesh"
    names = sorted(path.stem for path in directory.glob("*.obj") if path.stem != base_name)
    identity_names = [name for name in names if name.startswith("identity")]
    blendshape_names = [name for name in names if name not in identity_names]
    lines = re.findall(r"^f (.+)", (directory / f"{base_name}.obj").read_text(), re.MULTILINE)
    polygons = [[int(corner.split("/")[0]) - 1 for corner in line.split()] for line in lines]
    triangles = [[p[0], *p[i : i + 2]] for p in polygons for i in range(1, len(p) - 1)]
    neutral = read_vertices(base_name)
    indices = json.loads((directory / "vertex_indices.json").read_text())
    return {
        "neutral": neutral,
        "triangles": np.array(triangles),
        "identity": np.stack([*map(read_vertices, identity_names[:_IDENTITY_COUNT])]) - neutral,
        "expression": np.stack([*map(read_vertices, blendshape_names)]) - neutral,
        "expression_names": np.array(blendshape_names),
        "landmarks68": np.array(indices["idx_to_landmark_verts"]),
    }
