"""Array-likes to real arrays."""

import numbers
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array
from blm._core import is_readable
from blm._data.cells import stray_cell


@lru_cache(256)
def ancestry(cls: Any) -> frozenset[tuple[str, str]]:
    """Return the (package, name) of a class and its bases, which tells them with no import."""
    return frozenset((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)


def real_array(value: Any, name: str) -> NDArray[Any]:
    """Return ``value`` as an array that the core can read, sharing its memory where possible.

    Masked values and None become NaN.
    """
    if is_readable(value):
        return value
    if value is None:
        raise TypeError(f"{name} must be an array of real numbers; got None")
    if isinstance(value, np.ma.MaskedArray):
        array = real_array(value.data, name)
        return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array
    if _is_tensor(type(value)):
        value = _from_tensor(value, name)
    elif isinstance(value, (list, tuple)) and any(map(_needs_care, set(map(type, value)))):
        value = [real_array(row, name) for row in value]
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if is_readable(array):
        return array
    # JAX's short types, such as bfloat16, are of no kind that NumPy knows.
    if array.dtype.kind == "f" or (array.dtype.kind == "V" and np.can_cast(array.dtype, float)):
        return array.astype(np.float64)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    kind = {"c": "complex numbers", "U": "text", "S": "text", "T": "text", "M": "dates"}
    raise TypeError(
        f"{name} must hold real numbers; got {kind.get(array.dtype.kind, 'values')} "
        f"of dtype {array.dtype}{_show_text(array)}"
    )


def _show_text(array: NDArray[Any]) -> str:
    """Return words that point to the text that keeps an array from being numbers, if any does."""
    if array.dtype.kind not in "OUT" or not (stray := stray_cell(array.ravel().tolist())):
        return ""
    where = f" at {position(np.unravel_index(stray[0], array.shape))}" if array.ndim else ""
    return f", such as {stray[1]!r:.60}{where}"


def _needs_care(kind: type) -> bool:
    """Return whether NumPy would misread a list of these: it drops masks, and fails on tensors."""
    return issubclass(kind, np.ma.MaskedArray) or is_foreign_array(kind)


def is_foreign_array(kind: type) -> bool:
    """Return whether a type is the array of a library such as torch or JAX."""
    return hasattr(kind, "__dlpack_device__") and not issubclass(kind, np.ndarray)


def _is_tensor(kind: Any) -> bool:
    return ("torch", "Tensor") in ancestry(kind)


def _from_tensor(tensor: Any, name: str) -> NDArray[Any]:
    """Return the values of a torch tensor, apart from any gradient."""
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is a tensor on the device {tensor.device}; pass {name}.cpu()")
    if str(tensor.layout) != "torch.strided":
        raise TypeError(
            f"{name} is a tensor of layout {tensor.layout}; pass {name}.to_dense(), or a SciPy "
            "sparse array"
        )
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.detach().float()
    return tensor.numpy(force=True)


def _from_objects(array: NDArray[Any], name: str) -> Array:
    # NumPy alone would parse text and drop imaginary parts.
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str) for kind in kinds):
        raise TypeError(f"{name} must hold real numbers; got text{_show_text(array)}")
    for kind in kinds:
        real = issubclass(kind, numbers.Real) or not issubclass(kind, numbers.Complex)
        if kind is np.timedelta64 or not (
            issubclass(kind, (numbers.Number, np.bool_, type(None))) and real
        ):
            at = next(i for i, value in enumerate(array.flat) if type(value) is kind)
            where = f" at {position(np.unravel_index(at, array.shape))}" if array.ndim else ""
            raise TypeError(f"{name} must hold real numbers; got a {kind.__name__}{where}")
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} has a value that overflows float64: {error}") from None


def as_columns(array: NDArray[Any]) -> NDArray[Any]:
    """Return a vector as a matrix of one column, and a matrix as it is."""
    return array[:, None] if array.ndim == 1 else array


def position(index: tuple[Any, ...]) -> str:
    """Put an index into rows and columns into words."""
    axes = ("row", "column") if len(index) < 3 else ("model", "row", "column")
    return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))


def finite_array(value: Any, name: str) -> Array:
    """Return a float64 copy of a small array of finite numbers."""
    array = real_array(value, name).astype(np.float64)
    if not (finite := np.isfinite(array)).all():
        bad = np.argwhere(~finite)
        where = f" at {position(tuple(bad[0]))}" if array.ndim else ""
        raise ValueError(f"{name} must be finite; got {array[tuple(bad[0])]}{where}")
    return array
