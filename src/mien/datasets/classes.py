"""Class names: normalization, matching between datasets, and validation for training."""

from mien.datasets.dataset import Dataset
from mien.errors import DatasetError


def validate_class_coverage(dataset: Dataset, sample_description: str | None = None) -> None:
    """Raise `DatasetError` for an empty class or a single class.

    `sample_description` names, in the message, what an empty class lacks.
    """
    if dataset.targets and not dataset.classes:
        return
    present_labels = {sample.label for sample in dataset.drop_targets().samples}
    sample_description = sample_description or f"{dataset.sample_unit}s"
    if empty_classes := [name for name in dataset.classes if name not in present_labels]:
        raise DatasetError(
            f"{dataset.name}: there are no {sample_description} in the class "
            f"{', '.join(map(repr, empty_classes))}. Add some, or remove the class."
        )
    if len(present_labels) < 2:
        raise DatasetError(
            f"{dataset.name}: there is only one class, {dataset.classes[0]!r}. "
            "Training needs at least two."
        )
