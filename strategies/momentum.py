"""Time-series momentum: follow the target's return over the last half-year."""

import gfbacktest as gf


def compute_momentum(market):
    return market.close.pct_change(126)


strategy = gf.Strategy(compute_momentum)
