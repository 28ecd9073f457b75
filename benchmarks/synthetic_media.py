"""Clips and photos for the benchmarks, made from a public-domain portrait or from footage."""

import shutil
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from mien.cli.demo import get_sample_image_path
from mien.media.images import read_image, write_image
from mien.media.sources import list_sources
from mien.media.video_writer import open_video_writer

FRAME_RATE_HZ = 25
DISTINCT_PHOTO_COUNT = 4
# The face takes up 44% of the portrait's side, so it is then 48 pixels high.
SMALL_PORTRAIT_SIDE_PX = 110


def load_portrait():
    return read_image(get_sample_image_path(), "portrait")[:512]


def render_scene(width, height, face_count, frame_index):
    """Render portraits that translate and roll in front of a textured background, with noise."""
    background = np.random.default_rng(0).integers(60, 200, (18, 32, 3), np.uint8)
    image = cv2.resize(background, (width, height), interpolation=cv2.INTER_CUBIC)
    side = min(height * 3 // 4, width * 4 // 5 // face_count)
    oscillation = np.sin(frame_index * np.pi / FRAME_RATE_HZ)
    face = cv2.resize(load_portrait(), (side, side))
    face = cv2.warpAffine(
        face, cv2.getRotationMatrix2D((side / 2, side), 4 * oscillation, 1), (side, side)
    )
    for index in range(face_count):
        x = round(index * side * 1.1 + side * 0.1 * (1 + oscillation))
        image[height // 8 : height // 8 + side, x : x + side] = face
    return cv2.add(image, np.random.default_rng(frame_index).integers(0, 8, image.shape, np.uint8))


def write_video(path: Path, width, height, face_count, duration_s):
    """Encode two seconds of video, and repeat their packets for `duration_s`."""
    cycle_path = path.with_stem("cycle")
    with open_video_writer(cycle_path) as write_frame:
        for frame_index in range(2 * FRAME_RATE_HZ):
            write_frame(
                frame_index / FRAME_RATE_HZ, render_scene(width, height, face_count, frame_index)
            )
    with av.open(path, "w") as output:
        for start_s in range(0, duration_s, 2):
            with av.open(cycle_path) as source:
                if not output.streams:
                    output.add_stream_from_template(source.streams[0])
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.pts = packet.dts = packet.pts + round(start_s / packet.time_base)
                    packet.stream = output.streams[0]
                    output.mux(packet)
    return path


def write_photos(directory: Path, width, height, count):
    directory.mkdir()
    for index in range(count):
        path = directory / f"{index}.jpg"
        if index < DISTINCT_PHOTO_COUNT:
            write_image(render_scene(width, height, 1, index), path)
        else:
            shutil.copy(path.with_stem(str(index % DISTINCT_PHOTO_COUNT)), path)
    return directory


def write_small_faces(path: Path, width, height, face_count):
    """Write a photo with one large face, and with `face_count` small ones along its right edge."""
    image, side = render_scene(width, height, 1, 0), SMALL_PORTRAIT_SIDE_PX
    portrait = cv2.resize(load_portrait(), (side, side), interpolation=cv2.INTER_AREA)
    for index in range(face_count):
        x, y = width - 2 * side - 7 * index, index * height // face_count
        image[y : y + side, x : x + side] = portrait
    write_image(image, path)
    return path


def write_tiled_footage(
    path: Path, footage: Path, width, height, column_count, row_count, duration_s
):
    """Scale the center of `footage` to fill each tile. Each is 5 frames ahead of the last."""
    tile_width, tile_height = width // column_count, height // row_count
    frame_count, tile_count = duration_s * FRAME_RATE_HZ, column_count * row_count
    tiles = []
    for frame in islice(list_sources(footage)[0].iter_frames(), frame_count):
        image = frame.get_rgb()
        scale = min(image.shape[1] / tile_width, image.shape[0] / tile_height)
        size = round(scale * tile_width), round(scale * tile_height)
        x, y = (image.shape[1] - size[0]) // 2, (image.shape[0] - size[1]) // 2
        tiles.append(image[y : y + size[1], x : x + size[0]])
    with open_video_writer(path) as write_frame:
        for index in range(frame_count):
            scaled_tiles = [
                cv2.resize(tiles[(index + 5 * tile) % len(tiles)], (tile_width, tile_height))
                for tile in range(tile_count)
            ]
            rows = [
                cv2.hconcat(scaled_tiles[i : i + column_count])
                for i in range(0, tile_count, column_count)
            ]
            write_frame(index / FRAME_RATE_HZ, cv2.vconcat(rows))
    return path
