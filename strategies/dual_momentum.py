"""Dual momentum: the stronger of two stock markets over twelve months, or bonds if both fell."""

import gfbacktest as gf

STOCKS, BONDS = ["SPY", "EFA"], "TLT"


def compute_dual_momentum(market):
    month_ends = market.close[[*STOCKS, BONDS]].ffill()[market.schedule("month-end")]
    year = month_ends.pct_change(12).dropna()[STOCKS]
    weights = (year.rank(axis=1, ascending=False, method="first") == 1) & (year > 0)
    return weights.assign(**{BONDS: ~weights.any(axis=1)})


strategy = gf.Strategy(gf.Weights(compute_dual_momentum), rebalance="month-end")
