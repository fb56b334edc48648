"""Statistics of portfolio construction: constraints, round-trip trades and composite parts."""

import pandas as pd

from gfbacktest.analysis.metrics import compute_sharpe, divide_or_nan
from gfbacktest.analysis.strategy_result import StrategyResult


def get_test_rows(result: StrategyResult, kind: str) -> pd.DataFrame | None:
    """Return the rows of a dated extra table within the span, or None if it has none."""
    table = result.get_extra(kind)
    if table is None or result.net.empty:
        return None
    rows = table.loc[result.net.index[0] : result.net.index[-1]]
    return rows if len(rows) else None


def summarize_trades(result: StrategyResult) -> dict[str, float]:
    """Return statistics of the positions that were opened and closed within the span."""
    trades = result.run.compute_trades(result.record.name)
    trades = trades[trades["entry_date"].between(result.closes[0], result.closes[-1])]
    closed = trades[~trades["is_open"] & (trades["exit_date"] <= result.closes[-1])]
    returns = closed["return"]
    mean_win, mean_loss = returns[returns > 0].mean(), returns[returns <= 0].mean()
    return {
        "count": len(closed),
        "open_count": len(trades) - len(closed),
        "win_rate": (returns > 0).mean(),
        "mean_win": mean_win,
        "mean_loss": mean_loss,
        "payoff": divide_or_nan(mean_win, -mean_loss),
        "holding_periods": closed["periods"].mean(),
        "stopped": closed["is_stopped"].mean(),
    }


def attribute_parts(
    result: StrategyResult, returns: pd.DataFrame, costs: pd.DataFrame
) -> pd.DataFrame:
    """Split a composite's annual net excess return among its parts.

    Args:
        result: The composite.
        returns: Date x part: weighted gross excess returns.
        costs: Date x part: the weighted costs that each would pay if it traded alone.

    Returns:
        `gross`, `costs`, `net` and `sharpe` for each part, then for what netting saves, for the
        residual of drift and limits, and for the composite, which is the sum of the others.
    """
    total_gross, total_costs = result.gross_excess, result.total_costs
    zero = 0 * total_gross
    rows = {f"Part: {name}": (returns[name], costs[name]) for name in returns.columns} | {
        "Saved by netting": (zero, total_costs - costs.sum(axis=1)),
        "Drift and limits": (total_gross - returns.sum(axis=1), zero),
        "Composite": (total_gross, total_costs),
    }
    periods = result.run.periods_per_year
    table = pd.DataFrame(
        [(gross.mean() * periods, -cost.mean() * periods) for gross, cost in rows.values()],
        list(rows),
        ["gross", "costs"],
    )
    sharpes = pd.Series({name: compute_sharpe(g - c, periods) for name, (g, c) in rows.items()})
    return table.assign(net=table.sum(axis=1), sharpe=sharpes.drop(table.index[-3:-1]))
