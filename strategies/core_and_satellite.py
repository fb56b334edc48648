"""70% in SPY, and 30% in the three sector ETFs that rose most in the last half-year."""

import gfbacktest as gf


def compute_momentum(market):
    return market.close.ffill().pct_change(126)


core = gf.Strategy(gf.Weights({"SPY": 1}), rebalance="quarter-end")
satellite = gf.Strategy(compute_momentum, gf.SECTORS, sizing=gf.top(3), rebalance="month-end")
strategy = gf.Strategy(gf.Composite({"core": (core, 0.7), "satellite": (satellite, 0.3)}))
