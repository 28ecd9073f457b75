"""Test data: two public-domain portraits, and builders of synthetic files."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
import skimage.data
from PIL import Image

from mien.cli.demo import get_sample_image_path

PATTERNS = ("bars", "rings", "stripes")


@cache
def load_astronaut():
    """Eileen Collins, smiling, 256x256. Her face is about 90x110 at (82, 62)."""
    return np.ascontiguousarray(skimage.data.astronaut()[:256, 96:352])


@cache
def load_hopper():
    """Grace Hopper, with her face at the position and size of the astronaut's."""
    with Image.open(get_sample_image_path()) as image:
        return np.asarray(image.crop((10, -25, 522, 487)).resize((256, 256)))


def create_blank_image(height=256, width=256):
    return np.full((height, width, 3), 120, np.uint8)


def paste_image(canvas, image, x, y=0):
    canvas[y : y + len(image), x : x + image.shape[1]] = image
    return canvas


def create_panning_frames(portrait, frame_count):
    """Return 400x256 frames in which `portrait` moves right by 2 px per frame."""
    return [
        paste_image(create_blank_image(256, 400), portrait, 2 * index)
        for index in range(frame_count)
    ]


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def write_clip(
    path, frames, times_ms=None, codec="libx264", options=None, muxer_options=None, prepare=None
):
    """Encode at 25 fps, or at `times_ms`. `prepare` can configure the stream before encoding."""
    with av.open(str(path), "w", options=muxer_options) as container:
        stream = container.add_stream(codec, 25, options=options or {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.bit_rate = 2_000_000
        if times_ms:
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if times_ms:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def create_pattern(label, view_deg, seed):
    """Return a synthetic 48x48 crop. Texture encodes the class, and brightness slope the view."""
    y, x = np.mgrid[-24:24, -24:24]
    rng = np.random.default_rng(seed)
    wave = {"bars": x, "stripes": y, "rings": np.hypot(x, y)}[label]
    gray = 128 + 50 * np.sin(wave * 0.7 + rng.uniform(0, 1)) + x * view_deg / 25
    gray = (gray + rng.normal(0, 6, gray.shape)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)


def write_pattern_dataset(root):
    lines = ["path,label,subject,view"]
    for label in PATTERNS:
        for subject_index in range(8):
            for view_deg in (-45, 45):
                name = f"images/{label}/{subject_index}_{view_deg}.png"
                save_image(root / name, create_pattern(label, view_deg, len(lines)))
                lines.append(f"{name},{label},p{subject_index},{view_deg}")
    (root / "labels.csv").write_text("\n".join(lines) + "\n")
    return root / "labels.csv"


# A square that is red above and blue below, with a green nose that protrudes toward +z.
MESH = """#VRML V2.0 utf8
Shape { appearance Appearance { texture ImageTexture { url "texture.bmp" } }
geometry IndexedFaceSet {
  texCoord TextureCoordinate { point [ 0 0, 0.4 0, 0.4 1, 0 1, # the square
    0.9 0.5 ] }
  coord Coordinate { point [ 0 0 9, -5 -5 5, 5 -5 5, 5 5 5, -5 5 5, -1 -1 5, 1 -1 5, 0 1 5 ] }
  coordIndex [ 1, 2, 3, 4, -1, 5, 6, 0, -1, 6, 7, 0, -1, 7, 5, 0 ]
  texCoordIndex [ 0, 1, 2, 3, -1, 4, 4, 4, -1, 4, 4, 4, -1, 4, 4, 4 ]
} }"""


def write_mesh_scan(stem, texture=None):
    """Write a mesh and its texture in BU-3DFE's format."""
    if texture is None:
        texture = create_blank_image(64, 64)
        texture[:32], texture[32:], texture[:, 40:] = (255, 0, 0), (0, 0, 255), (0, 255, 0)
    save_image(stem.with_suffix(".bmp"), texture)
    stem.with_suffix(".wrl").write_text(MESH)
