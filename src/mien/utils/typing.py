"""Aliases for the array types that cross module boundaries."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

ImageArray = NDArray[np.uint8]
"""An image, (height, width, 3) RGB or (height, width) grayscale, or a batch of crops."""

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


Device = Literal["cpu", "cuda"]
