"""The level of an adjusted price or volume reveals later splits."""

from dataclasses import replace

import numpy as np
import pytest

from gfbacktest.audit import budget
from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call

TICKERS = ["A", "B", "C", "SPY"]


def compute_price_gap(market):
    return market.close - market.close.rolling(20).mean()


@pytest.fixture
def audit_levels(make_prices, make_market, monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "select_budget", lambda *_: budget.MINIMAL_BUDGET)

    def run_audit(function, role="rule", targets=TICKERS, is_pooled=False):
        market = make_market(make_prices(260), targets)
        volume = 1e4 * make_prices(260, seed=1)
        market = replace(market, fields={**market.fields, "volume": volume})
        outcomes = set()
        for _ in range(2):  # the second outcome comes from the cache
            auditor = Auditor(market.dates[0], market.dates[100], cache=tmp_path)
            auditor.evaluate(Call("mine", role, function, market, is_pooled=is_pooled))
            outcomes.add(auditor.records[0].uses_price_levels)
        [outcome] = outcomes
        return outcome

    return run_audit


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda m: -m.close.rank(axis=1), True),
        (lambda m: m.volume.rank(axis=1), True),
        (lambda m: m.close.pct_change(20).where(m.close > 5, 0), True),
        (compute_price_gap, True),
        (lambda m: np.sign(compute_price_gap(m)), False),
        (lambda m: np.log(m.close).diff(20).rank(axis=1), False),
        (lambda m: (m.close * m.volume).rank(axis=1), False),
        (lambda m: m.volume / m.volume.rolling(20).mean(), False),
        (lambda m: compute_price_gap(m) / (m.close.rolling(20).std() + 1e-9), False),
    ],
)
def test_rules_on_several_targets(function, expected, audit_levels):
    assert audit_levels(function) is expected


def test_sizing_removes_the_scale_of_a_single_targets_rule(audit_levels):
    assert not audit_levels(compute_price_gap, targets=["SPY"])
    assert audit_levels(lambda m: 100 - m.close, targets=["SPY"])
    assert audit_levels(compute_price_gap, "weights function", ["SPY"])


def test_standardisation_removes_the_level_of_features_unless_they_are_pooled(audit_levels):
    def compute_features(market):
        return {"gap": compute_price_gap(market), "level": np.log(market.close)}

    assert not audit_levels(compute_features, "features function")
    assert audit_levels(compute_features, "features function", is_pooled=True)
