"""GEMEP-FERA's training split: acted clips, each in a directory with a one-word label file."""

from pathlib import Path

from mien.core.labels import canonicalize_labels
from mien.datasets.clips import Clip
from mien.datasets.dataset import Dataset, Sample
from mien.errors import DatasetError
from mien.utils.csv_reader import read_rows

NAME = "GEMEP-FERA"
_SUBJECT_TABLE_NAME = "subjects.csv"

_CLASSES = ("anger", "fear", "joy", "sadness", "relief")
_LICENSE = "Bänziger and Scherer 2010; Valstar et al. 2011. By agreement with its owners."


def read_dataset(files: list[Path]) -> Dataset | None:
    """The dataset has no subject ids, so they come from the user's `subjects.csv`."""
    label_texts = (
        (file.parent, _read_label(file)) for file in files if file.suffix.lower() == ".dat"
    )
    labels = {directory: label for directory, label in label_texts if label in _CLASSES}
    videos = [file for file in files if file.suffix.lower() == ".avi"]
    clips = [file for file in videos if file.parent in labels]
    if not clips:
        return None
    table = next((file for file in files if file.name.lower() == _SUBJECT_TABLE_NAME), None)
    rows = read_rows(table, ("clip", "subject"), ("subject",)) if table else ()
    subjects = {row["clip"].lower(): row["subject"] for _, row in rows}
    canonical_subjects = canonicalize_labels(subjects.values())
    samples = []
    for file in clips:
        names = (file.parent.name, file.stem, file.name)
        subject = next(filter(None, (subjects.get(name.lower()) for name in names)), None)
        if table and not subject:
            raise DatasetError(f"{table} has no subject for the clip {file.parent.name}.")
        subject = subject and canonical_subjects[subject]
        samples.append(Sample(str(file), Clip((file,)), labels[file.parent], subject=subject))
    notes = []
    if not table:
        notes.append(
            f"To split by subject, add {_SUBJECT_TABLE_NAME} with the columns clip and subject."
        )
    if unlabeled_count := len(videos) - len(clips):
        notes.append(f"Clips with no label, not used: {unlabeled_count}.")
    return Dataset(NAME, _LICENSE, _CLASSES, tuple(samples), notes=tuple(notes))


def _read_label(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(100).strip().lower()
