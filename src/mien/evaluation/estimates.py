"""A model's estimates of a dataset's numeric labels, on the dataset's scales."""

import numpy as np

from mien.core.attributes import ACTION_UNITS
from mien.core.batch import Predictions
from mien.datasets.targets import TargetScale
from mien.errors import DatasetError
from mien.inference.spec import ModelSpec


def estimate_target(spec: ModelSpec, outputs: Predictions, scale: TargetScale) -> float | None:
    """Return the estimate in one row of `outputs`, or None if the model has none.

    A target that the model was trained on takes precedence over the action unit of that name.
    """
    names = [target.name for target in spec.targets]
    if scale.name in names:
        target = spec.targets[names.index(scale.name)]
        value = outputs.data["targets"][0, names.index(scale.name)]
        limits = target.minimum, target.maximum
    elif scale.name in ACTION_UNITS and "action_units" in outputs.data:
        value, limits = outputs.data["action_units"][0, ACTION_UNITS.index(scale.name)], (0, 1)
    else:
        return None
    # The extremes of a sample say little about its scale, so they are no basis for a conversion.
    if scale.is_inferred:
        return float(value)
    return float(np.interp(value, limits, (scale.minimum, scale.maximum)))


def check_scales(spec: ModelSpec, scales: tuple[TargetScale, ...]) -> None:
    """Raise `DatasetError` if labels without a known scale are clearly not on the model's."""
    targets = {target.name: target for target in spec.targets}
    for scale in scales:
        if (target := targets.get(scale.name)) and scale.is_inferred:
            margin = (target.maximum - target.minimum) / 2
            if scale.minimum < target.minimum - margin or scale.maximum > target.maximum + margin:
                raise DatasetError(
                    f"The labels' {scale.name} runs from {scale.minimum:g} to {scale.maximum:g}, "
                    f"and the model's from {target.minimum:g} to {target.maximum:g}. To convert "
                    f"the model's, give the labels' scale in `targets` as {scale.name}:MIN:MAX."
                )
