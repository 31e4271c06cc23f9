"""The predictive distribution at the rows of a Dask collection."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from blm._common.arguments import whole_numbers
from blm._common.extras import require
from blm._common.typing import Seed, Size
from blm._data.axes import ROWS, Axis, aligned, observations, one_for_each_row, table_index
from blm._data.blocks import Blocks, Place, is_dask, is_dask_frame
from blm._data.frames import numbers


def _attribute(name: str, doc: str) -> Any:
    return property(lambda self: self._read(partial(_get, name)), doc=doc)


class LazyPredictive:
    """Reads as a `Distribution` does, but every result is a Dask array, computed on demand.

    Parameters
    ----------
    predict : callable
        Takes the ``arguments`` for a block of rows, and returns their distribution.
    row_axis : int
        The axis of the results that runs over the rows, counted from the last.
    """

    def __init__(self, predict: Callable[..., Any], row_axis: int, **arguments: Any):
        import dask

        self._arguments, self._row_axis = arguments, row_axis
        self._predict = dask.delayed(predict, traverse=False)  # sent to each worker once
        self._blocks = Blocks(arguments, keep_partitions=True)
        # Whatever is read from no rows checks its arguments, and gives the shape of the result.
        self._of_no_rows = predict(**self._blocks.no_rows())

    mean = _attribute("mean", "The mean.")
    var = _attribute("var", "The variance.")
    std = _attribute("std", "The standard deviation.")
    mean_var = _attribute("mean_var", "The part of `var` that is due to the coefficients.")
    noise_var = _attribute("noise_var", "The part of `var` that is the noise of an observation.")
    df = _attribute("df", "The degrees of freedom of a Student-t, in the shape of `mean`.")
    scale = _attribute("scale", "The scale of a Student-t.")

    @cached_property
    def cov(self) -> Any:
        """The covariance matrix of each model's rows, as one chunk: all rows go to one worker."""
        import dask.array as da

        m = self.mean.shape[self._row_axis]
        shape = (*self._of_no_rows.cov.shape[:-2], m, m)
        whole = {
            name: rows.repartition(npartitions=1).to_delayed(False)[0]
            if is_dask_frame(rows)
            else rows
            for name, rows in self._arguments.items()
        }
        return da.from_delayed(self._predict(**whole).cov, shape, np.float64)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the bounds (lower, upper) that leave ``(1 - level) / 2`` in each tail."""
        bounds = self._read(operator.methodcaller("interval", level))
        return bounds[0], bounds[1]

    def quantile(self, u: Any) -> Any:
        """Return the value below which lies probability ``u``."""
        return self._evaluate("quantile", "u", u)

    def cdf(self, v: Any) -> Any:
        """Return the probability of ``v`` or less."""
        return self._evaluate("cdf", "v", v)

    def sf(self, v: Any) -> Any:
        """Return the probability of more than ``v``."""
        return self._evaluate("sf", "v", v)

    def logsf(self, v: Any) -> Any:
        """Return the logarithm of `sf`."""
        return self._evaluate("logsf", "v", v)

    def logpdf(self, v: Any) -> Any:
        """Return the log density at ``v``."""
        return self._evaluate("logpdf", "v", v)

    def sample(self, size: Size = None, *, rng: Seed = None) -> Any:
        """Return draws that are joint across chunks, with the axes of ``size`` first."""
        seed = np.random.default_rng(rng).integers(2**63, size=2).tolist()
        return self._read(partial(_draw, whole_numbers(size, "size"), seed), numbered=True)

    def to_pandas(self, level: float = 0.95) -> Any:
        """Compute the columns ``mean``, ``std``, ``lower`` and ``upper``, with a row an element."""
        X, names = self._arguments["X"], ("mean", "std", "lower", "upper")
        table = self._read(partial(_table, level)).compute()
        rows = X.index.compute() if is_dask_frame(X) else None
        index = table_index(
            (axis.kind, (Axis("row", rows) if axis.kind == "row" else axis).keys(size))
            for axis, size in zip(self._of_no_rows.axes, table.shape[1:], strict=True)
        )
        return require("pandas", "pandas").DataFrame(table.reshape(4, -1).T, index, names)

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(
            "a lazy prediction has no parts; predict at the rows that you need, or index a "
            "result, as in prediction.mean[:10]"
        )

    def _evaluate(self, method: str, name: str, value: Any) -> Any:
        axes = tuple(ROWS if axis.kind == "row" else axis for axis in self._of_no_rows.axes)
        if method != "quantile" and not is_dask(value):  # each block picks from a Dask frame
            value = observations(value, name, self._of_no_rows.axes)
        shape = self.mean.shape
        if math.isnan(shape[0]) and not is_dask_frame(value):  # so a value a row is taken on trust
            shape = (*np.shape(value)[:1], 1)[:1] + shape[1:]
        if not is_dask(value):
            value = aligned(value, name, axes, shape)
        if is_dask_frame(value):
            axis = 0 if axes[0] is ROWS else value.ndim - 1
        else:
            value = value if method == "quantile" else one_for_each_row(value, name, axes, shape)
            axis = value.ndim + self._row_axis
        if axis < 0 or (not is_dask_frame(value) and value.shape[axis] == 1):  # for all rows alike
            return self._read(operator.methodcaller(method, np.asarray(value)))
        rows_first = {name: np.moveaxis(value, axis, 0) if axis else value}
        blocks = Blocks(self._arguments | rows_first, keep_partitions=True)
        return self._read(partial(_call_by_row, method, axis), blocks, name)

    def _read(
        self,
        read: Callable[..., Any],
        blocks: Blocks | None = None,
        by_row: str | None = None,
        *,
        numbered: bool = False,
    ) -> Any:
        """Return ``read(distribution)`` for each block, joined along the rows.

        ``read`` also gets the block's share of the argument ``by_row``, or else its number.
        """
        import dask
        import dask.array as da

        blocks = blocks or self._blocks
        extra = [blocks.no_rows()[by_row]] if by_row else [0] * numbered
        shape = list(np.shape(read(self._of_no_rows, *extra)))
        task = dask.delayed(partial(_read_block, read, blocks.constants, by_row, numbered))
        parts = []
        for place, chunks in blocks:
            shape[self._row_axis] = place.size
            parts.append(da.from_delayed(task(self._predict, place, chunks), tuple(shape), float))
        return da.concatenate(parts, axis=self._row_axis)

    def __repr__(self) -> str:
        return f"LazyPredictive({type(self._of_no_rows).__name__})"


def _read_block(
    read: Callable[..., Any],
    constants: dict[str, Any],
    by_row: str | None,
    numbered: bool,
    predict: Callable[..., Any],
    place: Place,
    chunks: dict[str, Any],
) -> Any:
    def compute(**rows: Any) -> Any:
        extra = [rows.pop(by_row)] if by_row else [place.number] * numbered
        return np.asarray(read(predict(**constants, **rows), *extra))

    return place.call(compute, chunks)


def _table(level: float, distribution: Any) -> Any:
    return distribution.mean, distribution.std, *distribution.interval(level)


def _get(name: str, distribution: Any) -> Any:
    values = getattr(distribution, name)
    return np.full(np.shape(distribution.mean), values) if name == "df" else values


def _call_by_row(method: str, axis: int, distribution: Any, values: Any) -> Any:
    if axis:
        values = np.moveaxis(numbers(values, "v"), 0, axis)
    return getattr(distribution, method)(values)


def _draw(shape: tuple[int, ...], seed: list[int], distribution: Any, block: int) -> Any:
    """Every block draws the same coefficients and σ², and then noise of its own."""
    noise_seed = np.random.SeedSequence(seed, spawn_key=(block,))
    rngs = np.random.default_rng(seed), np.random.default_rng(noise_seed)
    draws = distribution.dependence().draw(math.prod(shape), *rngs)
    return draws.reshape(shape + np.shape(distribution.mean))
