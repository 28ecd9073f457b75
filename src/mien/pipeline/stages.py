"""The stages between a decoded frame and its result: align, batch, predict and build faces."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby

import numpy as np

from mien.core.attributes import ATTRIBUTES, Attribute
from mien.core.batch import Predictions
from mien.core.geometry import Box, CropSpec
from mien.detection.alignment import compute_crop_transform, crop_face, to_image_coordinates
from mien.detection.base import Detection
from mien.detection.quality import (
    assess_quality,
    create_thumbnail,
    has_motion_blur,
    refine_qualities,
)
from mien.inference.feature_predictor import ENCODING_OUTPUT
from mien.inference.model import Model
from mien.media.frame import Frame
from mien.results import Face, FrameResult
from mien.temporal.frames import FramePredictions, TrackedFace, get_row_slices, group_rows_by_track
from mien.temporal.windowing import iter_windows
from mien.tracking.persons import describe_colors
from mien.tracking.scheduler import DetectionScheduler
from mien.utils.typing import ImageArray

_MIN_TRACKED_FACE_SCORE = 0.1
# A photo is decoded at a reduced size only if this leaves each face so many pixels for each of its
# crop's, and so many in height.
_MIN_CROP_RESOLUTION = 0.8
_MIN_REDUCED_HEIGHT_PX = 48
# A temporal model's windows overlap by its context on both sides, so they are much longer.
_BLOCK_CONTEXTS = 12


@dataclass(frozen=True, slots=True)
class FrameCrops:
    """All that is kept of a frame: for each of `faces`, its detection and its crop.

    Attributes:
        result: Has no faces yet.
        is_reported: False for a frame that only shows a temporal model the motion in between.
        embedding_mask: For each face, whether to compute its embedding; None for all.
    """

    result: FrameResult
    faces: Sequence[TrackedFace] = ()
    detections: Sequence[Detection] = ()
    crops: Sequence[ImageArray] = ()
    is_reported: bool = True
    embedding_mask: Sequence[bool] | None = None

    @property
    def time_s(self) -> float | None:
        return self.result.time_s


def extract_faces(
    source: str,
    frame: Frame,
    scheduler: DetectionScheduler,
    model: Model,
    is_reported: bool = True,
    needs_colors: bool = False,
) -> FrameCrops:
    """Colors are described if `needs_colors` is set, and in each frame with a full detection."""
    spec = model.spec.crop
    if frame.time_s is None:
        min_height_px = max(_MIN_CROP_RESOLUTION * spec.size / spec.scale, _MIN_REDUCED_HEIGHT_PX)
        by_track, image, reduction = scheduler.process_photo(frame, min_height_px)
        is_detected = True
    else:
        (by_track, is_detected), reduction = scheduler.process_frame(frame), 1
        # Most video frames are never converted to RGB.
        image = frame.get_rgb() if spec.channels == 3 else frame.get_gray()
    bounds = Box(0, 0, image.shape[1], image.shape[0])
    needs_colors |= is_detected
    needs_colors &= frame.time_s is not None and has_output(model, "person")
    faces, detections, crops = [], [], []
    for track, detection in sorted(by_track.items()):
        crop, box = crop_face(image, detection, spec), detection.image_box
        visible_box = box.intersect_box(bounds)
        thumbnail = create_thumbnail(crop)
        quality = assess_quality(image, detection.box, visible_box.area / box.area, thumbnail)
        colors = describe_colors(frame.get_rgb(), detection) if needs_colors else None
        if reduction > 1:
            detection = detection.scale_and_translate(reduction)
            visible_box = Box(*(reduction * value for value in visible_box))
        is_blurred = quality == "ok" and has_motion_blur(thumbnail)
        faces.append(
            TrackedFace(
                track, visible_box.round_edges(), detection.score, quality, colors, is_blurred
            )
        )
        detections.append(detection)
        crops.append(crop)
    result = FrameResult(source, frame.index, frame.time_s, notice=frame.notice)
    return FrameCrops(result, faces, detections, crops, is_reported)


def has_output(model: Model, name: str) -> bool:
    return any(attribute.name == name for attribute in model.attributes)


def batch_frames(
    frames: Iterable[FrameCrops], model: Model
) -> Iterator[tuple[list[FrameCrops], slice]]:
    """Yield (frames, output_slice) for `predict_faces`. A batch is photos or one video.

    An image model's batches span tracks and photos. A temporal model's are windows of one source.
    """
    if model.crop_context_s:
        for _, source_frames in groupby(frames, lambda frame: frame.result.source):
            yield from iter_windows(
                source_frames, _BLOCK_CONTEXTS * model.crop_context_s, model.crop_context_s
            )
        return
    for _, similar_frames in groupby(frames, lambda f: f.time_s is not None and f.result.source):
        batch, size = [], 0
        for frame in similar_frames:
            batch.append(frame)
            # An empty frame counts too, so that results keep streaming.
            size += len(frame.faces) or 1
            if size >= model.batch_size:
                yield batch, slice(None)
                batch, size = [], 0
        if batch:
            yield batch, slice(None)


def predict_faces(
    model: Model, attributes: Sequence[Attribute], frames: Sequence[FrameCrops], output_slice: slice
) -> list[FramePredictions]:
    """Predict `attributes` for `frames[output_slice]`. A temporal model sees all frames."""
    if not model.crop_context_s:
        frames, output_slice = frames[output_slice], slice(None)
    predictions = _run_model(model, frames)
    face_scores = predictions.data.get("face")
    detections = [detection for frame in frames for detection in frame.detections]
    qualities = [face.quality for frame in frames for face in frame.faces]
    if detections:
        qualities = refine_qualities(qualities, predictions)
        predictions = _map_to_image(predictions, attributes, detections, model.spec.crop)
    results = []
    for frame, rows in zip(frames[output_slice], get_row_slices(frames)[output_slice], strict=True):
        if not frame.is_reported:
            continue
        pairs = zip(frame.faces, qualities[rows], strict=True)
        faces = [face._replace(quality=quality) for face, quality in pairs]
        frame_predictions = predictions[rows]
        if face_scores is not None:
            # The tracker can go on matching the spot that a face has left.
            is_present = face_scores[rows] >= _MIN_TRACKED_FACE_SCORE
            is_present |= np.array([not face.is_tracked for face in frame.detections], bool)
            if not is_present.all():
                faces = list(compress(faces, is_present))
                frame_predictions = frame_predictions[np.flatnonzero(is_present)]
        results.append(FramePredictions(frame.result, faces, frame_predictions, frame_predictions))
    return results


def build_result(
    frame: FramePredictions, classes: Sequence[str], attributes: Sequence[Attribute]
) -> FrameResult:
    """Report those of `attributes` that the frame has, and none of its other outputs."""
    if not frame.faces:
        return frame.result
    outputs: list[dict[str, object]] = [{} for _ in frame.faces]
    raw_outputs: list[dict[str, object]] = [{} for _ in frame.faces]
    for attribute in attributes:
        if (values := frame.predictions.data.get(name := attribute.name)) is None:
            continue
        for row, value in enumerate(attribute.convert_rows(values.tolist(), classes)):
            outputs[row][name] = value
        if attribute.is_smoothed:
            raw_rows = frame.raw_predictions.data[name].tolist()
            for row, value in enumerate(attribute.convert_rows(raw_rows, classes)):
                raw_outputs[row][name] = value
    faces = (
        Face(face.track, face.box, face.face_score, values, face.reported_quality, raw_values)
        for face, values, raw_values in zip(frame.faces, outputs, raw_outputs, strict=True)
    )
    return replace(frame.result, faces=tuple(faces))


def _run_model(model: Model, frames: Sequence[FrameCrops]) -> Predictions:
    """Return a row for each face of `frames`, in order."""
    if not (crop_list := [crop for frame in frames for crop in frame.crops]):
        return Predictions()
    crops = np.stack(crop_list)
    if frames[0].time_s is None:
        return model.predict(crops)
    if not model.crop_context_s:
        masks = (frame.embedding_mask or [True] * len(frame.crops) for frame in frames)
        return model.predict_frames(crops, np.array(list(chain.from_iterable(masks))))
    tracks = list(group_rows_by_track(frames))
    by_track = [model.predict_track(crops[rows], times_s) for rows, times_s in tracks]
    order = np.argsort(np.concatenate([rows for rows, _ in tracks]))
    return Predictions.concatenate(by_track)[order]


def _map_to_image(
    predictions: Predictions,
    attributes: Sequence[Attribute],
    detections: Sequence[Detection],
    spec: CropSpec,
) -> Predictions:
    """Keep the outputs that `attributes` need, with points and rotations moved to the image."""
    data = {name: values for name, values in predictions.data.items() if name == ENCODING_OUTPUT}
    for name in dict.fromkeys(attribute.derived_from or attribute.name for attribute in attributes):
        attribute = ATTRIBUTES[name]
        values = predictions.data[attribute.name]
        if attribute.kind == "points":
            pairs = zip(values, detections, strict=True)
            values = np.array([to_image_coordinates(points, face, spec) for points, face in pairs])
        elif attribute.is_crop_rotation:
            rolls_deg = [math.degrees(compute_crop_transform(face, spec)[2]) for face in detections]
            values = (values + rolls_deg + 180) % 360 - 180
        data[attribute.name] = values
    return Predictions(data)
