"""The yaw angles that a dataset's samples are grouped by."""

from collections.abc import Iterable

from mien.core.labels import FIVE_VIEWS_DEG
from mien.datasets.dataset import Sample

_MAX_VIEW_COUNT = 19


def infer_views(samples: Iterable[Sample]) -> tuple[float, ...]:
    """Return the samples' distinct yaws if all have one and they are few, else the default five."""
    angles = {sample.view_deg for sample in samples}
    if None in angles or len(angles) > _MAX_VIEW_COUNT:
        return FIVE_VIEWS_DEG
    return tuple(sorted(angle for angle in angles if angle is not None))
