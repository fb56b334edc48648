"""Six-month momentum, market-neutral, optimised under limits on weight, beta and turnover."""

import gfbacktest as gf


def compute_momentum(market):
    return market.close.ffill().pct_change(126)


strategy = gf.Strategy(
    compute_momentum,
    targets=gf.SECTORS,
    sizing=gf.Optimizer(volatility=0.05),
    constraints=gf.Constraints(max_weight=0.25, neutral="beta", max_turnover=0.25),
)
