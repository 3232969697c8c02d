"""The anomaly rule on given figures, and on the simulation that the manual quotes."""

import pytest

from bench.anomaly_simulation import compute_hold_rate, simulate_date
from daybook.engine.anomalies.rule import AnomalyRule, TenantSample

STEADY = [100, 104, 97, 101]


@pytest.mark.parametrize(
    ("values", "history", "is_held"),
    [
        ([0] * 11 + [100] * 9, STEADY, True),
        ([0] * 10 + [100] * 10, STEADY, False),
        ([200, 200, 100], STEADY, True),
        ([0, 100], STEADY, False),
        ([0], STEADY, False),
        ([6, 6], [3, 3, 3, 3], True),
        ([200] * 20, [200, 104, 97, 101], True),
        ([175] * 15, STEADY, True),
        ([175] * 14, STEADY, False),
        ([245] * 20, [173, 144, 120, 100], False),
        ([0] * 20, [0, 104, 97, 101], True),
        ([0] * 20, [100, 104, 0, 0], True),
        ([0] * 20, [100, 0, 0, 0], False),
        ([0] * 20, [5, 0, 0, 7], False),
        ([207] * 20, [173, 144, 120, 100], False),
        ([-50] * 20, [20, -10, 30, 25], False),
    ],
)
def test_date_is_held_only_if_most_tenants_deviate_from_their_history(values, history, is_held):
    samples = [TenantSample({"rows": value}, [{"rows": earlier} for earlier in history]) for value in values]
    assert (AnomalyRule().find_anomaly(samples) is not None) == is_held


def test_simulated_rates_are_near_the_documented_ones():
    dates = [simulate_date(seed) for seed in range(2_000_000, 2_000_300)]
    good, empty, doubled = (
        compute_hold_rate(AnomalyRule(), [date.build_samples(20, share, True) for date in dates]) for share in (1, 0, 2)
    )
    assert (good < 0.015, empty > 0.94, doubled > 0.88) == (True, True, True)
