"""A directory of numbered images as one video."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from mien.errors import MediaError
from mien.media.frame import Frame
from mien.media.images import read_image
from mien.utils.typing import ImageArray


def iter_sequence_frames(files: Sequence[Path], rate_hz: float, source: str) -> Iterator[Frame]:
    """The last number in each name gives its time, so a missing image leaves a gap.

    Raises:
        MediaError: The images cannot be ordered. A frame raises it for an unreadable image.
    """
    by_number: dict[int, Path] = {}
    for file in files:
        if not (numbers := re.findall(r"\d+", file.stem)):
            raise MediaError(source, f"{file.name} has no frame number in its name")
        if (other := by_number.setdefault(int(numbers[-1]), file)) != file:
            raise MediaError(source, f"{other.name} and {file.name} have the same frame number")
    first_number, shapes = min(by_number), list[tuple[int, ...]]()

    def read_frame(file: Path) -> ImageArray:
        try:
            image = read_image(file, source)
        except MediaError as error:
            raise MediaError(source, f"{file.name}: {error.cause}") from error
        shapes[:] = shapes or [image.shape]
        if image.shape != shapes[0]:
            raise MediaError(source, f"{file.name} has another size than the first image")
        return image

    for number, file in sorted(by_number.items()):
        index = number - first_number
        yield Frame(index, round(index / rate_hz, 6), partial(read_frame, file), len(files))
