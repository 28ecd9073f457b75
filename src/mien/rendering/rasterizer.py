"""The renderer's two inner loops, compiled by Numba. Needs the `train` extra."""

import math

import numpy as np
from numba import njit

from mien.utils.typing import FloatArray, IntArray


@njit(nogil=True)
def rasterize_triangles(
    points: FloatArray, triangles: IntArray, values: FloatArray, value_indices: IntArray, size: int
) -> FloatArray:
    """Return (size, size, channels): the nearest triangle's value at each pixel center, or NaN.

    Args:
        points: (n, 3) x and y in pixels, and z, which increases toward the camera.
        triangles: (t, 3) indices into `points`.
        values: (m, channels) vertex attributes, interpolated across each triangle.
        value_indices: (t, 3) indices into `values`.
    """
    image = np.full((size, size, values.shape[1]), np.nan, np.float32)
    z_buffer = np.full((size, size), -np.inf)
    for triangle_index in range(len(triangles)):
        a = triangles[triangle_index, 0]
        b = triangles[triangle_index, 1]
        c = triangles[triangle_index, 2]
        ax, bx, cx = points[a, 0] - 0.5, points[b, 0] - 0.5, points[c, 0] - 0.5
        ay, by, cy = points[a, 1] - 0.5, points[b, 1] - 0.5, points[c, 1] - 0.5
        left, right = max(min(ax, bx, cx), 0.0), min(max(ax, bx, cx), size - 1.0)
        top, bottom = max(min(ay, by, cy), 0.0), min(max(ay, by, cy), size - 1.0)
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if not (left <= right and top <= bottom and abs(area) > 0):
            continue
        for y in range(math.ceil(top), int(bottom) + 1):
            for x in range(math.ceil(left), int(right) + 1):
                u = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                v = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                w = 1 - u - v
                z = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) >= -1e-6 and z > z_buffer[y, x]:
                    z_buffer[y, x] = z
                    for channel in range(values.shape[1]):
                        image[y, x, channel] = (
                            u * values[value_indices[triangle_index, 0], channel]
                            + v * values[value_indices[triangle_index, 1], channel]
                            + w * values[value_indices[triangle_index, 2], channel]
                        )
    return image


@njit(nogil=True, fastmath=True)
def compute_vertex_normals(points: FloatArray, triangles: IntArray) -> FloatArray:
    """Return (n, 3) unit vertex normals: the area-weighted means of the adjacent face normals."""
    normal_sums = np.zeros_like(points)
    for triangle_index in range(len(triangles)):
        a = triangles[triangle_index, 0]
        b = triangles[triangle_index, 1]
        c = triangles[triangle_index, 2]
        for k, i, j in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            component = (points[b, i] - points[a, i]) * (points[c, j] - points[a, j])
            component -= (points[b, j] - points[a, j]) * (points[c, i] - points[a, i])
            normal_sums[a, k] += component
            normal_sums[b, k] += component
            normal_sums[c, k] += component
    for vertex_index in range(len(normal_sums)):
        length = (
            math.sqrt(
                normal_sums[vertex_index, 0] ** 2
                + normal_sums[vertex_index, 1] ** 2
                + normal_sums[vertex_index, 2] ** 2
            )
            + 1e-12
        )
        for k in range(3):
            normal_sums[vertex_index, k] /= length
    return normal_sums
