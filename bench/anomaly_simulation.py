"""Measures the anomaly rule on simulated installations: `python -m bench.anomaly_simulation [--tune]`.

`--tune` ranks a grid of rules on the tuning seeds. Without it, the shipped rule is evaluated on other seeds.
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from statistics import mean

from daybook.engine.anomalies.rule import HISTORY_LENGTH, SAMPLE_SIZE, AnomalyRule, Measures, TenantSample

TENANT_COUNTS = (2, 3, 5, 10, 15, SAMPLE_SIZE)
# The share of a day's orders that a fault leaves in the source.
FAULTS = {"empty": 0.0, "a quarter loaded": 0.25, "doubled": 2.0, "half loaded": 0.5}
_TUNED_FAULTS = ("empty", "a quarter loaded", "doubled")
_TUNING_SEEDS = range(600)
# `recent_ratio` moves the false alarms by too little to show on fewer dates.
_RECENT_RATIO_TUNING_SEEDS = range(12_000)
_EVALUATION_SEEDS = range(4_000_000, 4_005_000)
# Good dates outnumber failed loads, so a point of false alarms costs more than a point of misses.
_FALSE_ALARM_WEIGHT = 10
_HOLIDAY_RATE = 10 / 365
_PEAK_RATE = 3 / 365
_LOOKBACK_WEEKS = 6


@dataclass(frozen=True)
class SimulatedDate:
    """`orders` has each tenant's orders by week, the report date first."""

    orders: list[list["Orders"]]
    holiday_weeks: list[bool]

    def build_samples(self, tenant_count: int, loaded_share: float, knows_holidays: bool) -> list[TenantSample]:
        weeks = [
            week
            for week in range(1, _LOOKBACK_WEEKS + 1)
            if not knows_holidays or self.holiday_weeks[week] == self.holiday_weeks[0]
        ][:HISTORY_LENGTH]
        return [
            TenantSample(orders[0].compute_measures(loaded_share), [orders[week].compute_measures(1) for week in weeks])
            for orders in self.orders[:tenant_count]
        ]


@dataclass(frozen=True)
class Orders:
    count: int
    revenue: float
    refund_count: int
    product_count: int

    def compute_measures(self, loaded_share: float) -> Measures:
        """A table by product, whose row count a doubled load leaves unchanged, and three headline numbers."""
        count = round(self.count * loaded_share)
        distinct_count = min(count, self.count)
        return {
            "rows": round(self.product_count * (1 - (1 - 1 / self.product_count) ** distinct_count)),
            "orders": count,
            "revenue": self.revenue * count / max(self.count, 1),
            "refunds": round(self.refund_count * loaded_share),
        }


def simulate_date(seed: int) -> SimulatedDate:
    """Simulate one installation on one date, and on the same weekday of the weeks before it."""
    random = Random(seed)
    is_b2b, is_weekend = random.random() < 0.6, random.random() < 2 / 7
    weekly_growth = random.choice([-0.01, 0, 0.01, 0.02, 0.05, 0.1])
    day_factors, holiday_weeks = [], []
    for _ in range(_LOOKBACK_WEEKS + 1):
        factor = random.lognormvariate(0, 0.08) * ((0.15 if is_b2b else 1.3) if is_weekend else 1)
        holiday_weeks.append(not is_weekend and random.random() < _HOLIDAY_RATE * 7 / 5)
        if holiday_weeks[-1]:
            factor *= random.uniform(0.05, 0.4) if is_b2b else random.uniform(0.6, 1.5)
        elif not is_b2b and random.random() < _PEAK_RATE:
            factor *= random.uniform(1.5, 3)
        day_factors.append(factor)
    return SimulatedDate(
        [_simulate_tenant(random, day_factors, weekly_growth) for _ in range(SAMPLE_SIZE)], holiday_weeks
    )


def _simulate_tenant(random: Random, day_factors: Sequence[float], weekly_growth: float) -> list[Orders]:
    volume, noise = random.lognormvariate(math.log(150), 1.4), random.uniform(0.05, 0.3)
    growth, product_count = 1 + random.gauss(weekly_growth, 0.02), random.randint(3, 60)
    age_weeks = random.randrange(len(day_factors)) if random.random() < 0.05 else len(day_factors)
    has_churned = random.random() < 0.01
    weeks = []
    for week, factor in enumerate(day_factors):
        is_active = week <= age_weeks and not (has_churned and week == 0)
        expected_count = volume * factor * growth**-week * random.lognormvariate(0, noise) * is_active
        # A binomial with many trials is a Poisson distribution.
        count = random.binomialvariate(10**7, min(1, expected_count / 10**7))
        revenue = count * 40 * random.lognormvariate(0, 0.8 / math.sqrt(max(count, 1)))
        weeks.append(Orders(count, revenue, random.binomialvariate(count, 0.03), product_count))
    return weeks


def compute_hold_rate(rule: AnomalyRule, samples: Sequence[Sequence[TenantSample]]) -> float:
    return mean(rule.find_anomaly(sample) is not None for sample in samples)


def print_rates(seeds: Sequence[int]) -> None:
    dates = list(map(simulate_date, seeds))
    print(f"{AnomalyRule()} on {len(dates):,} dates")
    for knows_holidays in (True, False):
        print(
            f"\nholidays set: {knows_holidays}\ntenants | false alarms | " + " | ".join(f"missed: {n}" for n in FAULTS)
        )
        for count in TENANT_COUNTS:
            false_alarm_rate, *hold_rates = (
                compute_hold_rate(AnomalyRule(), [date.build_samples(count, share, knows_holidays) for date in dates])
                for share in (1, *FAULTS.values())
            )
            print(count, f"{false_alarm_rate:.1%}", *(f"{1 - rate:.1%}" for rate in hold_rates), sep=" | ", flush=True)


def print_best_rules(seeds: Sequence[int]) -> None:
    dates = list(map(simulate_date, seeds))
    good, *faulty = (
        [
            date.build_samples(count, share, index % 2 == 0)
            for index, date in enumerate(dates)
            for count in (3, SAMPLE_SIZE)
        ]
        for share in (1, *(FAULTS[name] for name in _TUNED_FAULTS))
    )
    ranking = []
    for parameters in product((0.4, 0.5, 0.6), (1.5, 1.65, 1.8), (1.5, 2, 3), (1, 5, 10)):
        rule = AnomalyRule(*parameters, recent_ratio=None)
        false_alarm_rate = compute_hold_rate(rule, good)
        miss_rate = 1 - mean(compute_hold_rate(rule, samples) for samples in faulty)
        ranking.append((_FALSE_ALARM_WEIGHT * false_alarm_rate + miss_rate, false_alarm_rate, miss_rate, str(rule)))
    for cost, false_alarm_rate, miss_rate, name in sorted(ranking)[:10]:
        print(f"cost {cost:.3f}  false alarms {false_alarm_rate:.1%}  misses {miss_rate:.1%}  {name}")


def print_recent_ratios(seeds: Sequence[int]) -> None:
    dates = list(map(simulate_date, seeds))
    good, doubled = ([date.build_samples(SAMPLE_SIZE, share, True) for date in dates] for share in (1, 2))
    for ratio in (None, 1.65, 1.6, 1.55):
        rule = AnomalyRule(recent_ratio=ratio)
        false_alarm_rate, miss_rate = compute_hold_rate(rule, good), 1 - compute_hold_rate(rule, doubled)
        print(f"recent_ratio {ratio}  false alarms {false_alarm_rate:.2%}  missed doubled loads {miss_rate:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    if parser.parse_args().tune:
        print_best_rules(_TUNING_SEEDS)
        print_recent_ratios(_RECENT_RATIO_TUNING_SEEDS)
    else:
        print_rates(_EVALUATION_SEEDS)
