"""The two-dimensional linear transform of fast convolution algorithms."""

import torch
from torch import Tensor


def transform_maps(maps: Tensor, row_matrix: Tensor, column_matrix: Tensor) -> Tensor:
    """Multiply the first axis of `maps` by `row_matrix`, and the second by `column_matrix`."""
    rows = row_matrix @ maps.flatten(1).to(row_matrix.dtype)
    rows = rows.view(len(rows), maps.shape[1], -1)
    columns = torch.bmm(column_matrix.expand(len(rows), -1, -1), rows)
    return torch.unflatten(columns, 2, maps.shape[2:])
