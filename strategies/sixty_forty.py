"""60% stocks and 40% bonds, evened out on each month's last trading day."""

import gfbacktest as gf

strategy = gf.Strategy(gf.Weights({"SPY": 0.6, "TLT": 0.4}), rebalance="month-end")
