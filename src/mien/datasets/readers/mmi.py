"""MMI: posed clips from neutral through the apex and back, with one directory per session."""

from pathlib import Path
from xml.etree import ElementTree

from mien.datasets.clips import Clip
from mien.datasets.dataset import NAMED_APEXES, Dataset, Sample
from mien.errors import DatasetError

NAME = "MMI"

_CLASSES = ("anger", "disgust", "fear", "happiness", "sadness", "surprise")
_LABELS = {str(code): name for code, name in enumerate(_CLASSES, 1)}
# A session's `view` is 0 for frontal, 1 for profile, and 2 for frontal beside a mirror.
_PROFILE_VIEWS = ("1", "profile")
_LICENSE = "Pantic et al. 2005; Valstar and Pantic 2010. By agreement with its owners."


def read_dataset(files: list[Path]) -> Dataset | None:
    files_by_name = {(file.parent, file.name.lower()): file for file in files}
    samples, unlabeled_count, profile_count = [], 0, 0
    for (directory, name), file in files_by_name.items():
        session = files_by_name.get((directory, "session.xml"))
        if not (session and name.endswith(".avi")):
            continue
        tags = _read_elements(files_by_name.get((directory, f"{file.stem.lower()}.xml")), "metatag")
        codes = [tag.get("Value", "") for tag in tags if tag.get("Name", "").lower() == "emotion"]
        if not codes or codes[0].strip() not in _LABELS:
            unlabeled_count += 1
            continue
        # A session may list several videos, each with its own view.
        views = (
            element.get("view", "")
            for element in _read_elements(session)
            if element.get("filename", name).lower() == name
        )
        if any(view.strip().lower() in _PROFILE_VIEWS for view in views):
            profile_count += 1
            continue
        subject_ids = [subject.get("id") for subject in _read_elements(session, "subject")]
        subject = next(filter(None, subject_ids), file.stem.upper().partition("-")[0])
        clip, label = Clip((file,), may_be_rotated=True), _LABELS[codes[0].strip()]
        samples.append(Sample(str(file), clip, label, subject=subject, apex=NAMED_APEXES["middle"]))
    counts = {"of none of the six emotions": unlabeled_count, "in profile": profile_count}
    notes = tuple(
        f"Clips {reason}, not used: {count}." for reason, count in counts.items() if count
    )
    return Dataset(NAME, _LICENSE, _CLASSES, tuple(samples), notes=notes) if samples else None


def _read_elements(file: Path | None, tag: str | None = None) -> list[ElementTree.Element]:
    try:
        elements = ElementTree.parse(file).iter() if file else ()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DatasetError(f"{file} is not readable XML: {error}.") from error
    return [element for element in elements if tag in (None, element.tag.lower())]
