"""CREMA-D: 91 actors who speak twelve sentences in six emotions."""

import re
from pathlib import Path

from mien.datasets.clips import Clip
from mien.datasets.dataset import Dataset, Sample
from mien.errors import DatasetError

NAME = "CREMA-D"

_LABELS = {
    "NEU": "neutral",
    "HAP": "happiness",
    "SAD": "sadness",
    "ANG": "anger",
    "DIS": "disgust",
    "FEA": "fear",
}
_NAME_PATTERN = re.compile(rf"(\d{{4}})_[A-Z]{{3}}_({'|'.join(_LABELS)})_[A-Z]{{1,2}}\.(FLV|MP4)")
# The dataset's README lists these clips as empty, truncated or containing other takes.
_FAULTY_CLIPS = ("1064_IEO_DIS_MD", "1064_TIE_SAD_XX", "1076_MTI_NEU_XX", "1076_MTI_SAD_XX")
_LFS_POINTER_PREFIX = b"version https://git-lfs"
_LICENSE = "Cao et al. 2014. Open Database License."


def read_dataset(files: list[Path]) -> Dataset | None:
    samples: dict[str, Sample] = {}
    for file in files:
        if match := _NAME_PATTERN.fullmatch(file.name.upper()):
            with file.open("rb") as stream:
                if stream.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX:
                    raise DatasetError(
                        f"{file} is a Git LFS pointer, not a video. A zip download of {NAME} "
                        "contains only pointers: clone it with git-lfs installed."
                    )
            sample = Sample(str(file), Clip((file,)), _LABELS[match[2]], subject=match[1])
            samples.setdefault(file.stem.upper(), sample)
    faulty_names = [name for name in _FAULTY_CLIPS if samples.pop(name, None)]
    notes = (f"Faulty clips, not used: {', '.join(faulty_names)}.",) if faulty_names else ()
    classes = tuple(_LABELS.values())
    return (
        Dataset(NAME, _LICENSE, classes, tuple(samples.values()), notes=notes) if samples else None
    )
