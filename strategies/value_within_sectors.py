"""Long the cheapest fifth of each sector and short the most expensive, monthly.

It reads the fields `equity` and `net_income` and the group `sector`. Cheapness needs a market
value: the field `market_cap` if it is stored, or else an estimate (see `estimate_market_value`).
"""

import gfbacktest as gf


def estimate_market_value(market):
    """Return book equity when it was first known, grown by the stock's return since.

    This assumes a price-to-book ratio of 1 at that date, and no later issue or buyback of shares.
    """
    if "market_cap" in market.fields:
        return market.fields["market_cap"]
    close, equity = market.close, market.fields["equity"]
    shares = (equity / close).where(equity > 0)
    return close * shares.where(shares.notna().cumsum() == 1).ffill()


def compute_value(market):
    market_value = estimate_market_value(market).where(market.members)
    sectors = market.instruments["sector"]
    ranks = [
        (market.fields[name] / market_value).T.groupby(sectors).rank(pct=True).T
        for name in ("equity", "net_income")
    ]
    score = (sum(ranks) / 2).T.groupby(sectors).rank(pct=True).T
    is_long, is_short = score > 0.8, score <= 0.2
    long, short = (side.div(side.sum(axis=1).clip(lower=1), axis=0) for side in (is_long, is_short))
    return (long - short)[market.targets]


strategy = gf.Strategy(gf.Weights(compute_value), rebalance="month-end")
