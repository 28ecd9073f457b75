"""Subject-independent splits: all samples of a subject lie on one side."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mien.datasets.dataset import Dataset, Sample, Split
from mien.datasets.face_cache import compute_sample_fingerprint
from mien.errors import DatasetError

_VALIDATION_FOLD_COUNT = 8


def split_by_subject(
    dataset: Dataset, fold_count: int, seed: int = 0
) -> list[tuple[Dataset, Dataset]]:
    """Return `fold_count` (training, test) pairs. Each sample is in exactly one test set.

    Folds are balanced in size and in class counts. A sample without a subject is its own group.
    """
    groups = _group_by_subject(dataset.samples)
    if len(groups) < fold_count:
        raise DatasetError(
            f"{dataset.name} has {len(groups)} subjects, too few for {fold_count} "
            "subject-independent folds."
        )
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    class_counts_by_fold: list[Counter[str]] = [Counter() for _ in range(fold_count)]
    fold_indices: dict[Sample, int] = {}
    for group in sorted(shuffled, key=len, reverse=True):
        class_counts = Counter(sample.label for sample in group)
        costs = [
            (sum(fold[label] * count for label, count in class_counts.items()), fold.total())
            for fold in class_counts_by_fold
        ]
        fold_index = costs.index(min(costs))
        class_counts_by_fold[fold_index] += class_counts
        fold_indices.update(dict.fromkeys(group, fold_index))
    return [
        (
            dataset.with_samples(
                sample for sample in dataset.samples if fold_indices[sample] != index
            ),
            dataset.with_samples(
                sample for sample in dataset.samples if fold_indices[sample] == index
            ),
        )
        for index in range(fold_count)
    ]


def hold_out_subjects(dataset: Dataset, fold_count: int, seed: int = 0) -> tuple[Dataset, Dataset]:
    """Return (training, held out), with about 1 in `fold_count` subjects held out.

    With only one subject, the second dataset is empty.
    """
    fold_count = min(fold_count, len(_group_by_subject(dataset.samples)))
    if fold_count < 2:
        return dataset, dataset.with_samples([])
    return split_by_subject(dataset, fold_count, seed)[0]


def split_train_validation(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Return (training, validation): the `val` split if it exists, else held-out subjects."""
    if dataset.get_split("val").samples:
        return dataset.filter_samples(lambda sample: sample.split != "val"), dataset.get_split(
            "val"
        )
    # With about a dozen subjects, a second held-out one costs training more than it adds to
    # validation.
    subject_count = len(_group_by_subject(dataset.samples))
    is_small = subject_count < 2 * _VALIDATION_FOLD_COUNT
    training, validation = hold_out_subjects(
        dataset, subject_count if is_small else _VALIDATION_FOLD_COUNT, seed
    )
    if set(dataset.classes) - {sample.label for sample in training.samples}:
        # A class that only one subject shows cannot be both trained on and validated.
        return dataset, dataset.with_samples([])
    return training, validation


def find_held_out_split(dataset: Dataset) -> Split | None:
    """Return `test` if the dataset has that split, else `val`, else None."""
    splits = {sample.split for sample in dataset.samples}
    return "test" if "test" in splits else "val" if "val" in splits else None


def get_group_key(sample: Sample) -> str:
    """Return the key that groups samples: the subject, or else the image's fingerprint."""
    return (
        compute_sample_fingerprint(sample)
        if sample.subject is None
        else f"subject {sample.subject}"
    )


def _group_by_subject(samples: Sequence[Sample]) -> list[list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[get_group_key(sample)].append(sample)
    return list(groups.values())
