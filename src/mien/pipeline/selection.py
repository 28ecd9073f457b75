"""Restricting an analysis to a region of the frame, or to its largest faces."""

from dataclasses import replace

from mien.core.geometry import Box
from mien.errors import MediaError
from mien.media.frame import Frame
from mien.pipeline.stages import FrameCrops
from mien.utils.typing import ImageArray


def crop_frame(frame: Frame, region: Box, source: str) -> Frame:
    """Return the part of `frame` that lies in `region`, whose edges are whole pixels."""
    x, y, width, height = map(int, region)

    def crop_image(image: ImageArray) -> ImageArray:
        if x >= image.shape[1] or y >= image.shape[0]:
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise MediaError(source, f"the region starts at {x},{y}, outside its {size} frame")
        return image[y : y + height, x : x + width]

    return Frame(
        frame.index,
        frame.time_s,
        lambda: crop_image(frame.get_rgb()),
        frame.estimated_frame_count,
        lambda: crop_image(frame.get_gray()),
        frame.notice,
    )


def translate_faces(frame: FrameCrops, region: Box) -> FrameCrops:
    """Move the faces from the region's coordinates to the frame's."""
    faces = [
        face._replace(box=face.box._replace(x=face.box.x + region.x, y=face.box.y + region.y))
        for face in frame.faces
    ]
    detections = [face.scale_and_translate(1, region.x, region.y) for face in frame.detections]
    return replace(frame, faces=faces, detections=detections)


def keep_largest_faces(frame: FrameCrops, max_faces: int) -> FrameCrops:
    by_area = sorted(range(len(frame.faces)), key=lambda row: -frame.faces[row].box.area)
    rows = sorted(by_area[:max_faces])
    return replace(
        frame,
        faces=[frame.faces[row] for row in rows],
        detections=[frame.detections[row] for row in rows],
        crops=[frame.crops[row] for row in rows],
    )
