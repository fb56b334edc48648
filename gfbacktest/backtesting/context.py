"""The immutable values that pass between the stages."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gfbacktest.backtesting.evaluation import TargetColumns, join_target_columns, select_views
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.config import Settings
from gfbacktest.data.alignment import MarketView
from gfbacktest.data.calendar.schedule import infer_periods_per_year
from gfbacktest.data.market import Market
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.learning.folds import Fold
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.portfolio.execution import Execution, ExecutionTerms
from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.portfolio.sizing import SizingResult, Terms
from gfbacktest.portfolio.status import is_listed
from gfbacktest.progress import Progress
from gfbacktest.results import BASELINES
from gfbacktest.strategy import Composite

MIN_CALENDAR_ROWS = 60  # to infer the number of periods a year


@dataclass(frozen=True)
class Decision:
    """What one seed of a strategy decided. Frames are date x target, on the sized rows.

    `orders` are those of the rule "position". `extras` are frames for the run directory, by kind.
    """

    forecast: pd.DataFrame
    scaled: pd.DataFrame
    orders: pd.DataFrame
    extras: dict[str, pd.DataFrame] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    # With a policy: the last row's orders for an account that holds the given weights.
    rebalance_holdings: Callable[[np.ndarray], np.ndarray] | None = None
    sized: SizingResult | None = None  # with a policy: its input

    @property
    def stop_fills(self) -> pd.DataFrame | None:
        return self.extras.get("stop_fills")


@dataclass(frozen=True, eq=False)
class TradingWindow:
    """The rows on which one strategy is sized and traded, with all that those stages read.

    Attributes:
        strategy: The strategy.
        settings: The run's settings.
        views: The market as each of the strategy's closing times knows it.
        execution: Fills its orders, from `execution.start` on.
        terms: The `terms` argument of its sizing steps.
        folds: The walk-forward folds.
        first_row: The first sized row. Rows before `first_test_row` warm the sizing up.
        first_test_row: From this row on, a missing forecast or weight is an error.
        is_live: All rows x targets: listed and, in a run with an index, a member.
        is_holdable: As `is_live`, but true for listed targets that are exempt from membership,
            and false where the strategy's `eligible` is.
        order_mask: For a composite, sized rows x targets: where one of its parts gives an order.
    """

    strategy: ResolvedStrategy
    settings: Settings
    views: list[MarketView]
    execution: Execution
    terms: Terms
    folds: list[Fold]
    first_row: int
    first_test_row: int
    is_live: np.ndarray
    is_holdable: np.ndarray
    order_mask: np.ndarray | None = None

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        """The dates of the sized rows."""
        return self.views[0].market.dates[self.first_row :]

    @cached_property
    def columns(self) -> pd.Index:
        return pd.Index(self.strategy.targets)

    @cached_property
    def is_rebalance_row(self) -> np.ndarray:
        """For each sized row, whether it is scheduled, the first one or the first test row."""
        if self.order_mask is not None:
            return self.order_mask.any(axis=1)
        is_due = self.views[0].market.schedule(self.strategy.rebalance).to_numpy(copy=True)
        is_due[[self.first_row, self.first_test_row]] = True
        return is_due[self.first_row :]

    def to_frame(self, values: np.ndarray) -> pd.DataFrame:
        """Label an array of sized rows x targets."""
        return pd.DataFrame(values, self.dates, self.columns, copy=False)

    def join_columns(self, parts: list[TargetColumns]) -> pd.DataFrame:
        return self.to_frame(join_target_columns(self.strategy.targets, parts))

    def to_holdable_frame(self, values: np.ndarray) -> pd.DataFrame:
        """As `to_frame`, with NaN where a target cannot be held."""
        is_holdable = self.is_holdable[self.first_row :]
        return self.to_frame(values if is_holdable.all() else np.where(is_holdable, values, np.nan))

    def describe_row(self, row: int) -> str:
        """Name the fold and the date of a test row, given by its index among all rows."""
        fold_number = sum(fold.test.start <= row for fold in self.folds[1:])
        return f"in fold {fold_number}, on {self.dates[row - self.first_row]:%Y-%m-%d}"

    def simulate_ledger(self, decision: Decision) -> Ledger:
        costs, gross_limit = self.terms.costs, self.strategy.gross_limit
        return self.execution.simulate(decision.orders, costs, gross_limit, decision.stop_fills)

    def compute_positions(self, decision: Decision) -> pd.DataFrame:
        gross_limit = self.strategy.gross_limit
        return self.execution.compute_positions(decision.orders, gross_limit, decision.stop_fills)

    def slice_before_test(self) -> TradingWindow:
        """Return the window that trades from the first row of data to the first test row."""
        start, end = self.views[0].market.dates[[0, self.first_test_row]]
        return replace(
            self,
            views=[replace(view, market=view.market.until(end)) for view in self.views],
            execution=self.execution.slice_until(end).with_start(start),
            terms=replace(self.terms, first_test=start),
            folds=[],
            first_row=0,
            is_live=self.is_live[: self.first_test_row + 1],
            is_holdable=self.is_holdable[: self.first_test_row + 1],
        )


@dataclass(frozen=True, eq=False)
class RunContext:
    """What all strategies of a run share."""

    settings: Settings  # with target, universe and risk_free resolved
    strategies: list[ResolvedStrategy]
    market: Market  # for accounting; strategies read `views`
    views: list[MarketView]
    folds: list[Fold]
    execution_terms: ExecutionTerms
    execution: Execution
    close_time_count: int
    compute: ComputeOptions
    progress: Progress | None

    @cached_property
    def reporting_periods(self) -> int:
        """The rows a year by which metrics are annualised: those of the test dates, if enough."""
        dates = self.market.dates[self.folds[0].test.start :]
        is_short = len(dates) <= MIN_CALENDAR_ROWS
        return self.market.periods if is_short else infer_periods_per_year(dates)

    def build_window(self, strategy: ResolvedStrategy) -> TradingWindow:
        settings, first_fold = self.settings, self.folds[0]
        is_live = is_holdable = is_listed(self.execution.status[strategy.targets]).to_numpy()
        if settings.members:
            is_member = self.market.members[strategy.targets].to_numpy(bool)
            # Of tickers that a strategy declares, a benchmark's and those that are never members,
            # such as a hedge, are exempt from membership.
            declared = strategy.named.strategy.declared_targets
            is_declared = bool(declared) and strategy.name not in BASELINES
            is_exempt = (~is_member.any(axis=0) | strategy.is_baseline) & is_declared
            is_exempt |= isinstance(strategy.forecast, Composite)  # its parts apply membership
            is_live, is_holdable = is_live & is_member, is_live & (is_member | is_exempt)
        terms = Terms(
            **vars(self.execution_terms),
            horizon=strategy.horizon,
            first_test=self.execution.start,
            rebalance=strategy.rebalance,
            smooth=settings.smooth,
            vol_target=settings.vol_target,
            cap=settings.cap,
            long_only=settings.long_only,
            market_neutral=settings.market_neutral,
        )
        return TradingWindow(
            strategy,
            settings,
            views=select_views(self.views, strategy.targets),
            execution=self.execution,
            terms=terms,
            folds=self.folds,
            first_row=first_fold.valid.start,
            first_test_row=first_fold.test.start,
            is_live=is_live,
            is_holdable=is_holdable,
        )
