"""Multiscale face detection: proposals from a downscaled image, then refinement of each one.

Refinement always presents a face to the detector at one size. That makes boxes consistent across
large photos, video frames and pre-cropped faces, and it rejects false proposals.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, compress, product

import cv2
import numpy as np

from mien.core.geometry import Box
from mien.detection.alignment import warp_square_crop
from mien.detection.base import Detection, Detector
from mien.errors import TooManyFacesError
from mien.utils.typing import ImageArray

MAX_FACES = 2000
MIN_SCORE = 0.7
_MIN_PROPOSAL_SCORE = 0.4
_MIN_PLAUSIBLE_SCORE = 0.5
NMS_OVERLAP = 0.6

_PROPOSAL_SIDE_PX = 480
_MAX_DOWNSCALE = 2.5
_ROI_RELATIVE_SCALE = 0.625
_ROI_COARSEST_SIDE_PX = 320
_COARSEST_SIDE_PX = 128
_MAX_PENULTIMATE_SIDE_PX = 896
_TILE_SIDE_PX = 1280
_TILE_OVERLAP_PX = 96
_WINDOW_SIDE_PX = 128
_WINDOW_SCALE = 1.6
_WINDOW_BATCH_SIZE = 32
# Exact anti-aliasing of a larger window takes as long as the detector does.
_MAX_EXACT_WINDOW_SIDE_PX = 320

# The median face in FER2013's training images, as fractions of the image's side.
_DEFAULT_DETECTION = Detection(
    Box(0.1, 0.0, 0.8, 1.0),
    np.array([[0.31, 0.39], [0.69, 0.39], [0.5, 0.59], [0.34, 0.75], [0.66, 0.75]]),
    None,
)


def propose_faces(detector: Detector, image: ImageArray, reduction: int = 1) -> list[Box]:
    """Return candidate boxes from the full image, for refinement.

    `reduction` is the factor by which `image` has already been downscaled from the original.
    """
    scale = reduction * _compute_proposal_scale(reduction * max(image.shape[:2]))
    return [face.box for face in _detect_in_pyramid(detector, image, scale, _COARSEST_SIDE_PX)]


def has_small_face(
    detector: Detector, image: ImageArray, proposals: Iterable[Box], min_height_px: float
) -> bool:
    """Return whether a proposal under `min_height_px` may prove a face at a higher resolution."""
    boxes = (box for box in proposals if box.height < min_height_px)
    faces = _detect_in_windows(detector, image, boxes, 0)
    return any(face and (face.score or 0) >= _MIN_PLAUSIBLE_SCORE for face in faces)


def propose_faces_in_roi(detector: Detector, image: ImageArray, roi: Box) -> list[Box]:
    """Return candidate boxes inside `roi`, which has integer coordinates, in image pixels.

    Runs at a lower resolution than `propose_faces`, so small faces in a large `roi` are missed.
    """
    x, y, width, height = map(int, roi)
    relative_scale = min(1, _ROI_RELATIVE_SCALE * math.sqrt(image[..., 0].size / roi.area))
    scale = relative_scale * _compute_proposal_scale(max(image.shape[:2]))
    region = image[y : y + height, x : x + width]
    faces = _detect_in_pyramid(detector, region, scale, _ROI_COARSEST_SIDE_PX)
    return [face.scale_and_translate(1, x, y).box for face in faces]


def refine_detections(
    detector: Detector, image: ImageArray, proposals: Iterable[Box]
) -> list[Detection]:
    """Return the faces at or near `proposals`, from left to right."""
    faces = refine_proposals(detector, image, list(proposals))
    return sorted(apply_nms(face for face in faces if face), key=lambda face: face.box.x)


def detect_faces(detector: Detector, image: ImageArray) -> list[Detection]:
    """Return every face in an RGB image, from left to right."""
    return refine_detections(detector, image, propose_faces(detector, image))


def detect_cropped_face(detector: Detector, image: ImageArray) -> list[Detection]:
    """Return the one face of a pre-cropped image, or no face if the image is blank."""
    height, width = image.shape[:2]
    if is_blank(image):
        return []
    default = create_default_detection(Box(0, 0, width, height))
    face = refine_proposal(detector, image, default.box)
    return [face if face and face.box.height > default.box.height / 3 else default]


def create_default_detection(box: Box) -> Detection:
    """Return an upright frontal face that fills `box`, with no score."""
    side, (x, y) = max(box.width, box.height), box.center
    return _DEFAULT_DETECTION.scale_and_translate(side, x - side / 2, y - side / 2)


def is_blank(image: ImageArray) -> bool:
    """Return whether the luminance is uniform, apart from outliers."""
    low, high = np.percentile(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), [1, 99])
    return bool(high - low < 8)


def _detect_in_pyramid(
    detector: Detector, image: ImageArray, scale: float, coarsest_side_px: int
) -> list[Detection]:
    """Detect at `scale`, then at coarser levels until one fits within `coarsest_side_px`."""
    image_side, level = max(image.shape[:2]), _resize_image(image, scale)
    faces: list[Detection] = []
    while True:
        level_side = max(level.shape[:2])
        for rows, columns in product(*map(_split_into_tiles, level.shape[:2])):
            faces += [
                face.scale_and_translate(1, columns.start, rows.start).scale_and_translate(
                    image_side / level_side
                )
                for face in detector.detect(level[rows, columns], _MIN_PROPOSAL_SCORE)
            ]
            if len(faces) > MAX_FACES and len(faces := apply_nms(faces)) > MAX_FACES:
                raise TooManyFacesError(f"it shows more than the limit of {MAX_FACES:,} faces")
        if level_side <= coarsest_side_px:
            return apply_nms(faces)
        # Each coarser level detects the faces that were too large at the previous one.
        next_side = level_side / 4 if level_side > _MAX_PENULTIMATE_SIDE_PX else _COARSEST_SIDE_PX
        level = _resize_image(level, next_side / level_side)


def _compute_proposal_scale(side: int) -> float:
    return float(min(max(_PROPOSAL_SIDE_PX / side, 1 / _MAX_DOWNSCALE), 2))


def refine_proposal(
    detector: Detector, image: ImageArray, proposal: Box, roll_rad: float = 0.0
) -> Detection | None:
    """Return the face at `proposal`, from a window that is rotated by `roll_rad`."""
    return refine_proposals(detector, image, [proposal], roll_rad)[0]


def refine_proposals(
    detector: Detector, image: ImageArray, proposals: Sequence[Box], roll_rad: float = 0.0
) -> list[Detection | None]:
    """Return `refine_proposal` of each proposal, from batched calls of the detector."""
    faces = list(_detect_in_windows(detector, image, proposals, roll_rad))
    resized_boxes = {
        index: face.box
        for index, (face, proposal) in enumerate(zip(faces, proposals, strict=True))
        if face and not 0.8 < face.box.height / proposal.height < 1.25
    }
    resized_faces = _detect_in_windows(detector, image, resized_boxes.values(), roll_rad)
    for index, face in zip(resized_boxes, resized_faces, strict=True):
        faces[index] = face
    return [face if face and (face.score or 0) >= MIN_SCORE else None for face in faces]


def _detect_in_windows(
    detector: Detector, image: ImageArray, boxes: Iterable[Box], roll_rad: float
) -> Iterator[Detection | None]:
    """Yield the detection that best matches each box, from a fixed-size window around it."""
    for batch in batched(boxes, _WINDOW_BATCH_SIZE, strict=False):
        windows = [_extract_window(image, box, roll_rad) for box in batch]
        detections = detector.detect_batch(windows, _MIN_PROPOSAL_SCORE)
        for box, faces in zip(batch, detections, strict=True):
            yield _select_window_face(image, box, roll_rad, faces)


def _get_window_side(box: Box) -> float:
    return _WINDOW_SCALE * max(box.height, box.width)


def _extract_window(image: ImageArray, box: Box, roll_rad: float) -> ImageArray:
    side = _get_window_side(box)
    approximate = side > _MAX_EXACT_WINDOW_SIDE_PX
    return warp_square_crop(
        image, box.center, side, _WINDOW_SIDE_PX, roll_rad, cv2.BORDER_CONSTANT, approximate
    )


def _select_window_face(
    image: ImageArray, box: Box, roll_rad: float, window_faces: list[Detection]
) -> Detection | None:
    """Return, in image pixels, the one of `window_faces` that best matches `box`."""
    side, (x, y) = _get_window_side(box), box.center
    bounds = Box(0, 0, image.shape[1], image.shape[0])
    faces = [
        face.scale_and_translate(side / _WINDOW_SIDE_PX, x - side / 2, y - side / 2)
        for face in window_faces
    ]
    if roll_rad:
        faces = [face.rotate_about((x, y), roll_rad) for face in faces]
    matches = [
        face
        for face in faces
        if face.box.compute_overlap(box) > 0.4 and face.box.compute_overlap(bounds)
    ]
    return max(
        matches, key=lambda face: face.box.compute_iou(box) * (face.score or 0), default=None
    )


def apply_nms(faces: Iterable[Detection]) -> list[Detection]:
    """Apply non-maximum suppression by intersection over the smaller area."""
    ranked = sorted(faces, key=lambda face: face.score or 0, reverse=True)
    if len(ranked) < 2:
        return ranked
    x_ranges = np.array([(face.box.x, face.box.x + face.box.width) for face in ranked])
    keep_mask = np.zeros(len(ranked), bool)
    for index, face in enumerate(ranked):
        overlaps_in_x = (x_ranges[:, 0] < x_ranges[index, 1]) & (x_ranges[:, 1] > face.box.x)
        keep_mask[index] = all(
            face.box.compute_overlap(ranked[other_index].box) <= NMS_OVERLAP
            for other_index in np.flatnonzero(keep_mask & overlaps_in_x)
        )
    return list(compress(ranked, keep_mask))


def _split_into_tiles(length: int) -> list[slice]:
    """Return equal overlapping slices, which bound the detector's memory for any image size."""
    tile_count = max(1, math.ceil((length - _TILE_OVERLAP_PX) / (_TILE_SIDE_PX - _TILE_OVERLAP_PX)))
    step = math.ceil((length - _TILE_OVERLAP_PX) / tile_count)
    return [slice(i * step, (i + 1) * step + _TILE_OVERLAP_PX) for i in range(tile_count)]


def _resize_image(image: ImageArray, scale: float) -> ImageArray:
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    # OpenCV's area averaging is fast only at integer factors, so halve first and then interpolate.
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5))
    return np.asarray(cv2.resize(image, size))
