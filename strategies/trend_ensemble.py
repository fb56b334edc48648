"""The three sector ETFs that momentum, reversal and a pooled model together rank highest."""

import gfbacktest as gf


def compute_momentum(market):
    return market.close.ffill().pct_change(126)


def compute_reversal(market):
    return -market.close.ffill().pct_change(5)


parts = {
    "momentum": (compute_momentum, 0.5),
    "reversal": (compute_reversal, 0.2),
    "model": ("gfnn-pooled", 0.3),
}
strategy = gf.Strategy(gf.Ensemble(parts), gf.SECTORS, sizing=gf.top(3), rebalance="weekly")
