"""The rule that decides whether a sample of tenants shows a failed load. bench/anomaly_simulation.py tunes it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal, NamedTuple

SAMPLE_SIZE = 20
HISTORY_LENGTH = 4
# A single tenant's deviation is no evidence of a failed load.
MIN_DEVIATING_TENANTS = 2
_MIN_HISTORY_LENGTH = 2
_LARGE_SAMPLE_SIZE = 15
_LARGE_SAMPLE_HIGH_RATIO = 1.9

# A report's row counts and headline numbers, by a description that names no value.
type Measures = Mapping[str, float]
type Deviation = Literal["zero", "far lower", "far higher"]


class TenantSample(NamedTuple):
    """`history` has the earlier periods, the latest first."""

    current: Measures
    history: Sequence[Measures]

    def get_baselines(self) -> dict[str, list[float]]:
        """Return the earlier values of each measure that is usually positive, since the tenant first had one."""
        baselines = {}
        for name in self.current:
            values = [measures.get(name, 0) for measures in self.history]
            while values and not values[-1]:
                values.pop()
            positive_count = sum(value > 0 for value in values)
            if positive_count >= max(_MIN_HISTORY_LENGTH, len(values) * 0.75) and min(values) >= 0:
                baselines[name] = values
        return baselines


class Anomaly(NamedTuple):
    measure: str
    deviations: Counter[Deviation]
    compared_count: int


@dataclass(frozen=True)
class AnomalyRule:
    """A value deviates if its ratio to the median is outside `low_ratio` to `high_ratio`, and its distance from the
    median exceeds `spread_factor` times the spread. That factor grows as the sample shrinks below `small_sample_size`.

    In a large sample, growth causes more false alarms than chance does. So there the upper limit is `recent_ratio`
    times the greater of the median and the mean of the last two periods, up to `_LARGE_SAMPLE_HIGH_RATIO` medians.
    """

    low_ratio: float = 0.4
    high_ratio: float = 1.8
    spread_factor: float = 2
    small_sample_size: int = 10
    recent_ratio: float | None = 1.65

    def find_anomaly(self, samples: Sequence[TenantSample]) -> Anomaly | None:
        """Return a measure on which most tenants deviate. A measure that most active tenants lack is ignored."""
        comparisons: defaultdict[str, list[tuple[float, list[float]]]] = defaultdict(list)
        active_count = 0
        for sample in samples:
            baselines = sample.get_baselines()
            active_count += bool(baselines)
            for name, history in baselines.items():
                comparisons[name].append((sample.current[name], history))
        anomalies = []
        for name, pairs in comparisons.items():
            votes = (self._classify_value(*pair, len(pairs)) for pair in pairs)
            deviations = Counter[Deviation](vote for vote in votes if vote)
            count = deviations.total()
            if count >= MIN_DEVIATING_TENANTS and 2 * count > len(pairs) and 2 * len(pairs) > active_count:
                anomalies.append(Anomaly(name, deviations, len(pairs)))
        return max(anomalies, key=lambda anomaly: anomaly.deviations.total()) if anomalies else None

    def _classify_value(self, value: float, history: Sequence[float], sample_size: int) -> Deviation | None:
        center = median(history)
        # The largest distance may be a holiday or an earlier failed load.
        *_, spread, largest_distance = sorted(abs(earlier - center) for earlier in history)
        if largest_distance and all(earlier.is_integer() for earlier in history):
            # A count that varies at all varies at least as a Poisson variable does.
            spread = max(spread, math.sqrt(center))
        if value == 0:
            return "zero" if center > spread else None
        if abs(value - center) <= spread * self.spread_factor * math.sqrt(max(1, self.small_sample_size / sample_size)):
            return None
        if value < self.low_ratio * center:
            return "far lower"
        high_limit = self.high_ratio * center
        if self.recent_ratio and sample_size >= _LARGE_SAMPLE_SIZE:
            high_limit = min(_LARGE_SAMPLE_HIGH_RATIO * center, self.recent_ratio * max(center, fmean(history[:2])))
        return "far higher" if value > high_limit else None
