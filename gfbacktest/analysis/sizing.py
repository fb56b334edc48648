"""Statistics of calibrated sizing, from the record that it stores in a run."""

import pandas as pd

from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.results import ENSEMBLE


def get_sizing_record(result: StrategyResult) -> pd.DataFrame | None:
    """Return the record by test day, or None if the strategy has no calibrated sizing.

    Its `trust` column is the forecast's share of portfolio risk.
    """
    record = result.get_extra("sizing")
    if record is None or result.gross_excess.empty:
        return None
    benchmark_return = record["benchmark_return"].shift(-1)  # by decision date, as in the ledger
    return record.assign(benchmark_return=benchmark_return).reindex(result.gross_excess.index)


def summarize_sizing(result: StrategyResult, record: pd.DataFrame) -> dict[str, float | None]:
    """Return risk share, half-life, and annual returns: `benchmark` + `tilt` + `costs` = `net`."""
    benchmark = record["benchmark_return"].fillna(0).mean() * result.run.periods_per_year
    gross = result.gross_excess.mean() * result.run.periods_per_year
    costs = result.total_costs.mean() * result.run.periods_per_year
    peak_scaled_sharpe = result.saved_metrics["sharpe"].get(("paper", ENSEMBLE))
    return {
        "mean_share": record["trust"].mean(),
        "latest_share": record["trust"].iloc[-1],
        "half_life": record["half_life"].dropna().median(),
        "benchmark": benchmark,
        "tilt": gross - benchmark,
        "costs": -costs,
        "net": gross - costs,
        "sharpe": result.metrics["sharpe"],
        "peak_scaled_sharpe": peak_scaled_sharpe if result.is_full_span else None,
    }
