"""Half-face mixing, which stops a network from memorizing the identities of a few subjects."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mien.utils.typing import FloatArray, IntArray

_MIX_PROBABILITY = 0.5
_CANDIDATE_COUNT = 16
_CONTROL_GRID_SIZE = 5
# Fractions of the image's side.
_SEAM_WIDTH = 0.04
_DISPLACEMENT_SIGMA = 0.012


def sample_pairs(
    indices: IntArray, labels: IntArray, yaws: FloatArray, rng: np.random.Generator
) -> IntArray:
    """For each of `indices`, return itself or another sample of its class with a similar yaw."""
    pair_indices = indices.copy()
    for row in np.flatnonzero(rng.random(len(indices)) < _MIX_PROBABILITY):
        index = indices[row]
        candidates = rng.choice(np.flatnonzero(labels == labels[index]), _CANDIDATE_COUNT)
        distances = np.abs(yaws[candidates] - yaws[index])
        pair_indices[row] = candidates[np.where(candidates == index, np.inf, distances).argmin()]
    return pair_indices


def mix_face_halves(upper_faces: Tensor, lower_faces: Tensor, rng: np.random.Generator) -> Tensor:
    """Blend two (batch, 1, size, size) batches at the middle row, then warp them elastically."""
    size, device = upper_faces.shape[-1], upper_faces.device
    x = (2 * torch.arange(size, device=device) + 1) / size - 1  # From -1 to 1.
    alpha = (x[:, None] / (2 * _SEAM_WIDTH)).sigmoid()
    faces = upper_faces.float().lerp(lower_faces.float(), alpha)
    shape = (len(faces), 2, _CONTROL_GRID_SIZE, _CONTROL_GRID_SIZE)
    displacements = torch.tensor(rng.normal(0, 2 * _DISPLACEMENT_SIGMA, shape)).to(x)
    # Bicubic interpolation is separable. Two matrix products are much faster than `interpolate`.
    identity = torch.eye(_CONTROL_GRID_SIZE, device=device)[None, None]
    basis = functional.interpolate(identity, (size, _CONTROL_GRID_SIZE), mode="bicubic")[0, 0]
    grid = basis @ displacements @ basis.T + torch.stack(torch.meshgrid(x, x, indexing="xy"))
    return functional.grid_sample(faces, grid.movedim(1, 3), "bicubic", "border", False)
