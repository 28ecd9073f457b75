"""BU-3DFE: textured meshes of 100 subjects, rendered in the MPCNN paper's nine views."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import Dataset, Sample, compute_file_fingerprint
from mien.errors import DatasetError, MediaError
from mien.rendering.mesh import Camera, Mesh, render_mesh
from mien.rendering.vrml import read_mesh
from mien.utils.typing import ImageArray

NAME = "BU-3DFE"
VIEWS_DEG = (-90.0, -60.0, -45.0, -30.0, 0.0, 30.0, 45.0, 60.0, 90.0)

_LABELS = {
    "NE": "neutral",
    "HA": "happiness",
    "SU": "surprise",
    "SA": "sadness",
    "AN": "anger",
    "DI": "disgust",
    "FE": "fear",
}
_NAME_PATTERN = re.compile(rf"([FM]\d{{4}})_({'|'.join(_LABELS)})0[0-4][A-Z]{{2}}_F3D\.WRL")
_LICENSE = "Yin et al. 2006. By agreement with Binghamton University."
_IMAGE_SIZE = 256
_OVERSAMPLING = 2


@dataclass(frozen=True, slots=True)
class MeshView:
    """A mesh rendered at `yaw_deg`, scaled to the image height and centered."""

    mesh: Path
    texture: Path
    yaw_deg: float

    @property
    def fingerprint(self) -> str:
        mesh, texture = map(compute_file_fingerprint, (self.mesh, self.texture))
        return f"{mesh} {texture} {self.yaw_deg}"

    def read_image(self) -> ImageArray:
        mesh = _load_mesh(compute_file_fingerprint(self.mesh), self.mesh, self.texture)
        height = float(np.ptp(mesh.vertices[:, 1]))
        if height < 1e-9:
            raise MediaError(str(self.mesh), "the mesh has no height")
        camera = Camera((0, 0, 0), 1.05 * height, _IMAGE_SIZE * _OVERSAMPLING, self.yaw_deg)
        projected = camera.project_points(mesh.vertices)
        extreme_vertices = mesh.vertices[
            [*projected.argmin(axis=0)[:2], *projected.argmax(axis=0)[:2]]
        ]
        horizontal_center = extreme_vertices[::2].mean(axis=0)
        vertical_center = extreme_vertices[1::2].mean(axis=0)
        image = render_mesh(
            mesh,
            replace(
                camera, center=(horizontal_center[0], vertical_center[1], horizontal_center[2])
            ),
        )
        return np.asarray(
            cv2.resize(image, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_AREA)
        )


def read_dataset(files: list[Path]) -> Dataset | None:
    files_by_name = {(file.parent, file.name.upper()): file for file in files}
    samples = []
    for (directory, name), mesh in files_by_name.items():
        if match := _NAME_PATTERN.fullmatch(name):
            texture = files_by_name.get((directory, name.replace(".WRL", ".BMP")))
            if texture is None:
                raise DatasetError(f"{mesh}: its texture {mesh.stem}.bmp is missing.")
            samples += [
                Sample(
                    f"{mesh.stem} at {yaw_deg:g}",
                    MeshView(mesh, texture, yaw_deg),
                    _LABELS[match[2]],
                    subject=match[1],
                    view_deg=yaw_deg,
                    cropped=True,
                )
                for yaw_deg in VIEWS_DEG
            ]
    return Dataset(NAME, _LICENSE, EXPRESSIONS, tuple(samples)) if samples else None


@lru_cache(maxsize=4)
def _load_mesh(fingerprint: str, path: Path, texture: Path) -> Mesh:
    """Cache a mesh across its nine consecutive views. `fingerprint` invalidates an edited file."""
    return read_mesh(path, texture)
