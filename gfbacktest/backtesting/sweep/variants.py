"""Simulating the variants of a grid, each through the stages of a single strategy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.analysis.overfitting import compute_block_edges
from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.cache import AuditFindings
from gfbacktest.audit.calls import Call, format_parameters
from gfbacktest.audit.grids import (
    GridAudit,
    get_variant_parameters,
    select_covering_variants,
    snapshot_grid_state,
)
from gfbacktest.backtesting.context import Decision, TradingWindow
from gfbacktest.backtesting.decisions import compute_decision
from gfbacktest.backtesting.evaluation import Evaluate, Evaluation, evaluate_views
from gfbacktest.backtesting.forecasts import compute_rule_forecasts
from gfbacktest.backtesting.scoring import Scorer
from gfbacktest.backtesting.sweep.result_cache import CachedVariant
from gfbacktest.errors import UserError
from gfbacktest.portfolio.ledger import Ledger


@dataclass(frozen=True)
class SweepStatistics:
    """What is kept of some variants. It has no daily path, so memory does not grow with the grid.

    Attributes:
        metrics: A row of metrics.csv for each variant; empty rows for a signal.
        sums: Variant x block of test rows: the sum of excess returns.
        squares: The same for their squares.
        selected: For each fold, the variant with the best earlier Sharpe ratio; -1 if none has one.
        past_sharpes: That Sharpe ratio.
    """

    metrics: pd.DataFrame
    sums: np.ndarray
    squares: np.ndarray
    selected: np.ndarray
    past_sharpes: np.ndarray

    @classmethod
    def from_parts(cls, parts: Sequence[SweepStatistics]) -> SweepStatistics:
        """Join the statistics of consecutive batches. A tie goes to the earlier variant."""
        past_sharpes = np.array([part.past_sharpes for part in parts])
        best = past_sharpes.argmax(axis=0), np.arange(past_sharpes.shape[1])
        return cls(
            pd.concat([part.metrics for part in parts], ignore_index=True),
            np.concatenate([part.sums for part in parts]),
            np.concatenate([part.squares for part in parts]),
            np.array([part.selected for part in parts])[best],
            past_sharpes[best],
        )


class VariantResult(NamedTuple):
    metrics: dict[str, float]
    totals: np.ndarray  # 2 x edges: sums of excess returns and of their squares before each edge
    ruin_row: float  # the number of rows until ruin, or infinity


@dataclass(frozen=True, eq=False)
class VariantSimulator:
    """Simulates the variants of `window.strategy`. Without a `scorer`, they are only ranked."""

    window: TradingWindow
    auditor: Auditor
    scorer: Scorer | None
    cache: dict[int, CachedVariant] | None = None

    def run_variant(self, variant: int, evaluate: Evaluate) -> Decision:
        """Return the decision that `variant` makes when it is run alone."""
        window = self.window
        evaluations = list(evaluate_views(window.strategy, window.views, evaluate, variant))
        forecasts = compute_rule_forecasts(window, evaluations, evaluate)
        return compute_decision(window, forecasts, evaluate, variant=variant)

    def simulate_batch(
        self, is_audit_cached: bool, variants: range
    ) -> tuple[SweepStatistics, AuditFindings]:
        strategy, market = self.window.strategy, self.window.views[0].market
        state = snapshot_grid_state(strategy.grid, strategy.function, strategy.sizing)
        probed_variants = set(select_covering_variants(strategy.grid))
        audit = GridAudit(self.auditor, state, probed_variants, is_audit_cached)
        with state.graph.code.enable_imports(), audit.track_reads(market.dates):
            results = [self._simulate_variant(variant, audit) for variant in variants]
        if self.cache and audit.findings.unaudited:  # it reads inputs that no hash covers
            self.cache.clear()
        metrics, totals, ruin_rows = zip(*results, strict=True)

        def sum_between(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
            first, last = np.searchsorted(self._edges, (starts, stops))
            cumulative = np.stack(totals, axis=1)
            return cumulative[:, :, last] - cumulative[:, :, first]

        starts, stops = self._selection_rows
        sums, squares = sum_between(starts, stops)
        sharpes = _compute_sharpes(sums, squares, stops - starts) * math.sqrt(market.periods)
        sharpes[np.isnan(sharpes) | (np.array(ruin_rows)[:, None] <= stops)] = -np.inf
        best_sharpes = sharpes.max(axis=0)
        selected = np.where(best_sharpes > -np.inf, variants.start + sharpes.argmax(axis=0), -1)
        sums, squares = sum_between(self._block_edges[:-1], self._block_edges[1:])
        statistics = SweepStatistics(
            pd.DataFrame(list(metrics)), sums, squares, selected, best_sharpes
        )
        return statistics, audit.findings

    def _simulate_variant(self, variant: int, audit: GridAudit) -> VariantResult:
        entry, evaluations = self._evaluate_variant(variant, audit)
        scorer, costs = self.scorer, self.window.terms.costs
        if entry.ledgers and (entry.forecast_metrics or not scorer):
            ledgers = [
                Ledger.from_activity(old.activity, old.arrays.gross, old.fills, costs)
                for old in entry.ledgers
                if old.activity and old.fills
            ]
        else:
            ledgers, evaluations = [], list(evaluations)
            for window in (self._pre_test_window, self.window):
                decision = _compute_variant_decision(window, evaluations, audit, variant)
                ledgers.append(window.simulate_ledger(decision))
            if scorer and not entry.forecast_metrics:
                entry.forecast_metrics.update(scorer.score_forecast(decision.forecast))
        ruin_row = _find_ruin_row(ledgers)
        is_reusable = self.window.strategy.is_traded_as_stated and ruin_row == math.inf
        entry.ledgers[:] = ledgers if is_reusable else []  # ruin erases a ledger's later rows
        metrics = scorer.score_ledger(ledgers[-1]) | entry.forecast_metrics if scorer else {}
        return VariantResult(metrics, self._sum_returns(ledgers), ruin_row)

    def _evaluate_variant(
        self, variant: int, audit: GridAudit
    ) -> tuple[CachedVariant, Iterable[Evaluation]]:
        strategy, views, cache = self.window.strategy, self.window.views, self.cache
        is_reusable = audit.is_cached and variant not in audit.probed_variants
        if cache and is_reusable and (entry := cache.get(variant)):
            audit.findings.checksum += entry.checksum
            results = iter(entry.results)
            return entry, evaluate_views(strategy, views, lambda _: next(results), variant)
        evaluate, checksum = partial(audit.evaluate, number=variant), audit.findings.checksum
        evaluations = list(evaluate_views(strategy, views, evaluate, variant))
        checksum = audit.findings.checksum - checksum
        entry = CachedVariant([evaluation.result for evaluation in evaluations], checksum, {}, [])
        if cache is not None and not any(e.call.market.current_target for e in evaluations):
            cache[variant] = entry
        return entry, evaluations

    @cached_property
    def _pre_test_window(self) -> TradingWindow:
        """The variants' returns before the first test row inform the selection."""
        return self.window.slice_before_test()

    @cached_property
    def _selection_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For each fold, the start and stop of the rows on which it ranks the variants."""
        folds, is_rolling = self.window.folds, self.window.settings.expanding is False
        # With several closing times, the first does not know the others' last return.
        stops = np.array([fold.test.start for fold in folds]) - (len(self.window.views) > 1)
        return np.array([fold.train.start if is_rolling else 0 for fold in folds]), stops

    @cached_property
    def _block_edges(self) -> np.ndarray:
        first_test_row = self.window.first_test_row
        return first_test_row + compute_block_edges(len(self.window.is_live) - 1 - first_test_row)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.unique(np.concatenate([[0], *self._selection_rows, self._block_edges]))

    def _sum_returns(self, ledgers: Sequence[Ledger]) -> np.ndarray:
        excess = np.concatenate(
            [ledger.arrays.net_return - ledger.arrays.rate for ledger in ledgers]
        )
        totals, starts = np.zeros((2, len(self._edges))), self._edges[:-1]
        totals[:, 1:] = np.add.reduceat(excess, starts), np.add.reduceat(excess * excess, starts)
        return totals.cumsum(axis=1)


def _compute_variant_decision(
    window: TradingWindow, evaluations: list[Evaluation], audit: GridAudit, variant: int
) -> Decision:
    """Sizing steps are not audited here. Their errors get the variant's parameters."""
    forecasts = compute_rule_forecasts(window, evaluations, partial(audit.evaluate, number=variant))
    try:
        return compute_decision(window, forecasts, Call.evaluate, variant=variant)
    except UserError as error:
        parameters = format_parameters(get_variant_parameters(window.strategy.grid, variant))
        raise type(error)(f"{error} The variant has {parameters}.") from error.__cause__


def _find_ruin_row(ledgers: Sequence[Ledger]) -> float:
    row_count = 0
    for ledger in ledgers:
        if ledger.ruin_date is not None:
            return row_count + ledger.solvent_period_count
        row_count += len(ledger.dates)
    return math.inf


def _compute_sharpes(sums: np.ndarray, squares: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """Return Sharpe ratios per row; NaN for a variant that held only cash."""
    with np.errstate(all="ignore"):
        deviation = np.sqrt((squares - sums**2 / row_counts) / (row_counts - 1))
        return np.where(deviation > 1e-12, sums / row_counts / deviation, np.nan)
