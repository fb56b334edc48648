"""Buy a 50-day high; sell at a 20-day low or at a trailing stop, whose distance is swept."""

import gfbacktest as gf


def find_breakouts(market):
    close = market.close.ffill()
    return close >= close.rolling(50).max(), close <= close.rolling(20).min()


strategy = gf.Strategy(
    gf.EntryExit(find_breakouts, stop_loss=0.04), grid={"trailing_stop": [0.05, 0.1]}
)
