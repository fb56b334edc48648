"""Hold each target while it ends the month above its ten-month average; else hold cash."""

import gfbacktest as gf


def select_above_average(market):
    month_ends = market.close[market.targets].ffill()[market.schedule("month-end")]
    average = month_ends.rolling(10).mean().dropna(how="all")
    return (month_ends.loc[average.index] > average) / len(market.targets)


strategy = gf.Strategy(gf.Weights(select_above_average), rebalance="month-end")
