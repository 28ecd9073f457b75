"""A reader for VRML 2 files with one textured `IndexedFaceSet`, as 3D scanners write them."""

import re
from pathlib import Path

import numpy as np

from mien.errors import MediaError
from mien.media.images import read_image
from mien.rendering.mesh import Mesh
from mien.utils.typing import FloatArray, IntArray


def read_mesh(path: Path, texture: Path) -> Mesh:
    try:
        text = re.sub(r"#.*", "", path.read_text(encoding="latin-1"))
        # Coordinate and TextureCoordinate both store their values in a field named `point`.
        vertices = _parse_field(text, r"\bCoordinate\s*\{\s*point", "Coordinate").reshape(-1, 3)
        uv_values = _parse_field(text, r"TextureCoordinate\s*\{\s*point", "TextureCoordinate")
        triangles = _triangulate_polygons(
            _parse_field(text, r"\bcoordIndex", "coordIndex"), len(vertices)
        )
        field = "texCoordIndex" if "texCoordIndex" in text else "coordIndex"
        uv_indices = _triangulate_polygons(_parse_field(text, field, field), len(uv_values) // 2)
        if uv_indices.shape != triangles.shape:
            raise ValueError("coordIndex and texCoordIndex do not match")
        # VRML's texture origin is at the bottom left.
        uv_coordinates = uv_values.reshape(-1, 2)[uv_indices] * (1, -1) + (0, 1)
    except (OSError, ValueError) as error:
        raise MediaError(str(path), f"not a textured VRML 2 mesh: {error}") from error
    return Mesh(vertices, triangles, uv_coordinates, read_image(texture, str(texture)))


def _parse_field(text: str, pattern: str, name: str) -> FloatArray:
    match = re.search(pattern + r"\s*\[([^\[\]]*)\]", text)
    if match is None:
        raise ValueError(f"it has no {name}")
    numbers = np.array(match[1].replace(",", " ").split(), float)
    if not (np.abs(numbers) < 1e9).all():
        raise ValueError(f"a number in {name} is out of range")
    return numbers


def _triangulate_polygons(numbers: FloatArray, vertex_count: int) -> IntArray:
    """Fan-triangulate polygons, each terminated by -1."""
    indices = np.concatenate([[-1], numbers]).astype(np.int64)
    positions = np.arange(len(indices))
    polygon_starts = np.maximum.accumulate(np.where(indices < 0, positions + 1, 0))
    third_positions = positions[(indices >= 0) & (positions >= polygon_starts + 2)]
    if not len(third_positions) or indices.max() >= vertex_count:
        raise ValueError("it has no faces, or a vertex index is out of range")
    return np.stack(
        [
            indices[polygon_starts[third_positions]],
            indices[third_positions - 1],
            indices[third_positions],
        ],
        axis=1,
    )
