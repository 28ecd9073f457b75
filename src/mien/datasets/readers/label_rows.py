"""From a user's labels, read from a table or from ELAN, to a dataset."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mien.core.geometry import Box
from mien.core.labels import canonicalize_labels
from mien.datasets.clips import CLIP_SUFFIXES, Clip
from mien.datasets.dataset import NAMED_APEXES, SPLIT_NAMES, Apex, Dataset, Sample, Split
from mien.datasets.segments import FaceAnchor, Segment
from mien.datasets.targets import TargetRequests, parse_target_value, resolve_scales
from mien.errors import DatasetError
from mien.inference.spec import USER_DATA_LICENSE
from mien.media.sources import IMAGE_SUFFIXES
from mien.utils.csv_reader import NA_VALUES, parse_number
from mien.utils.directories import list_visible_files

_MAX_COORDINATE_PX = 1e6


@dataclass(frozen=True, slots=True)
class LabelRow:
    """The labels of one image, clip or segment, as text.

    Attributes:
        origin, position: The label file, and the line or annotation in it.
        path_text: `path` as the label file spells it.
        cells: By the column names of a label table. An empty cell may be absent.
        targets: The cells that are not empty, by target name.
    """

    origin: Path
    position: str
    path_text: str
    path: Path
    cells: dict[str, str]
    targets: dict[str, str]

    @property
    def location(self) -> str:
        return f"{self.origin}, {self.position}"

    def get_cell(self, column: str) -> str:
        return self.cells.get(column, "")


def build_dataset(
    name: str, rows: Sequence[LabelRow], requests: TargetRequests, notes: Sequence[str]
) -> Dataset:
    """Validate `rows`, and return a sample for each. Identical rows give one sample."""
    labels, subjects = (
        canonicalize_labels(filter(None, (row.get_cell(column) for row in rows)))
        for column in ("label", "subject")
    )
    target_cells: dict[str, list[tuple[str, str]]] = {}
    for row in rows:
        for target_name, text in row.targets.items():
            target_cells.setdefault(target_name, []).append((row.location, text))
    scales = resolve_scales(dict(sorted(target_cells.items())), requests)
    samples: dict[object, tuple[LabelRow, Sample]] = {}
    for row in rows:
        label, subject = (
            labels.get(row.get_cell("label"), ""),
            subjects.get(row.get_cell("subject")),
        )
        sample = _build_sample(row, label, subject)
        key = sample.source if isinstance(sample.source, Segment) else row.path.resolve()
        first_row, first_sample = samples.setdefault((key, sample.box), (row, sample))
        if _get_annotations(first_sample) != _get_annotations(sample):
            prefix = "" if first_row.origin == row.origin else f"{first_row.origin.name}, "
            raise DatasetError(
                f"{row.location}: {row.path_text} is also on {prefix}{first_row.position}, with "
                "other values."
            )
    classes = tuple(sorted(set(labels.values())))
    unique_samples = tuple(sample for _, sample in samples.values())
    # Model files hold hashes that include this scope, so changing it disables leakage detection.
    return Dataset(
        name,
        USER_DATA_LICENSE,
        classes,
        unique_samples,
        subject_scope="own tables",
        notes=(*notes, *_collect_notes(classes, unique_samples)),
        targets=scales,
    )


def resolve_path(directory: Path, path_text: str) -> Path | None:
    """Resolve a path from a label file, allowing for Windows backslashes and macOS NFD names."""
    posix_text = path_text.replace("\\", "/")
    for name in (path_text, *(unicodedata.normalize(form, posix_text) for form in ("NFC", "NFD"))):
        try:
            if (directory / name).exists():
                return directory / name
        except OSError:  # For example, the name is too long.
            continue
    return None


def _build_sample(row: LabelRow, label: str, subject: str | None) -> Sample:
    location, box = row.location, _parse_box(row)
    apex = _parse_apex(row.get_cell("apex"), location)
    if segment := _parse_segment(row, box, apex):
        if apex and apex.unit == "frame":
            raise DatasetError(f"{location}: give a segment's apex in seconds, such as 1.2s.")
        apex = apex or NAMED_APEXES["middle"]
        # Two parts of one recording must not fall on both sides of a split.
        subject = subject or str(segment.path)
    return Sample(
        f"{row.path_text}, {row.position}" if segment else row.path_text,
        segment or _create_source(row.path, location),
        label,
        subject=subject,
        view_deg=_parse_view_deg(row.get_cell("view"), location),
        split=_parse_split(row.get_cell("split"), location),
        box=None if segment else box,
        apex=apex,
        targets={name: parse_target_value(name, text) for name, text in row.targets.items()}
        or None,
    )


def _collect_notes(classes: Sequence[str], samples: Sequence[Sample]) -> Iterator[str]:
    if any(isinstance(s.source, Segment) and isinstance(s.source.face, tuple) for s in samples):
        yield "Faces are numbered as by this version's `mien analyze`, with no options."
    for name in classes:
        if name.lower() in NA_VALUES:
            yield f"{name} is taken as a class. If it stands for no label, remove its rows."


def _create_source(path: Path, location: str) -> Path | Clip:
    if not path.is_dir():
        return Clip((path,)) if path.suffix.lower() in CLIP_SUFFIXES else path
    frames = [file for file in list_visible_files(path) if file.suffix.lower() in IMAGE_SUFFIXES]
    if {frame.parent for frame in frames} != {path}:
        raise DatasetError(f"{location}: {path} is a directory, but not of one clip's frames.")
    return Clip(tuple(frames))


def _parse_segment(row: LabelRow, box: Box | None, apex: Apex | None) -> Segment | None:
    """Return None if the row labels the whole file, or a box in an image."""
    path, location = row.path.resolve(), row.location

    def parse_cell(column: str) -> float:
        text = row.cells[column]
        value = _parse_float(text.removesuffix("s"))
        if 0 <= value < math.inf and (column.endswith("_s") or value.is_integer()):
            return value
        expected = "seconds, such as 1.5" if column.endswith("_s") else "a number from the results"
        raise DatasetError(f"{location}: the {column} {text!r} is not {expected}.")

    # A box identifies the face whatever the options of the analysis were, so it takes precedence.
    columns = ("start_s", "end_s", *(() if box else ("track", "person")))
    values = {name: parse_cell(name) for name in columns if row.get_cell(name)}
    is_video = path.suffix.lower() in CLIP_SUFFIXES
    if not values and not (box and is_video):
        return None
    start_s, end_s = values.get("start_s", 0.0), values.get("end_s", math.inf)
    has_times = "start_s" in values or "end_s" in values
    if values and (path.is_dir() or (has_times and not is_video)):
        raise DatasetError(
            f"{location}: {next(iter(values))} is set, but {path.name} is not a video."
        )
    if end_s <= start_s:
        raise DatasetError(f"{location}: end_s, {end_s:g}, is not after start_s, {start_s:g}.")
    if box:
        anchor_s = apex.value if apex and apex.unit == "s" else None
        return Segment(path, start_s, end_s, FaceAnchor(box, anchor_s))
    face_ids = ((name, int(values[name])) for name in ("track", "person") if name in values)
    return Segment(path, start_s, end_s, next(face_ids, None))


def _parse_box(row: LabelRow) -> Box | None:
    texts = list(map(row.get_cell, Box._fields))
    if not any(texts):
        return None
    box = Box(*map(_parse_float, texts))
    if all(abs(value) <= _MAX_COORDINATE_PX for value in box) and min(box.width, box.height) >= 2:
        return box
    raise DatasetError(
        f"{row.location}: x, y, width and height are {', '.join(map(repr, texts))}, not a face's "
        "box in pixels. Give all four, or none."
    )


def _parse_apex(text: str, location: str) -> Apex | None:
    if not text or text.lower() in NAMED_APEXES:
        return NAMED_APEXES.get(text.lower())
    value = _parse_float(text.removesuffix("s"))
    if 0 <= value < math.inf and (text.endswith("s") or value.is_integer()):
        return Apex(value, "s" if text.endswith("s") else "frame")
    raise DatasetError(
        f"{location}: the apex {text!r} is not a frame number such as 30, seconds such as 1.2s, "
        "last or middle."
    )


def _parse_view_deg(text: str, location: str) -> float | None:
    if not text:
        return None
    if abs(view_deg := _parse_float(text.strip("'° "))) <= 180:
        return view_deg + 0.0
    raise DatasetError(
        f"{location}: the view {text!r} is not an angle. Give degrees: 0 at the front, negative "
        "when the nose points to the left of the image."
    )


def _parse_split(text: str, location: str) -> Split | None:
    if text and text.lower() not in SPLIT_NAMES:
        raise DatasetError(f"{location}: the split {text!r} is not train, val or test.")
    return SPLIT_NAMES.get(text.lower())


def _parse_float(text: str) -> float:
    """Return NaN, which fails every range check, for text that is not a number."""
    try:
        return parse_number(text)
    except ValueError:
        return math.nan


def _get_annotations(sample: Sample) -> tuple[object, ...]:
    return sample.label, sample.subject, sample.view_deg, sample.split, sample.apex, sample.targets
