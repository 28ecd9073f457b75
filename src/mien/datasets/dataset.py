"""The sample and dataset records that every reader returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from mien.core.geometry import Box
from mien.datasets.targets import TargetScale
from mien.errors import DatasetError
from mien.media.frame import Frame
from mien.utils.typing import FloatArray, ImageArray

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class ImageSource(Protocol):
    """An image that is generated on demand."""

    @property
    def fingerprint(self) -> str:
        """A string that changes whenever the image does."""

    def read_image(self) -> ImageArray: ...


@runtime_checkable
class VideoSource(Protocol):
    """A clip that is read or generated on demand."""

    @property
    def fingerprint(self) -> str:
        """A string that changes whenever the frames do."""

    def iter_frames(self) -> Iterator[Frame]: ...


class Apex(NamedTuple):
    """The peak of an expression: a frame index, a `time_s`, or a fraction of the clip."""

    value: float
    unit: Literal["frame", "s", "fraction"]


NAMED_APEXES = {"last": Apex(1.0, "fraction"), "middle": Apex(0.5, "fraction")}


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One labeled image or clip.

    Attributes:
        name: Its name in messages.
        label: Its class; empty if it has only `targets`.
        soft_labels: The fraction of raters for each class, if the dataset has it.
        view_deg: Yaw, negative when the nose points to the left of the image.
        cropped: The image is a pre-cropped face.
        candidate_classes: If set, the loss masks all other classes. A two-class dataset would
            otherwise teach that its views and lighting exclude them.
        box: The approximate face box, if known. It replaces full-frame detection.
        landmarks: (13, 2) pixel coordinates, in the order of `mien.results.PARTS`.
        intensity: Expression intensity, from 0 to 1.
        is_face: False for a negative example, which is cropped at `box`.
        apex: For a clip. If None, it is estimated from the frames.
        targets: Numeric labels, by their name in `Dataset.targets`, or by that of the
            `mien.models.heads.Head` that they train. An unknown value is absent.
    """

    name: str
    source: Path | ImageArray | ImageSource | VideoSource
    label: str
    soft_labels: dict[str, float] | None = None
    subject: str | None = None
    view_deg: float | None = None
    split: Split | None = None
    cropped: bool = False
    candidate_classes: tuple[str, ...] | None = None
    box: Box | None = None
    landmarks: FloatArray | None = None
    intensity: float | None = None
    is_face: bool = True
    apex: Apex | None = None
    targets: Mapping[str, float | FloatArray] | None = None


@dataclass(frozen=True, slots=True)
class Dataset:
    """Samples, their ordered classes, and the license that a model trained on them inherits.

    Datasets with equal `subject_scope` share subject ids. It defaults to `name`. `notes` are the
    reader's warnings for the user. `targets` are the scales of the samples' numeric labels; with
    those, `classes` may be empty.
    """

    name: str
    license: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    subject_scope: str | None = None
    notes: tuple[str, ...] = ()
    targets: tuple[TargetScale, ...] = ()

    @property
    def subjects(self) -> set[str]:
        return {sample.subject for sample in self.samples if sample.subject is not None}

    @property
    def sample_unit(self) -> str:
        """The word for one sample, in messages and as `unit` in metrics files."""
        return get_sample_unit(self.samples)

    def with_samples(self, samples: Iterable[Sample]) -> Dataset:
        return replace(self, samples=tuple(samples))

    def filter_samples(self, predicate: Callable[[Sample], bool]) -> Dataset:
        return self.with_samples(filter(predicate, self.samples))

    def drop_targets(self) -> Dataset:
        """Return the dataset for classification: the samples that have a class."""
        if not self.targets:
            return self
        return replace(self.filter_samples(lambda sample: bool(sample.label)), targets=())

    def get_split(self, split: Split) -> Dataset:
        return self.filter_samples(lambda sample: sample.split == split)


def get_sample_unit(samples: Iterable[Sample]) -> str:
    return (
        "clip" if any(isinstance(sample.source, VideoSource) for sample in samples) else "picture"
    )


def build_missing_files_error(
    table: Path, missing: list[tuple[int, str]], hint: str
) -> DatasetError:
    """Return the error for `missing`, a list of (line number, file name)."""
    detail_lines = [f"  line {line_number}: {name}" for line_number, name in missing[:5]]
    overflow_lines = [f"  and {len(missing) - 5} more"] if missing[5:] else []
    return DatasetError(
        "\n".join([f"{table} names missing files:", *detail_lines, *overflow_lines, hint])
    )


def compute_file_fingerprint(path: Path) -> str:
    """Return a string that changes when the file is replaced or edited."""
    status = path.stat()
    return f"{path.resolve()!r} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
