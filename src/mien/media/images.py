"""Decoding and encoding of still and animated images, oriented as an image viewer shows them."""

import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, cast

import cv2
import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError

from mien.errors import MediaError, UsageError
from mien.media.frame import MAX_PIXELS, Frame
from mien.utils.typing import ImageArray

PillowImage = Image.Image

WRITABLE_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")

_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM")
_LAZY_LOADED_FORMATS = ("WEBP", "TIFF", "AVIF", "JPEG2000", "HEIF")
_LAZY_LOADED_SIGNATURES = re.compile(
    rb"RIFF....WEBP|II|MM|\xff\x4f|....jP  |....ftyp(he|avi|m[is]f)", re.DOTALL
)
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_NEW_SUBFILE_TYPE_TAG = 254
_EXIF_ORIENTATION_TAG = 0x0112
_UNDERFILLED_16_BIT_THRESHOLD = 64
_TRANSPOSE_BY_EXIF_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)
_MIN_REDUCIBLE_PIXELS = 4_000_000
_pixel_limit_lock = threading.Lock()


def open_image(file: BinaryIO, source: str) -> PillowImage | None:
    """Parse the image header, detecting the format from the content. Return None for non-images."""
    with _convert_decode_errors(source), _pixel_limit_lock:
        # Pillow's default limit is below the resolution of phone cameras, and is process-global.
        original_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = _try_open_image(file, _COMMON_FORMATS) or _try_open_lazy_loaded_format(file)
        finally:
            Image.MAX_IMAGE_PIXELS = original_limit
    if image is None:
        return None
    _check_pixel_count(image, source)
    if _is_thumbnail(image):
        raise MediaError(source, "camera raw files are not supported: export it as JPEG")
    return image


def is_multiframe(image: PillowImage, source: str) -> bool:
    """Return True for an animation or a multi-page TIFF. JPEG thumbnails are not frames."""
    with _convert_decode_errors(source):
        return image.format in (*_ANIMATED_FORMATS, "TIFF") and getattr(image, "is_animated", False)


def iter_image_frames(image: PillowImage, source: str) -> Iterator[Frame]:
    """Yield the frames of an animation, or the pages of a TIFF with `time_s` None."""
    with _convert_decode_errors(source):
        time_ms, frame_count = 0, getattr(image, "n_frames", None)
        for index, page in enumerate(ImageSequence.Iterator(image)):
            if _is_thumbnail(page):
                continue
            _check_pixel_count(page, source)
            time_s = None if image.format == "TIFF" else time_ms / 1000
            yield Frame(
                index, time_s, partial(convert_image_to_rgb, page.copy(), source), frame_count
            )
            # Players treat a frame duration of 10 ms or less as 100 ms.
            duration_ms = page.info.get("duration", 0)
            time_ms += duration_ms if duration_ms > 10 else 100


def read_image(content: Path | bytes, source: str) -> ImageArray:
    """Decode a still image to RGB, with its EXIF orientation applied."""
    with _convert_decode_errors(source), open_binary(content) as file:
        image = open_image(file, source)
        if image is None:
            raise MediaError(source, "not an image, or its header is corrupt")
        is_16_bit_color = len(image.getbands()) > 1 and any(
            ";16" in str(tile.args) for tile in getattr(image, "tile", ())
        )
        pixels = convert_image_to_rgb(image, source)
        if (
            is_16_bit_color
            and not image.has_transparency_data
            and pixels.max() < _UNDERFILLED_16_BIT_THRESHOLD
        ):
            # Pillow keeps the high 8 of 16 bits, which discards most of a 10- or 12-bit range.
            file.seek(0)
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
            if (
                pixels_16_bit := cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
            ) is not None:
                return _scale_to_uint8(pixels_16_bit)
        return pixels


def read_half_image(content: Path | bytes, source: str) -> ImageArray:
    """Decode an image for which `is_reducible` holds at half its size, rounded down."""
    with _convert_decode_errors(source), open_binary(content) as file:
        image = open_image(file, source)
        if image is None or not is_reducible(image):
            raise MediaError(source, "it changed during the analysis")
        width, height = image.width // 2, image.height // 2
        image.draft(None, (width, height))
        if _get_exif_orientation(image) in _TRANSPOSING_EXIF_ORIENTATIONS:
            width, height = height, width
        return convert_image_to_rgb(image, source)[:height, :width]


def is_reducible(image: PillowImage) -> bool:
    """Return True for a large JPEG, whose decoder can skip the high frequencies."""
    return image.format in ("JPEG", "MPO") and image.width * image.height >= _MIN_REDUCIBLE_PIXELS


def open_binary(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else BytesIO(content)


def write_image(pixels: ImageArray, path: Path) -> None:
    """Encode `pixels` in the format of the suffix of `path`, one of `WRITABLE_IMAGE_SUFFIXES`."""
    Image.fromarray(pixels).save(path, quality=92)


def convert_image_to_rgb(image: PillowImage, source: str) -> ImageArray:
    with _convert_decode_errors(source):
        image.load()
        # `exif_transpose` serializes the other tags again, and raises if one has an invalid type.
        if transpose_name := _TRANSPOSE_BY_EXIF_ORIENTATION.get(_get_exif_orientation(image)):
            image = image.transpose(Image.Transpose[transpose_name])
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_scale_to_uint8(np.asarray(image)))
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def convert_array_to_rgb(array: np.ndarray) -> ImageArray:
    """Validate a grayscale, RGB or RGBA uint8 array and convert it to RGB."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    has_valid_shape = array.size > 0 and (array.ndim == 2 or array.shape[2:] in ((3,), (4,)))
    if array.dtype != np.uint8 or not has_valid_shape:
        raise UsageError(
            "An image array must be uint8 with shape (height, width, 3) in RGB order, or grayscale "
            f"or RGBA; got {array.dtype} with shape {array.shape}. Pass multiple images as a list."
        )
    if array.shape[2:] == (3,):
        return np.ascontiguousarray(array)
    return convert_image_to_rgb(Image.fromarray(array), "<array>")


def _get_exif_orientation(image: PillowImage) -> int:
    """Return the EXIF orientation, or 1 (no transform, as in viewers) if the EXIF is malformed."""
    try:
        return cast(int, image.getexif().get(_EXIF_ORIENTATION_TAG, 1))
    except SyntaxError:
        return 1


def _check_pixel_count(image: PillowImage, source: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        size, limit_megapixels = f"{image.width}x{image.height}", MAX_PIXELS // 10**6
        raise MediaError(source, f"{size} exceeds the limit of {limit_megapixels} megapixels")


def _is_thumbnail(image: PillowImage) -> bool:
    """Return True for a reduced-resolution TIFF page. DNG and most raw formats begin with one."""
    return getattr(image, "tag_v2", {}).get(_NEW_SUBFILE_TYPE_TAG) == 1


def _scale_to_uint8(values: np.ndarray) -> ImageArray:
    """Rescale `values` from their effective bit depth to 8 bits.

    Pillow would clip 16-bit grayscale to white, and cameras often fill only 10 to 14 of the 16
    bits.
    """
    values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
    white_level = 2 ** max(1, int(np.ceil(values.max())).bit_length()) - 1
    return np.asarray(np.rint(values * (255 / white_level)), np.uint8)


def _try_open_image(file: BinaryIO, formats: tuple[str, ...]) -> PillowImage | None:
    try:
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        return None


def _try_open_lazy_loaded_format(file: BinaryIO) -> PillowImage | None:
    file.seek(0)
    if not _LAZY_LOADED_SIGNATURES.match(file.read(12)):
        return None
    # Without these imports, `Image.open` would import every Pillow plugin.
    from pi_heif import register_heif_opener
    from PIL import AvifImagePlugin, Jpeg2KImagePlugin, TiffImagePlugin, WebPImagePlugin  # noqa: F401

    register_heif_opener()
    return _try_open_image(file, _LAZY_LOADED_FORMATS)


@contextmanager
def _convert_decode_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        IndexError,
        RuntimeError,
        SyntaxError,
        TypeError,  # raised for a TIFF page with truncated tags
        KeyError,
        ValueError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        cause = getattr(error, "strerror", None) or f"damaged image: {error}"
        raise MediaError(source, cause) from error
