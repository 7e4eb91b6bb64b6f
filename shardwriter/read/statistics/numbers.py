"""The minimum, maximum, mean, deviation and quantiles of each column of a table that comes in pieces."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_HELD_VALUES, _MIN_ROWS, _MAX_ROWS = 1 << 18, 512, 1 << 16  # at each level of the sketch


@dataclass(frozen=True)
class NumberSummary:
    """Each entry is a number, or nested lists with one for each dimension. It is None where there is no value."""

    count: Any  # NaN and infinite values count nowhere.
    min: Any
    max: Any
    mean: Any
    std: Any  # of the population, as NumPy's default
    quantiles: dict[str, Any]  # by fraction, such as "0.99"
    quantile_error: float  # The most by which a quantile's rank is off, as a share of `count`. With 0 they are NumPy's.

    def by_dimension(self) -> list[tuple[str, list[float], float, float]]:
        """Return the index, the minimum, quantiles and maximum, the mean and the deviation of each dimension.

        Dimensions without values are left out.
        """
        table = np.array([self.min, *self.quantiles.values(), self.max, self.mean, self.std], object)
        rows = {at: table[(slice(None), *at)].tolist() for at in np.ndindex(table.shape[1:])}
        return [
            (str(list(at or "")).strip("[]"), it[:-2], it[-2], it[-1]) for at, it in rows.items() if it[0] is not None
        ]


class Numbers:
    """Quantiles come from a sketch. A full level is sorted, and every second row goes up a level with twice the weight.

    That moves any rank by at most the level's weight, so the sum of those weights bounds the error.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.width = shape, int(np.prod(shape))
        self._capacity = min(max(_HELD_VALUES // self.width, _MIN_ROWS), _MAX_ROWS)
        self._count, self._mean = np.zeros(self.width, np.int64), np.zeros(self.width)
        self._squares = np.zeros(self.width)  # of the distances from the mean
        self._extremes: tuple[NDArray[Any], NDArray[Any]] | None = None
        self._levels: list[NDArray[np.float64]] = []
        self._error = self._halvings = 0
        self.not_finite = 0

    def add(self, values: NDArray[Any]) -> None:
        rows = values.reshape(-1, self.width)
        for at in range(0, len(rows), 4 * self._capacity):
            self._add(rows[at : at + 4 * self._capacity])

    def _add(self, rows: NDArray[Any]) -> None:
        floats = rows.astype(np.float64)
        floats[~(is_finite := np.isfinite(floats))] = np.nan
        count = is_finite.sum(axis=0)
        self.not_finite += floats.size - int(count.sum())
        mean = np.nansum(floats, axis=0) / np.maximum(count, 1)
        exact = rows.astype(np.uint8) if rows.dtype == bool else rows if rows.dtype.kind in "iu" else floats
        extremes = np.fmin.reduce(exact, axis=0), np.fmax.reduce(exact, axis=0)
        self._join(count, mean, np.nansum(np.square(floats - mean), axis=0), extremes)
        self._put(0, floats)

    def merge(self, other: "Numbers") -> None:
        if other._extremes:
            self._join(other._count, other._mean, other._squares, other._extremes)
        self.not_finite, self._error = self.not_finite + other.not_finite, self._error + other._error
        for level, rows in enumerate(other._levels):
            self._put(level, rows)

    def _join(self, count: Any, mean: Any, squares: Any, extremes: tuple[NDArray[Any], NDArray[Any]]) -> None:
        """Merge in another set's moments. The distance between the means loses no digits far from zero."""
        share, distance = count / np.maximum(self._count + count, 1), mean - self._mean
        self._squares = self._squares + squares + np.square(distance) * self._count * share
        self._mean, self._count = self._mean + distance * share, self._count + count
        least, most = self._extremes or extremes
        self._extremes = np.fmin(least, extremes[0]), np.fmax(most, extremes[1])

    def _put(self, level: int, rows: NDArray[np.float64]) -> None:
        if level == len(self._levels):
            self._levels.append(np.empty((0, self.width)))
        rows = np.concatenate([self._levels[level], rows])
        if len(rows) <= self._capacity:
            self._levels[level] = rows
            return
        rows.sort(axis=0)
        self._levels[level] = rows[len(rows) & ~1 :].copy()
        self._error, self._halvings = self._error + (1 << level), self._halvings + 1
        self._put(level + 1, rows[self._halvings % 2 : len(rows) & ~1 : 2])  # In turns, so that errors cancel.

    def summary(self) -> NumberSummary | None:
        if self._extremes is None or not self._count.any():
            return None
        values = np.concatenate(self._levels)
        weights = np.repeat(1 << np.arange(len(self._levels)), list(map(len, self._levels)))
        quantiles = np.array([self._quantiles(column, weights) for column in values.T]).T

        def shaped(numbers: NDArray[Any]) -> Any:
            return np.where(self._count > 0, numbers.astype(object), None).reshape(self.shape).tolist()  # type: ignore[call-overload]

        has_gaps = bool(self._error and self.not_finite)  # Their count in the sketch is off by as much again.
        return NumberSummary(
            count=self._count.reshape(self.shape).tolist(),
            min=shaped(self._extremes[0]),
            max=shaped(self._extremes[1]),
            mean=shaped(self._mean),
            std=shaped(np.sqrt(self._squares / np.maximum(self._count, 1))),
            quantiles={str(fraction): shaped(each) for fraction, each in zip(QUANTILES, quantiles, strict=True)},
            quantile_error=min(1.0, self._error * (1 + has_gaps) / int(self._count[self._count > 0].min())),
        )

    def _quantiles(self, values: NDArray[np.float64], weights: NDArray[np.int64]) -> NDArray[Any]:
        values, weights = values[is_there := ~np.isnan(values)], weights[is_there]
        if not self._error or not len(values):
            return np.quantile(values if len(values) else np.zeros(1), QUANTILES)
        ranks = np.cumsum(weights[order := values.argsort()])
        return np.asarray(values[order[ranks.searchsorted(np.multiply(QUANTILES, ranks[-1]))]])
