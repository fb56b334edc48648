"""Hold three leading sectors. Keep one until it ranks below fifth, and swap one a week at most."""

import gfbacktest as gf


def compute_momentum(market):
    return market.close.ffill().pct_change(126)


strategy = gf.Strategy(
    compute_momentum, gf.SECTORS, sizing=gf.top(3, buffer=2, max_swaps=1), rebalance="week-end"
)
