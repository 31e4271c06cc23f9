"""Type aliases shared across the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
#: An array, or a NumPy scalar where there is one model or one row.
Values: TypeAlias = Any
#: An array of two axes, or one of SciPy's sparse arrays.
Matrix: TypeAlias = Any
#: The number of draws, their shape, or None for one draw with no axis of its own.
Size: TypeAlias = int | tuple[int, ...] | None
#: Anything that `numpy.random.default_rng` takes.
Seed: TypeAlias = Any
