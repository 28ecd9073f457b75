"""The linear assignment problem, with forbidden pairs."""

import lap
import numpy as np

from mien.utils.typing import FloatArray


def solve_assignment(costs: FloatArray) -> dict[int, int]:
    """Return the column for each matched row, at minimum total cost. Infinity forbids a pair.

    Leaving a row and a column unmatched costs slightly more than the most expensive allowed pair.
    """
    is_allowed = np.isfinite(costs)
    if not is_allowed.any():
        return {}
    cost_limit = float(costs[is_allowed].max()) + 0.1
    finite_costs = np.where(is_allowed, costs, cost_limit + 1)
    _, columns, _ = lap.lapjv(finite_costs, extend_cost=True, cost_limit=cost_limit)
    return {row: column for row, column in enumerate(columns.tolist()) if column >= 0}
