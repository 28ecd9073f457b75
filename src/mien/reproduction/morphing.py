"""Synthetic clips with known intensity, morphed between a neutral and an expressive image."""

from dataclasses import dataclass

import cv2
import numpy as np

from mien.core.geometry import Box
from mien.detection.alignment import warp_square_crop
from mien.utils.typing import FloatArray, ImageArray

RATE_HZ = 25

_FRAME_SIZE = 208
_FACE_HEIGHT = 130
_NEUTRAL_RANGE_S = (0.3, 0.5)
_TRANSITION_RANGE_S = (0.3, 1.0)
_HOLD_RANGE_S = (0.0, 0.4)
_DRIFT_FRACTION = 0.05
_DRIFT_ROLL_DEG = 5.0
_NOISE_STD = 3.0
_DISPLACEMENT_GRID_SIZE = 5
# The rows of the brows, the nose and the mouth, as fractions of the frame's height.
_REGION_ROWS = (0.37, 0.52, 0.66)


@dataclass(frozen=True, slots=True)
class Perturbation:
    """Departures from an aligned face whose parts move together.

    Attributes:
        displacement: The standard deviation of a smooth displacement field, as a fraction of the
            face's height. It is constant within a clip. Alignment would undo a plain translation,
            but cannot return every part to its usual position.
        max_delay_s: The brows, the nose and the mouth each lead or lag by up to this time.
    """

    displacement: float = 0.0
    max_delay_s: float = 0.0


NO_PERTURBATION = Perturbation()


@dataclass(frozen=True, slots=True)
class MorphedClip:
    """`frames` is (n, height, width, 3). `intensities` is each frame's mean blend weight, 0 to 1.

    `apex_s` is the midpoint of the hold phase.
    """

    frames: ImageArray
    times_s: FloatArray
    intensities: FloatArray
    apex_s: float


def generate_morphed_clip(
    neutral_image: ImageArray,
    apex_image: ImageArray,
    face_box: Box,
    seed: int,
    has_offset: bool,
    perturbation: Perturbation = NO_PERTURBATION,
) -> MorphedClip:
    """Generate neutral, onset and hold phases, and with `has_offset`, offset and neutral too.

    The images are framed alike, and `face_box` is the face in the neutral one. Both are warped
    toward each other by dense optical flow and blended. Head drift and pixel noise are added.
    """
    rng = np.random.default_rng(seed)
    times_s, intensities, apex_s = sample_intensity_curve(rng, has_offset)
    side = face_box.height * _FRAME_SIZE / _FACE_HEIGHT
    neutral_crop, apex_crop = (
        warp_square_crop(image, face_box.center, side, _FRAME_SIZE)
        for image in (neutral_image, apex_image)
    )
    forward_flow = _compute_optical_flow(neutral_crop, apex_crop)
    backward_flow = _compute_optical_flow(apex_crop, neutral_crop)
    grid = np.dstack(np.meshgrid(range(_FRAME_SIZE), range(_FRAME_SIZE))).astype(np.float32)
    # A separate generator keeps the timing, drift and noise equal for every perturbation.
    perturbation_rng = np.random.default_rng([seed, 1])
    displacements = _sample_displacements(perturbation_rng, perturbation.displacement)
    delays_s = perturbation.max_delay_s * perturbation_rng.uniform(-1, 1, len(_REGION_ROWS))
    region_alphas = np.interp(times_s[:, None] - delays_s, times_s, intensities)
    frames = []
    for alphas, drift in zip(region_alphas, _sample_drift_matrices(rng, times_s), strict=True):
        alpha = _build_alpha_map(alphas) if perturbation.max_delay_s else float(alphas[0])
        # The backward flow from the intermediate frame, to second order (Jiang et al. 2018).
        flow_to_neutral = alpha * (alpha * backward_flow - (1 - alpha) * forward_flow)
        flow_to_apex = (1 - alpha) * ((1 - alpha) * forward_flow - alpha * backward_flow)
        warped_neutral, warped_apex = (
            _remap_image(image, grid + flow)
            for image, flow in ((neutral_crop, flow_to_neutral), (apex_crop, flow_to_apex))
        )
        blend = _blend_images(warped_neutral, warped_apex, alpha)
        if perturbation.displacement:
            blend = _remap_image(blend, grid + displacements)
        drifted = cv2.warpAffine(
            blend, drift, (_FRAME_SIZE, _FRAME_SIZE), borderMode=cv2.BORDER_REPLICATE
        )
        noise = _NOISE_STD * rng.standard_normal((_FRAME_SIZE, _FRAME_SIZE), np.float32)
        frames.append(cv2.add(drifted, cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U))
    return MorphedClip(np.stack(frames), times_s, region_alphas.mean(axis=1), apex_s)


def sample_intensity_curve(
    rng: np.random.Generator, has_offset: bool
) -> tuple[FloatArray, FloatArray, float]:
    """Sample the frame times, the intensities and the apex time of one clip."""
    phase_ranges_s = (
        _NEUTRAL_RANGE_S,
        _TRANSITION_RANGE_S,
        _HOLD_RANGE_S,
        _TRANSITION_RANGE_S,
        _NEUTRAL_RANGE_S,
    )
    ends_s = np.cumsum([rng.uniform(*limits) for limits in phase_ranges_s])[
        : 5 if has_offset else 3
    ]
    times_s = np.arange(np.ceil(ends_s[-1] * RATE_HZ) + 1) / RATE_HZ
    linear = np.interp(times_s, ends_s, (0, 1, 1, 0, 0)[: len(ends_s)])
    return times_s, (1 - np.cos(np.pi * linear)) / 2, float(ends_s[1:3].mean())


def _sample_displacements(rng: np.random.Generator, fraction: float) -> FloatArray:
    """Return (size, size, 2) offsets in pixels, interpolated between random control points."""
    shape = (_DISPLACEMENT_GRID_SIZE, _DISPLACEMENT_GRID_SIZE, 2)
    offsets = fraction * _FACE_HEIGHT * rng.standard_normal(shape, np.float32)
    return np.asarray(cv2.resize(offsets, (_FRAME_SIZE,) * 2, interpolation=cv2.INTER_CUBIC))


def _build_alpha_map(region_alphas: FloatArray) -> FloatArray:
    """Return (size, size, 1) blend weights, interpolated between the regions' rows."""
    row_alphas = np.interp(np.linspace(0, 1, _FRAME_SIZE), _REGION_ROWS, region_alphas)
    return np.tile(row_alphas.astype(np.float32)[:, None, None], (1, _FRAME_SIZE, 1))


def _remap_image(image: ImageArray, positions: FloatArray) -> ImageArray:
    return np.asarray(
        cv2.remap(image, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    )


def _blend_images(start: ImageArray, end: ImageArray, alpha: float | FloatArray) -> ImageArray:
    if isinstance(alpha, float):
        return np.asarray(cv2.addWeighted(start, 1 - alpha, end, alpha, 0))
    return np.asarray(cv2.blendLinear(start, end, 1 - alpha, alpha))


def _compute_optical_flow(start: ImageArray, end: ImageArray) -> FloatArray:
    flow_estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    gray_images = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (start, end))
    return np.asarray(flow_estimator.calc(*gray_images, None))  # type: ignore[call-overload]


def _sample_drift_matrices(rng: np.random.Generator, times_s: FloatArray) -> list[FloatArray]:
    """Return one (2, 3) affine matrix per frame: slow oscillations in x, y and roll."""
    limits = np.array([*[_DRIFT_FRACTION * _FACE_HEIGHT / np.sqrt(2)] * 2, _DRIFT_ROLL_DEG])
    phases = times_s[:, None] / rng.uniform(2, 6, 3) + rng.random(3)
    oscillations = rng.uniform(0.3, 1, 3) * limits * np.sin(2 * np.pi * phases)
    return [
        cv2.getRotationMatrix2D((_FRAME_SIZE / 2, _FRAME_SIZE / 2), roll_deg, 1)
        + np.array([[0, 0, x], [0, 0, y]])
        for x, y, roll_deg in oscillations.tolist()
    ]
