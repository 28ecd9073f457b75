"""A user's images or clips in one directory per class, optionally under train, val and test."""

from collections import defaultdict
from pathlib import Path

from mien.core.labels import canonicalize_labels
from mien.datasets.clips import CLIP_SUFFIXES, Clip
from mien.datasets.dataset import SPLIT_NAMES, Dataset, Sample, Split
from mien.errors import DatasetError
from mien.inference.spec import USER_DATA_LICENSE
from mien.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mien.utils.directories import list_visible_directories


def read_dataset(root: Path, files: list[Path], clips: bool) -> Dataset:
    """If `clips`, each directory of images inside a class directory is one clip.

    Otherwise videos are used only if there are no images, since phones save both for one photo.
    """
    subdirectories = list_visible_directories(root)
    splits = {
        subdirectory: SPLIT_NAMES.get(subdirectory.name.strip().lower())
        for subdirectory in subdirectories
    }
    class_directory_splits: dict[Path, Split | None] = dict.fromkeys(subdirectories)
    if any(splits.values()):
        if unexpected_names := [
            subdirectory.name for subdirectory, split in splits.items() if split is None
        ]:
            raise DatasetError(
                f"{root}: {', '.join(unexpected_names)} is outside train, val and test. Move it "
                "into one."
            )
        class_directory_splits = {
            directory: splits[subdirectory]
            for subdirectory in subdirectories
            for directory in list_visible_directories(subdirectory)
        }
    class_names = canonicalize_labels(directory.name for directory in class_directory_splits)
    class_directories = {
        file: next(
            (directory for directory in file.parents if directory in class_directory_splits), None
        )
        for file in files
        if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    }
    clips = clips or all(
        file.suffix.lower() in VIDEO_SUFFIXES
        for file, class_directory in class_directories.items()
        if class_directory
    )
    groups: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
    unused_files = []
    for file, class_directory in class_directories.items():
        if class_directory is None or not (clips or file.suffix.lower() in IMAGE_SUFFIXES):
            unused_files.append(file)
        else:
            is_frame = (
                clips
                and file.parent != class_directory
                and file.suffix.lower() not in CLIP_SUFFIXES
            )
            groups[class_directory, file.parent if is_frame else file].append(file)
    samples = [
        Sample(
            str(path),
            Clip(tuple(sample_files)) if clips else path,
            class_names[class_directory.name],
            split=class_directory_splits[class_directory],
        )
        for (class_directory, path), sample_files in groups.items()
    ]
    if not samples:
        raise DatasetError(
            f"{root}: no labeled images or clips. Put them in one directory per class, or list "
            "them in a table with the columns path and label."
        )
    notes = [
        f"Videos or files outside the class directories, not used: {len(unused_files)}, such as "
        f"{file}."
        for file in unused_files[:1]
    ]
    classes = tuple(sorted(set(class_names.values())))
    return Dataset(
        root.resolve().name, USER_DATA_LICENSE, classes, tuple(samples), notes=tuple(notes)
    )
