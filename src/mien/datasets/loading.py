"""Detection of a dataset's format from its files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mien.datasets.dataset import NAMED_APEXES, Dataset, VideoSource
from mien.datasets.readers import (
    bu3dfe,
    ckplus,
    cremad,
    elan_labels,
    fer2013,
    fera,
    image_directory,
    kdef,
    label_table,
    london,
    mmi,
    rafdb,
    ravdess,
    sfew,
)
from mien.datasets.targets import TargetRequests, parse_target_requests
from mien.errors import DatasetError, UsageError
from mien.utils.directories import list_visible_files

_PUBLIC_READERS = (kdef, london, fer2013, rafdb, sfew, bu3dfe, ckplus, mmi, fera, ravdess, cremad)


def load_dataset(
    path: str | Path,
    *,
    cropped: bool = False,
    clips: bool = False,
    apex: Literal["last", "middle"] | None = None,
    targets: Sequence[str] = (),
    tiers: Sequence[str] = (),
) -> Dataset:
    """Read a label table, ELAN files, a public dataset, or one directory per class.

    Args:
        cropped: Each image is a pre-cropped face.
        clips: Each directory of images inside a class directory is one clip.
        apex: The apex of clips that have none. Implies `clips`.
        targets: The numeric columns or tiers to read, each as `NAME`, `NAME:MIN:MAX` or
            `NAME:MIN:MAX:THRESHOLD`. Default: action units, valence, arousal and dominance.
        tiers: The ELAN tiers that hold classes.
    """
    path, requests = Path(path), parse_target_requests(targets)
    tiers = [tiers] if isinstance(tiers, str) else tiers
    try:
        if path.is_dir():
            dataset = _load_directory(path, clips or bool(apex), requests, tiers)
        else:
            dataset = _load_file(path, requests, tiers)
    except OSError as error:
        raise DatasetError(f"{error.filename or path}: {error.strerror}.") from error
    if not dataset.samples:
        raise DatasetError(f"{path} lists no samples.")
    if requests and not dataset.targets:
        raise UsageError(f"`targets` needs a label table or ELAN files, and {path} is neither.")
    if cropped:
        dataset = dataset.with_samples(replace(sample, cropped=True) for sample in dataset.samples)
    if apex:
        dataset = dataset.with_samples(
            replace(sample, apex=sample.apex or NAMED_APEXES[apex])
            if isinstance(sample.source, VideoSource)
            else sample
            for sample in dataset.samples
        )
    return dataset


def _load_file(path: Path, requests: TargetRequests, tiers: Sequence[str]) -> Dataset:
    if elan_labels.is_elan_file(path):
        return elan_labels.read_dataset(path.name, [path], tiers, requests)
    if tiers:
        raise UsageError(f"`tiers` needs ELAN files, and {path} is not one.")
    if fer2013.is_table(path) and not label_table.is_table(path, requests):
        sibling_files = [file for file in path.parent.iterdir() if not fer2013.is_table(file)]
        dataset = fer2013.read_dataset([path, *sibling_files]) or label_table.read_dataset(path)
        return _drop_empty_classes(dataset)
    return label_table.read_dataset(path, requests)


def _load_directory(
    directory: Path, clips: bool, requests: TargetRequests, tiers: Sequence[str]
) -> Dataset:
    files = list_visible_files(directory)
    tables = [f for f in files if f.parent == directory and label_table.is_table(f, requests)]
    elan_files = list(filter(elan_labels.is_elan_file, files))
    # Further down, ELAN files may just lie beside the clips of class directories.
    has_elan_labels = requests or any(file.parent == directory for file in elan_files)
    if tiers or (elan_files and has_elan_labels and not tables):
        return elan_labels.read_dataset(directory.resolve().name, elan_files, tiers, requests)
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise DatasetError(f"{directory} contains several label tables: {names}. Pass one of them.")
    if tables:
        return label_table.read_dataset(tables[0], requests)
    public_datasets = [
        dataset for reader in _PUBLIC_READERS if (dataset := reader.read_dataset(files))
    ]
    if len(public_datasets) > 1:
        names = ", ".join(dataset.name for dataset in public_datasets)
        raise DatasetError(f"{directory} contains several datasets: {names}. Pass one's directory.")
    return (
        _drop_empty_classes(public_datasets[0])
        if public_datasets
        else image_directory.read_dataset(directory, files, clips)
    )


def _drop_empty_classes(dataset: Dataset) -> Dataset:
    """Drop the classes that a subset of a public dataset lacks."""
    labels = {sample.label for sample in dataset.samples}
    return replace(dataset, classes=tuple(name for name in dataset.classes if name in labels))
