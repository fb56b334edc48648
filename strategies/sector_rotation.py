"""Each month, hold the three sector ETFs that rose most in the last half-year."""

import gfbacktest as gf


def select_top_sectors(market):
    rank = market.close[market.targets].ffill().pct_change(126).rank(axis=1, ascending=False)
    return 2 * (rank <= 3) - 1


strategy = gf.Strategy(
    select_top_sectors,
    targets=gf.SECTORS,
    sizing=(gf.long_only(), gf.vol_target(0.15), gf.cap(1)),
    rebalance="monthly",
)
