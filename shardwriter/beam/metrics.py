"""Beam's metrics as named sums, and those sums as the result of a pipeline."""

import collections
from dataclasses import dataclass
from typing import Any

from apache_beam.metrics.execution import MetricKey, MetricResult
from apache_beam.metrics.metric import MetricResults
from apache_beam.metrics.metricbase import MetricName
from apache_beam.runners.runner import PipelineResult, PipelineState

from shardwriter.errors import BuildError

_COUNT, _SUM = " (count)", " (sum)"


class Counters:
    """A counter is named `namespace:name`. A distribution is kept as two counters, since only sums can be added up."""

    def __init__(self) -> None:
        self.sums: collections.Counter[str] = collections.Counter()

    def count(self, namespace: str, name: str, value: int) -> None:
        self.sums[f"{namespace}:{name}"] += value

    def sample(self, namespace: str, name: str, value: int) -> None:
        self.count(namespace, name + _COUNT, 1)
        self.count(namespace, name + _SUM, value)

    def take(self) -> dict[str, int]:
        sums, self.sums = self.sums, collections.Counter()
        return dict(sums)


@dataclass(frozen=True)
class _Distribution:
    count: int
    sum: int

    @property
    def mean(self) -> float:
        return self.sum / self.count


class _Metrics(MetricResults):  # type: ignore[misc]
    def __init__(self, sums: dict[str, int]) -> None:
        self._sums = sums

    def query(self, filter: Any = None) -> dict[str, list[Any]]:
        if filter is not None and filter.steps:
            raise BuildError("The builder asks for the metrics of one step, but they are added up over all steps.")
        found: dict[str, list[Any]] = collections.defaultdict(list)  # Each version of Beam adds kinds of metric.
        found.update({self.COUNTERS: [], self.DISTRIBUTIONS: [], self.GAUGES: []})
        for full_name, total in sorted(self._sums.items()):
            stem = full_name.removesuffix(_COUNT).removesuffix(_SUM)
            value: int | _Distribution = total
            if stem != full_name and stem + _COUNT in self._sums and stem + _SUM in self._sums:
                if full_name.endswith(_SUM):
                    continue
                full_name, value = stem, _Distribution(total, self._sums[stem + _SUM])
            namespace, _, name = full_name.partition(":")
            if name and self.matches(filter, key := MetricKey("", MetricName(namespace, name))):
                kind = self.COUNTERS if isinstance(value, int) else self.DISTRIBUTIONS
                found[kind].append(MetricResult(key, value, value))
        return found


class FinishedPipeline(PipelineResult):  # type: ignore[misc]
    def __init__(self, sums: dict[str, int]) -> None:
        super().__init__(PipelineState.DONE)
        self._sums = sums

    def wait_until_finish(self, duration: Any = None) -> Any:
        return self.state

    def metrics(self) -> Any:
        return _Metrics(self._sums)
