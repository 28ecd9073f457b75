import numpy as np
import pytest

from mien.rendering.mesh import Camera, Mesh, render_mesh

SQUARE = np.array([[-1.0, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]])
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])


def test_frontal_quad_reproduces_texture():
    texture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    uv_coordinates = (SQUARE[:, :2] * (0.5, -0.5) + 0.5)[TRIANGLES]
    image = render_mesh(Mesh(SQUARE, TRIANGLES, uv_coordinates, texture), Camera((0, 0, 0), 2, 32))
    assert np.abs(image.astype(int) - texture).max() <= 1


@pytest.mark.parametrize(("yaw_deg", "expected_value"), [(0, 255), (180, 0)])
def test_depth_test_occludes_farther_surface(yaw_deg, expected_value):
    texture = np.array([[[255] * 3, [0] * 3]], np.uint8)
    mesh = Mesh(
        np.concatenate([SQUARE + np.array([0, 0, 0.5]), SQUARE]),
        np.concatenate([TRIANGLES, TRIANGLES + 4]),
        np.repeat([0.25, 0.75], 12).reshape(4, 3, 2),
        texture,
    )
    image = render_mesh(mesh, Camera((0, 0, 0), 4, 16, yaw_deg), background=9)
    assert (image[4:12, 4:12] == expected_value).all()
    assert (image == 9).all(axis=2).sum() == 16 * 16 - 8 * 8
