"""One column of a pandas, Polars or Arrow frame, as numbers or as coded labels.

narwhals is imported on first use. Plain numeric columns go round it, because it takes longer to
wrap one than a small fit takes.
"""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices
from blm._data.arrays import ancestry, real_array
from blm._data.cells import is_plain_number, misread_cell, stray_cell

_SERIES = {
    ("pandas", "Series"),
    ("polars", "Series"),
    ("narwhals", "Series"),
    ("pyarrow", "ChunkedArray"),
    ("pyarrow", "Array"),
}
_ENCODE = (
    "encode it as numbers (a formula, pandas.get_dummies, or to_dummies in Polars), "
    "leave it out, or pass it as groups="
)
_CONVERT = "convert it to a number, such as days since a start, or leave it out"
#: Up to this many labels are quicker to take as objects than for their library to code.
_FEW_LABELS = 3000
#: The types of Polars and Arrow that the core reads, as Polars spells them.
_NUMBERS = {"Float32", "Float64"} | {
    f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def is_series(value: Any) -> bool:
    """Return whether ``value`` is a column of one of the frame libraries."""
    return not _SERIES.isdisjoint(ancestry(value.__class__))


def is_pandas(value: Any, kind: str = "NDFrame") -> bool:
    """Return whether ``value`` is a pandas "Series" or "DataFrame"; by default, either."""
    return ("pandas", kind) in ancestry(value.__class__)


def are_polars_numbers(dtypes: Iterable[Any]) -> bool:
    """Return whether these are all integers or floats that NumPy has too."""
    return _NUMBERS.issuperset([type(dtype).__name__ for dtype in dtypes])


def is_polars_number(column: Any) -> bool:
    """Return whether ``to_numpy`` gives a type that the core reads, with NaN for a null."""
    kind = type(column.dtype).__name__
    return kind in _NUMBERS or (kind == "Boolean" and not column.null_count())


def is_arrow_number(column: Any) -> bool:
    """Do as `is_polars_number` does, for a chunked array."""
    return column.type.id in _arrow_numbers()


@cache
def _arrow_numbers() -> set[int]:
    """Return the ids of those types."""
    return {getattr(sys.modules["pyarrow"], name.lower())().id for name in _NUMBERS}


def _is_native_number(series: Any) -> bool:
    kinds = ancestry(series.__class__)
    if ("polars", "Series") in kinds:
        return is_polars_number(series)
    return ("pyarrow", "ChunkedArray") in kinds and is_arrow_number(series)


def _wrap(series: Any) -> Any:
    import narwhals as nw

    if isinstance(series, nw.Series):
        return series
    if ("pyarrow", "Array") in ancestry(series.__class__):
        series = nw.dependencies.get_pyarrow().chunked_array([series])
    return nw.from_native(series, series_only=True)


def read_numbers(series: Any, name: str) -> NDArray[Any]:
    """Return a column as a vector with NaN for nulls, sharing its memory where possible.

    A column of lists of one fixed size gives a matrix, (n, size).
    """
    if is_pandas(series):
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "iufb":
            return real_array(series.to_numpy(), name)
        if dtype.kind in "iufb":
            if series.hasnans:
                return series.to_numpy(np.float64, na_value=np.nan)
            return real_array(series.to_numpy(getattr(dtype, "numpy_dtype", None)), name)
        if dtype == np.object_:
            return _from_objects(np.where(series.isna(), np.nan, series.to_numpy()), name)
    elif _is_native_number(series):
        return series.to_numpy()
    return _through_narwhals(_wrap(series), name)


def _from_objects(values: NDArray[Any], name: str) -> NDArray[Any]:
    try:
        return real_array(values, name)
    except TypeError as error:
        stray = stray_cell(cells := values.tolist())
        if stray and is_plain_number(stray[1]):
            raise TypeError(
                f"{name} must hold real numbers; got text; encode it as numbers with "
                f"astype(float), or cast in Polars, since {stray[1]!r} at row {stray[0]} is text"
            ) from None
        remedy = misread[2] if (misread := misread_cell(cells)) else _ENCODE
        raise TypeError(f"{error}; {remedy}") from None


def is_block(column: Any) -> bool:
    """Return whether a column holds lists of one fixed size."""
    import narwhals as nw

    return is_series(column) and isinstance(_wrap(column).dtype, nw.Array)


def _cells(column: Any) -> list[Any]:
    return np.asarray(column).ravel().tolist() if not is_series(column) else _wrap(column).to_list()


def refuse_numbers_as_text(column: Any, name: str, otherwise: str) -> None:
    """Raise if a column is text that reads as numbers. A categorical type is taken at its word."""
    import narwhals as nw

    if not is_text(column):
        return
    if is_series(column) and isinstance(_wrap(column).dtype, (nw.Categorical, nw.Enum)):
        return
    if misread := misread_cell(_cells(column)):
        row, cell, remedy = misread
        raise TypeError(
            f"{name} looks like numbers but is text, such as {cell!r:.60} at row {row}; "
            f"{remedy}. {otherwise}"
        )


def _through_narwhals(series: Any, name: str) -> NDArray[Any]:
    import narwhals as nw

    dtype = series.dtype
    if isinstance(dtype, (nw.Decimal, nw.Boolean, nw.Int128, nw.UInt128)):
        if dtype.is_numeric() or series.null_count():
            series = series.cast(nw.Float64)
        return real_array(series.to_numpy(), name)
    if dtype.is_numeric():
        return real_array(series.to_numpy(), name)
    if isinstance(dtype, nw.Array):
        return _read_block(series, name)
    if series.null_count() == len(series):  # any type is accepted if there are no values
        return np.full(len(series), np.nan)
    if isinstance(dtype, (nw.Object, nw.Unknown, nw.String)):
        return _from_objects(np.fromiter(series.to_list(), object, len(series)), name)
    if isinstance(dtype, (nw.Categorical, nw.Enum)):
        found, remedy = "categorical values", _ENCODE
    elif dtype.is_temporal():
        found, remedy = f"dates or times ({type(dtype).__name__})", _CONVERT
    elif isinstance(dtype, nw.List):
        found, remedy = "lists", "if they have one length, cast it to an Array or fixed-size list"
    else:
        found, remedy = f"values of type {dtype}", "convert it to numbers, or leave it out"
    raise TypeError(f"{name} must hold real numbers; got {found}; {remedy}")


def _read_block(series: Any, name: str) -> NDArray[Any]:
    """Return a Polars Array or an Arrow fixed-size list as a matrix, with NaN for a null list."""
    import narwhals as nw

    if len(shape := series.dtype.shape) > 1:
        raise TypeError(f"{name} must have a flat list in each row; got lists of shape {shape}")
    present, n = series.drop_nulls() if series.null_count() else series, len(series)
    if not len(present) * shape[0]:
        return np.full((n, *shape), np.nan)
    native = present.to_native()
    if ("polars", "Series") in ancestry(native.__class__):
        flat = native.reshape((-1,))
    else:
        chunks = (native.array.__arrow_array__() if is_pandas(native) else native).chunks
        flat = nw.dependencies.get_pyarrow().chunked_array([c.flatten() for c in chunks])
    values = read_numbers(flat, name).reshape(len(present), *shape)
    if len(present) == n:
        return values
    block = np.full((n, *shape), np.nan)
    block[~series.is_null().to_numpy()] = values
    return block


def without_unused(codes: Indices, count: int) -> tuple[Indices, Indices]:
    """Return which of ``count`` codes occur, and each row's index into those. A -1 stays so."""
    is_used = np.zeros(count + 1, bool)
    is_used[codes] = True
    used = np.flatnonzero(is_used[:-1])
    return used, codes if len(used) == count else np.append(is_used[:-1].cumsum() - 1, -1)[codes]


def _factorize_pandas(series: Any) -> tuple[Indices, Any]:
    """Do as the series' own method, which would hash the codes that categories have already."""
    if (categories := getattr(series.dtype, "categories", None)) is None:
        return series.factorize()
    used, codes = without_unused(series.array.codes.astype(np.intp), len(categories))
    return codes, categories[used]


def read_labels(series: Any) -> tuple[Any, Indices | None]:
    """Return a column's labels, or else its distinct labels and each row's index into them.

    The index is -1 at a null. The column's own library finds it, with no object for each row.
    """
    if is_pandas(series):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
            return series.to_numpy(), None
        if len(series) <= _FEW_LABELS:  # to_numpy makes floats of integer categories beside a null
            return np.asarray(series.array.astype(object)), None
        try:
            codes, distinct = _factorize_pandas(series)
        except TypeError:  # labels with no hash, which the caller reports
            return series.to_numpy(), None
        if distinct.dtype.kind == "i":  # objects sort slowly
            return np.asarray(distinct, np.int64), codes
        return distinct.tolist(), codes

    import narwhals as nw

    series = _wrap(series)
    dtype, nulls = series.dtype, series.null_count()
    is_date = dtype.is_temporal() and not getattr(dtype, "time_zone", None)
    is_integer = dtype.is_integer() and not isinstance(dtype, (nw.Int128, nw.UInt128))
    if is_date or dtype.is_float() or (is_integer and not nulls):
        return series.to_numpy(), None
    # Arrow cannot look up its string views.
    can_code = _holds_text(dtype) and "view" not in str(getattr(series.to_native(), "type", ""))
    if not can_code or len(series) <= max(nulls, _FEW_LABELS):
        return series.to_list(), None
    distinct = series.unique().drop_nulls().to_list()
    places = list(range(len(distinct)))
    codes = series.replace_strict(distinct, places, default=-1, return_dtype=nw.Int64)
    return distinct, codes.to_numpy()


def is_text(column: Any) -> bool:
    """Return whether a series or an array holds text or categories, and so no numbers."""
    if is_pandas(column, "Series") or not is_series(column):
        dtype = getattr(column, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind == "O":
            return any(isinstance(value, str) for value in np.asarray(column).flat)
        if isinstance(dtype, np.dtype) or getattr(dtype, "kind", "f") in "iufb":
            return getattr(dtype, "kind", "f") in "UST"
        if getattr(dtype, "name", None) in ("category", "str", "string"):
            return True
    return is_series(column) and not _is_native_number(column) and _holds_text(_wrap(column).dtype)


def _holds_text(dtype: Any) -> bool:
    import narwhals as nw

    return isinstance(dtype, (nw.String, nw.Categorical, nw.Enum))


def declared_levels(column: Any) -> Any:
    """Return the categories in the order that a column's type gives them, or None."""
    dtype = getattr(column, "dtype", None)
    if hasattr(getattr(dtype, "categories", None), "to_list"):  # pandas, or a Polars Enum
        return dtype.categories.to_list()  # type: ignore[union-attr]
    if getattr(getattr(column, "type", None), "ordered", False):  # an Arrow dictionary
        return column.to_pandas().cat.categories.to_list()
    return None


def to_pandas(column: Any, name: str, index: Any) -> tuple[Any, NDArray[np.bool_]]:
    """Return a column to compute with, and its missing rows. Numbers become float64."""
    import pandas as pd

    try:
        read = read_numbers if is_series(column) else real_array
        values = None if is_text(column) else read(column, name)
    except TypeError:  # a column of dates, for example, which stays as it is
        values = None
    if values is None:
        is_foreign = is_series(column) and not is_pandas(column)
        series = _wrap(column).to_pandas() if is_foreign else pd.Series(column)
        return series if index is None else series.set_axis(index), series.isna().to_numpy()
    missing = np.isnan(values)
    if str(getattr(column, "dtype", None) or column.type).lower().startswith("bool"):
        values = values == 1
    else:
        values = values.astype(np.float64, copy=False).view()
        values.flags.writeable = False
    if values.ndim > 1:
        return values, missing.any(axis=1)
    return pd.Series(values, index, copy=False), missing
