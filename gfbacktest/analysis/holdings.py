"""Exposure and turnover of a strategy's holdings."""

import numpy as np
import pandas as pd

from gfbacktest.analysis.account import MIN_POSITION_WEIGHT
from gfbacktest.analysis.strategy_result import StrategyResult

__all__ = ["exposures"]


def exposures(held: pd.DataFrame) -> pd.DataFrame:
    """Return the `long`, `short` (negative), `gross` and `net` sums of weights, by date.

    Args:
        held: Date x target weights, as from `result.holdings`.

    Example:
        >>> exposures(pd.DataFrame([[1.0, 0.5, -0.5]])).iloc[0].to_dict()
        {'long': 1.5, 'short': -0.5, 'gross': 2.0, 'net': 1.0}
    """
    weights = held.to_numpy()
    net, gross = weights.sum(axis=1), np.abs(weights).sum(axis=1)
    sums = {"long": (gross + net) / 2, "short": (net - gross) / 2, "gross": gross, "net": net}
    return pd.DataFrame(sums, held.index)


def summarize_trading(result: StrategyResult) -> dict[str, float]:
    """Return mean exposures, the mean position count, margin, and annual value traded and costs."""
    daily, means = result.daily, result.daily.mean()
    margins = {}
    if "margin" in daily:
        margins = {"margin": means["margin"], "max_margin": daily["margin"].max()}
    return {
        "long": (means["gross"] + means["net"]) / 2,
        "short": (means["net"] - means["gross"]) / 2,
        "gross": means["gross"],
        "max_gross": daily["gross"].max(),
        "latest": daily["net"].iloc[-1],
        "net_short": (daily["net"] < -MIN_POSITION_WEIGHT).mean(),
        "positions": means["positions"],
        **margins,
        "traded": result.metrics.get("traded", np.nan) * result.run.periods_per_year,
        "costs": result.total_costs.mean() * result.run.periods_per_year,
    }
