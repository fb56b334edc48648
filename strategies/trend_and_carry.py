"""Trend and carry on futures, each position scaled to equal risk.

It reads the columns `carry_price`, `price_contract` and `carry_contract` of a futures file: the
price of an adjacent contract, and both contracts' delivery months as YYYYMM00.
"""

import numpy as np

import gfbacktest as gf

TREND_SPANS = (16, 32, 64)  # of the fast average, in days; the slow one is four times as long
TREND_SHARE = 0.6


def compute_trend(market, volatility):
    level = np.log(market.close.ffill())
    crossovers = [
        (level.ewm(span=span).mean() - level.ewm(span=4 * span).mean()) / volatility / span**0.5
        for span in TREND_SPANS
    ]
    return sum(crossovers) / len(crossovers)


def compute_carry(market, volatility):
    """Return the annual roll yield over annual volatility, averaged over a quarter."""
    held, adjacent = (
        market.fields[name] // 10_000 + market.fields[name] // 100 % 100 / 12
        for name in ("price_contract", "carry_contract")
    )
    years = (held - adjacent).where(held != adjacent)
    roll_yield = (market.fields["carry_price"] / market.fields["price"] - 1) / years
    return (roll_yield / volatility / market.periods**0.5).ewm(span=63).mean()


def compute_trend_and_carry(market):
    volatility = market.returns.ewm(span=60, min_periods=20).std()
    volatility = volatility.where(volatility > 0)
    trend = compute_trend(market, volatility).clip(-2, 2)
    carry = (3 * compute_carry(market, volatility)).clip(-2, 2).fillna(0)
    return (TREND_SHARE * trend + (1 - TREND_SHARE) * carry) / volatility


strategy = gf.Strategy(compute_trend_and_carry, sizing=(gf.vol_target(0.1), gf.cap(6)))
