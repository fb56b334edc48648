"""Hierarchical risk parity, refitted at each quarter's end. Try it with `--band 0.02`."""

from skfolio.optimization import HierarchicalRiskParity

import gfbacktest as gf

allocation = gf.Allocation(HierarchicalRiskParity(), window=252)
strategy = gf.Strategy(gf.Weights(allocation), gf.SECTORS, rebalance="quarter-end")
