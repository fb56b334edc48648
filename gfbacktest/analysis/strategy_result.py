"""One strategy of one run, restricted to the dates under analysis."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gfbacktest.analysis import metrics
from gfbacktest.analysis.account import AccountSummary
from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.results import BUY_AND_HOLD, ENSEMBLE, Rule, Run
from gfbacktest.results.manifest import StrategyRecord


@dataclass(eq=False)
class StrategyResult:
    """Series are indexed by decision date and end at any ruin, unless documented otherwise.

    Attributes:
        closes: The dates between which returns are measured. Where they skip some of the run's
            own, as in a comparison of runs, returns are compounded over the skipped dates.
        periods_per_year: The number of those returns in a year.
        name: Unique within a comparison.
        siblings: Every strategy of the same run, by its name in that run.
    """

    run: Run
    record: StrategyRecord
    closes: pd.DatetimeIndex
    periods_per_year: int
    name: str = ""
    siblings: dict[str, StrategyResult] = field(default_factory=dict, repr=False)

    @property
    def is_baseline(self) -> bool:
        return self.record.kind == "baseline"

    @property
    def benchmarks(self) -> list[StrategyResult]:
        """The benchmarks of its verdict, the primary one first."""
        return [] if self.is_baseline else [self.siblings[name] for name in self.record.benchmarks]

    @property
    def reference(self) -> StrategyResult:
        """The one benchmark of relative metrics. A baseline takes the first strategy's."""
        candidates = (result for result in (self, *self.siblings.values()) if result.benchmarks)
        return next((result.benchmarks[-1] for result in candidates), self.siblings[BUY_AND_HOLD])

    @cached_property
    def price_gaps(self) -> np.ndarray | None:
        """For one target: whether each period of `dates` ends without a close."""
        if len(self.record.targets) != 1:
            return None
        close = self.run.close[self.record.targets[0]]
        is_gap = close.isna() & close.ffill().notna() & close.bfill().notna()
        return is_gap.shift(-1, fill_value=False).loc[self.dates].to_numpy()

    def compute_relative_metrics(self, benchmark: StrategyResult) -> dict[str, float]:
        """Return alpha, beta, tracking error and information ratio, all against `benchmark`."""
        if not (count := len(self.net)):
            return {}
        series = self.net, benchmark.account.daily["net_return"], self.daily["rate"]
        arrays = (returns.to_numpy()[:count] for returns in series)
        net, reference, rate = metrics.compound_over_gaps(benchmark.price_gaps, *arrays)
        years = count / self.run.periods_per_year
        alpha, beta = metrics.compute_alpha_beta(net - rate, reference - rate, len(net) / years)
        return {"alpha": alpha, "beta": beta} | metrics.compute_active_risk(net, reference, years)

    @property
    def unaudited_reason(self) -> str:
        """Why the look-ahead audit could not check it; empty if it could."""
        checks = (check for check in self.run.manifest.audit if check.strategy == self.record.name)
        return next(filter(None, (check.unaudited for check in checks)), "")

    @property
    def is_refitted(self) -> bool:
        """Whether its model or parameters are selected again in each fold."""
        return self.record.kind == "learned" or self.get_extra("sweep") is not None

    def get_extra(self, kind: str) -> pd.DataFrame | None:
        return self.run.extras.get((self.record.name, kind))

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        """The run's own decision dates within the span of `closes`."""
        return pd.DatetimeIndex(self.run.close.loc[self.closes[0] : self.closes[-1]].index[:-1])

    @cached_property
    def is_full_span(self) -> bool:
        """Whether `closes` is the run's own test span, so that its saved metrics apply."""
        return self.closes.equals(get_test_closes(self.run))

    def build_ledger(self, rule: Rule = "position", lag: int | None = None) -> Ledger:
        return self.run.compute_ledger(self.record.name, rule, lag=lag).select_dates(self.dates)

    @cached_property
    def account(self) -> AccountSummary:
        return AccountSummary.from_ledger(self.build_ledger(), self.run)

    @cached_property
    def daily(self) -> pd.DataFrame:
        """`account.daily`, up to any ruin."""
        return self.account.daily.loc[: self.account.ruin_date]

    @property
    def ruin_date(self) -> pd.Timestamp | None:
        """The close at which equity reached zero: one close after the account's `ruin_date`."""
        dates, decision_date = self.run.close.index, self.account.ruin_date
        return None if decision_date is None else dates[dates > decision_date][0]

    @cached_property
    def held(self) -> pd.DataFrame:
        return self.build_ledger().held.loc[: self.account.ruin_date]

    @cached_property
    def gross_excess(self) -> pd.Series:
        """Excess returns before costs, on `dates`."""
        return self.daily["gross_return"] - self.daily["rate"]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Date x cost kind, on `dates`."""
        return self.account.costs.loc[: self.account.ruin_date]

    @cached_property
    def total_costs(self) -> pd.Series:
        return self.costs.sum(axis=1)

    @cached_property
    def net(self) -> pd.Series:
        """Net returns, on `dates`."""
        return self.daily["net_return"]

    def compound_returns(self, returns: pd.Series) -> pd.Series:
        """Convert returns on `dates` to returns from each of `closes` to the next."""
        if len(self.dates) == len(self.closes) - 1:
            return returns
        starts = self.closes[self.closes.searchsorted(returns.index, side="right") - 1]
        return (1 + returns).groupby(starts).prod() - 1

    def compute_excess(self, net: pd.Series) -> pd.Series:
        rate = self.account.daily["rate"].iloc[: len(net)]
        return self.compound_returns(net) - self.compound_returns(rate)

    @cached_property
    def excess(self) -> pd.Series:
        """Net excess returns between `closes`."""
        return self.compute_excess(self.net)

    @cached_property
    def returns(self) -> pd.Series:
        """Net returns between `closes`, indexed by the close at which they were earned."""
        net = self.compound_returns(self.net)
        return net.set_axis(self.closes[1 : len(net) + 1])

    @cached_property
    def padded_returns(self) -> pd.Series:
        """`returns` after a zero on the first date, so that equity starts at 1."""
        return self.returns.reindex(self.closes[: len(self.returns) + 1], fill_value=0)

    def compute_sharpe(self, net: pd.Series) -> float:
        return metrics.compute_sharpe(self.compute_excess(net), self.periods_per_year)

    def compute_sharpe_at_lag(self, lag: int) -> float:
        """Return the Sharpe ratio of the same orders filled at `lag`; NaN if they end in ruin."""
        run_lag = self.run.manifest.settings.lag
        if run_lag and not lag and self.run.manifest.data.closing_times > 1:
            return math.nan  # the orders used closes later than some targets' own
        if lag == run_lag:
            return math.nan if self.ruin_date else self.compute_sharpe(self.net)
        ledger = self.build_ledger(lag=lag)
        return math.nan if ledger.ruin_date else self.compute_sharpe(ledger.net_return)

    @cached_property
    def target_volatility(self) -> pd.Series:
        """The trailing three-month volatility of its targets' mean return, on all dates."""
        window = max(self.run.periods_per_year // 4, 6)
        returns = self.run.returns[self.record.targets].mean(axis=1)
        return returns.rolling(window, min_periods=window // 3).std()

    @cached_property
    def saved_metrics(self) -> pd.DataFrame:
        """Its rows of metrics.csv, indexed by rule and seed."""
        rows = self.run.metrics[self.run.metrics["strategy"] == self.record.name]
        return rows.drop(columns="strategy").set_index(["rule", "seed"])

    def compute_metrics(self, rule: Rule) -> dict[str, float]:
        """Return the columns of metrics.csv over the span: the saved ones, if all apply."""
        saved = self.saved_metrics
        if self.is_full_span and set(saved.columns) >= metrics.REQUIRED_COLUMNS:
            return dict(zip(saved.columns, saved.xs((rule, ENSEMBLE)).to_numpy(), strict=True))
        ledger = self.build_ledger(rule)
        if ledger.ruin_date and ledger.ruin_date < self.dates[0]:
            return self._forecast_metrics
        market, benchmark = (
            result.account.daily["net_return"]
            for result in (self.siblings[BUY_AND_HOLD], self.reference)
        )
        performance = metrics.compute_performance(
            ledger, market, self.run.periods_per_year, benchmark, self.reference.price_gaps
        )
        net = ledger.net_return.loc[: ledger.ruin_date]
        returns = self.compound_returns(net)
        on_common_dates = {
            "cagr": metrics.compute_cagr(returns, self.periods_per_year),
            "volatility": metrics.compute_std(returns) * math.sqrt(self.periods_per_year),
            "sharpe": self.compute_sharpe(net),
            "max_drawdown": metrics.compute_drawdown(returns).min(),
        }
        return performance | on_common_dates | self._forecast_metrics

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The metrics of the fully sized positions, net of costs."""
        return self.compute_metrics("position")

    @cached_property
    def _forecast_metrics(self) -> dict[str, float]:
        forecast, realized = map(self.get_daily_column, ("forecast", "realized"))
        return metrics.compute_forecast_metrics(forecast, realized, self.training_mean)

    def get_daily_column(self, column: str, seed: str = ENSEMBLE) -> pd.DataFrame:
        """Return a column of daily.parquet as date x target."""
        return self.run.get_table(self.record.name, seed)[column].loc[
            self.dates[0] : self.dates[-1]
        ]

    @cached_property
    def folds(self) -> np.ndarray:
        """The fold number of each of `dates`."""
        starts = pd.DatetimeIndex([fold.test[0] for fold in self.run.manifest.folds])
        return starts.searchsorted(self.dates, side="right") - 1

    @cached_property
    def fits(self) -> pd.DataFrame:
        fits = self.run.fits
        return fits[(fits["strategy"] == self.record.name) & fits["fold"].isin(self.folds)]

    @property
    def training_mean(self) -> pd.DataFrame:
        """Date x target: the fold's mean training label; NaN for a rule."""
        means = self.fits.groupby(["fold", "target"])["training_mean"].first().unstack()
        targets = pd.Index(self.record.targets)
        if self.record.pooled and len(means.columns):  # one mean for all targets
            means = means.iloc[:, [0] * len(targets)].set_axis(targets, axis=1)
        means = means.reindex(index=self.folds, columns=targets)
        return means.set_axis(self.dates).astype(float)


def get_test_closes(run: Run) -> pd.DatetimeIndex:
    """Return a run's test days, and the close that ends the last of them."""
    return pd.DatetimeIndex(run.close.loc[pd.Timestamp(run.manifest.folds[0].test[0]) :].index)
