"""The result of a backtest in the Python API."""

from __future__ import annotations  # `inspect.signature` must not evaluate lazy imports

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gfbacktest.errors import UserError
from gfbacktest.results import ENSEMBLE, Rule, Run, check_destination, export, save_run
from gfbacktest.results.output import check_page_destination

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gfbacktest.learning.fitted_model import FittedModel

PathInput = str | PathLike[str]
SUMMARY_COLUMNS = ["cagr", "volatility", "sharpe", "max_drawdown", "turnover", "ic"]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished backtest, from `gf.backtest` or `gf.load`. A notebook shows it inline.

    Example:
        >>> trend = gf.Strategy(lambda market: market.close.pct_change(20))
        >>> result = gf.backtest(prices, {"trend": trend})
        >>> result.summary.index.tolist()
        ['trend', 'buy-and-hold', 'always-long']
    """

    run: Run

    @property
    def summary(self) -> pd.DataFrame:
        """The main metrics of each strategy's ensemble, fully sized and net of costs."""
        rows = self.metrics.query(f"seed == '{ENSEMBLE}' and rule == 'position'")
        return rows.set_index("strategy")[SUMMARY_COLUMNS]

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Whether each strategy beat its benchmark, with confidence intervals."""
        from gfbacktest.analysis.verdicts import tabulate_verdicts

        return tabulate_verdicts(self.run)

    @property
    def metrics(self) -> pd.DataFrame:
        """metrics.csv: a row for each strategy, seed and rule."""
        return self.run.metrics

    @property
    def daily(self) -> pd.DataFrame:
        """daily.parquet: a row for each decision day, strategy, seed and target."""
        return self.run.daily

    @property
    def fits(self) -> pd.DataFrame:
        """fits.csv: a row for each fitted model."""
        return self.run.fits

    def returns(self, rule: Rule = "position") -> pd.DataFrame:
        """Date x strategy: net returns, dated by the close at which they were earned.

        Args:
            rule: "position" for the fully sized portfolio, or "scaled" for the scaled forecasts.
        """
        net = {name: self.run.compute_ledger(name, rule).net_return for name in self.run.strategies}
        return self._shift_to_end_dates(pd.DataFrame(net))

    def holdings(self, strategy: str) -> pd.DataFrame:
        """Date x target: the weights held from that close, or with open fills from the next open.

        Args:
            strategy: Its name in the run.
        """
        return self.run.compute_ledger(strategy).held

    def costs(self, strategy: str) -> pd.DataFrame:
        """Date x kind (trading, impact, borrow, financing, ...), dated and measured as `returns`.

        Args:
            strategy: Its name in the run.
        """
        return self._shift_to_end_dates(self.run.compute_ledger(strategy).costs)

    def forecasts(self, strategy: str) -> pd.DataFrame:
        """Date x target: the ensemble's forecast at each close, in its own units.

        Args:
            strategy: Its name in the run.
        """
        return self.run.get_table(strategy)["forecast"]

    def sweep(self, strategy: str) -> pd.DataFrame:
        """A row for each variant of a grid: its parameters, then its metrics in hindsight.

        Args:
            strategy: Its name in the run.
        """
        self.run.get_record(strategy)  # validates the name
        if (strategy, "sweep") not in self.run.extras:
            raise UserError(f"{strategy!r} has no grid. Give one as gf.Strategy(rule, grid=...).")
        return self.run.extras[strategy, "sweep"]

    def get_trades(self, strategy: str, capital: float = 1e6) -> pd.DataFrame:
        """A row for each position, from entry to exit: the periods in which a weight has one sign.

        Its columns are ticker, side, entry_date, exit_date, periods, size, entry_price, exit_price,
        entry_fees, exit_fees, profit, return, is_open and is_stopped. Prices are adjusted, in the
        base currency, and averaged over fills. Profit is net of costs and of the risk-free rate.
        A future's size is in contracts, and its price is one contract's value.

        Args:
            strategy: Its name in the run.
            capital: The starting equity.
        """
        return self.run.compute_trades(strategy, capital)

    def get_exposures(self, strategy: str, group: str) -> pd.DataFrame:
        """Date x group value: the net weight held. Targets without a value are under "(none)".

        Args:
            strategy: Its name in the run.
            group: A text column of `instruments`, such as "sector" or "currency". For a strategy
                that is neutral to "beta" or a field, that name gives the exposure by rebalance.
        """
        return self.run.compute_exposures(strategy, group)

    def get_model(
        self, strategy: str, fold: int = -1, target: str | None = None, seed: int | None = None
    ) -> FittedModel:
        """A fitted model with its scaling. A loaded run reads it from the workspace's cache.

        Args:
            strategy: The name of a learned strategy in the run.
            fold: The fold's number; negative numbers count from the last.
            target: Whose model, where each target has its own.
            seed: Which of the ensemble's seeds.
        """
        from gfbacktest.learning.fitted_model import load_fitted_model

        index = self.run.extras.get((strategy, "models"))
        if index is None:
            self.run.get_record(strategy)  # validates the name
        return load_fitted_model(strategy, index, self.run.pickled_models, fold, target, seed)

    def plot_equity(self, ax: Axes | None = None) -> Axes:
        """Plots each strategy's equity, net of costs.

        Args:
            ax: The matplotlib Axes to draw on and return; by default a new figure's.
        """
        from gfbacktest.report import figures

        return figures.plot_equity(self.run, ax)

    def plot_drawdown(self, ax: Axes | None = None) -> Axes:
        """Plots each strategy's drawdown.

        Args:
            ax: The matplotlib Axes to draw on and return; by default a new figure's.
        """
        from gfbacktest.report import figures

        return figures.plot_drawdown(self.run, ax)

    def plot_holdings(self, strategy: str, ax: Axes | None = None) -> Axes:
        """Plots a strategy's weights or, for many targets, its exposures.

        Args:
            strategy: Its name in the run.
            ax: The matplotlib Axes to draw on and return; by default a new figure's.
        """
        from gfbacktest.report import figures

        return figures.plot_holdings(self.run, strategy, ax)

    def plot_ic(self, strategy: str, ax: Axes | None = None) -> Axes:
        """Plots a strategy's rolling information coefficient.

        Args:
            strategy: Its name in the run.
            ax: The matplotlib Axes to draw on and return; by default a new figure's.
        """
        from gfbacktest.report import figures

        return figures.plot_ic(self.run, strategy, ax)

    def report(self, path: PathInput, *others: Result) -> Path:
        """Writes the report as one HTML file, and returns its path.

        Args:
            path: The file.
            others: Results to compare this one with, on their common dates.
        """
        from gfbacktest.report import write_report

        check_page_destination(Path(path))
        write_report([self.run, *(other.run for other in others)], Path(path))
        return Path(path)

    def save(self, folder: PathInput) -> Path:
        """Writes the run directory, report included, and returns its path.

        Args:
            folder: A new directory, or an earlier run's.
        """
        check_destination(Path(folder))
        save_run(self.run, Path(folder), self.report)
        return Path(folder)

    def to_vectorbt(self, strategy: str, rule: Rule = "position", capital: float = 1e6) -> Any:
        """A vectorbt Portfolio with the strategy's orders and trades, and the same equity.

        It needs vectorbt, which installs on Python 3.14 but not on 3.15.

        Args:
            strategy: Its name in the run.
            rule: As for `returns`.
            capital: The starting equity.
        """
        return export.to_vectorbt(self.run, strategy, rule, capital)

    def _shift_to_end_dates(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.set_axis(self.run.close.index[-len(table) :])

    def __repr__(self) -> str:
        from gfbacktest.analysis.run_analysis import RunAnalysis
        from gfbacktest.report.terminal import render_summary

        return render_summary(RunAnalysis([self.run]))

    def _repr_html_(self) -> str:
        from gfbacktest.report import figures

        return figures.render_inline_html(self.run)
