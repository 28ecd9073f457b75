"""Software rendering of a textured mesh from any viewpoint."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mien.utils.typing import FloatArray, ImageArray, IntArray


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    """x points to the right of the image, y up and z toward the camera.

    Attributes:
        vertices: (n, 3).
        triangles: (t, 3) indices into `vertices`.
        uv_coordinates: (t, 3, 2) UV coordinates, from 0 to 1 from the top left of `texture`.
    """

    vertices: FloatArray
    triangles: IntArray
    uv_coordinates: FloatArray
    texture: ImageArray


@dataclass(frozen=True, slots=True)
class Camera:
    """An orthographic camera that maps `span` units around `center` to `size` x `size` pixels.

    With a negative `yaw_deg`, the mesh's +z points to the left of the image. Rotations apply in the
    order pitch, yaw, roll.
    """

    center: tuple[float, float, float]
    span: float
    size: int
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0

    @property
    def rotation(self) -> FloatArray:
        """(3, 3), from the mesh's axes to x right, y up and z to the camera."""
        rotation_vectors = np.diag([self.pitch_deg, self.yaw_deg, self.roll_deg]) * math.pi / 180
        pitch, yaw, roll = (cv2.Rodrigues(vector)[0] for vector in rotation_vectors)
        return np.asarray(roll @ yaw @ pitch)

    def project_points(self, points: FloatArray) -> FloatArray:
        """Project (n, 3) points to x and y in pixels from the top left, and z toward the camera."""
        projection = self.rotation.T * (1, -1, 1) * self.size / self.span
        translation = (
            np.array([self.size / 2, self.size / 2, 0]) - np.array(self.center) @ projection
        )
        return np.asarray(
            points @ projection.astype(points.dtype) + translation.astype(points.dtype)
        )


def render_mesh(mesh: Mesh, camera: Camera, background: int = 128) -> ImageArray:
    """Return the (size, size, 3) image. It is unlit: the only shading is the texture's."""
    from mien.rendering.rasterizer import rasterize_triangles

    texel_coordinates = mesh.uv_coordinates.reshape(-1, 2) * mesh.texture.shape[1::-1] - 0.5
    texel_indices = np.arange(len(texel_coordinates)).reshape(-1, 3)
    texel_map = rasterize_triangles(
        camera.project_points(mesh.vertices),
        mesh.triangles,
        texel_coordinates,
        texel_indices,
        camera.size,
    )
    x, y = np.moveaxis(np.nan_to_num(texel_map), 2, 0)
    image = cv2.remap(mesh.texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    image[np.isnan(texel_map[..., 0])] = background
    return np.asarray(image, np.uint8)
