"""Building a run's context: its strategies, market, first test day and execution."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gfbacktest.audit.auditor import Auditor
from gfbacktest.backtesting.benchmarks import make_baselines
from gfbacktest.backtesting.cash_rate import add_cash_rate, check_cash_rate
from gfbacktest.backtesting.context import RunContext
from gfbacktest.backtesting.defaults import list_tradable_tickers, resolve_defaults
from gfbacktest.backtesting.evaluation import Evaluator
from gfbacktest.backtesting.input_checks import check_inputs, compute_holiday_warm_up
from gfbacktest.backtesting.resolved import (
    ResolvedStrategy,
    check_ignored_options,
    resolve_strategy,
)
from gfbacktest.backtesting.size_limits import validate_run_size
from gfbacktest.backtesting.warm_up import compute_eligibility_warm_up, compute_warm_up
from gfbacktest.backtesting.weight_targets import infer_weight_targets
from gfbacktest.config import Settings
from gfbacktest.data.alignment import Alignment, align_dataset
from gfbacktest.data.calendar.schedule import infer_periods_per_year
from gfbacktest.data.currency import validate_fx
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.splits import check_splits
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError, format_option, make_unknown_name_error
from gfbacktest.learning.features.moving_averages import WARM_UP_ROWS
from gfbacktest.learning.folds import Fold, find_first_test_row, make_folds
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.portfolio.costs import Costs
from gfbacktest.portfolio.execution import ExecutionTerms
from gfbacktest.progress import Progress
from gfbacktest.strategy import Strategy
from gfbacktest.strategy.discovery import NamedStrategy


@dataclass(frozen=True)
class RunRequest:
    dataset: Dataset
    strategies: list[NamedStrategy]
    benchmark: NamedStrategy | None  # unless it is among the strategies or the baselines
    settings: Settings
    cache: Path | None
    progress: Progress | None = None


class AlignedRequest(NamedTuple):
    """A request with its defaults resolved and its data aligned, before the folds are known."""

    settings: Settings
    strategies: list[ResolvedStrategy]
    traded_tickers: list[str]
    alignment: Alignment
    evaluator: Evaluator

    @property
    def leaves(self) -> list[ResolvedStrategy]:
        return [leaf for strategy in self.strategies for leaf in strategy.leaves]


def plan_run(request: RunRequest, labelled: bool) -> tuple[RunContext, Evaluator, list[Diagnostic]]:
    """With `labelled`, a test day needs a later close; a signal's last day does not."""
    dataset = request.dataset
    if dataset.close.size:
        dataset = dataset.slice_dates(request.settings.start, request.settings.end)
    aligned, diagnostics = _align_with_weight_targets(replace(request, dataset=dataset))
    settings, strategies, traded_tickers, alignment, evaluator = aligned
    market, views, folds = alignment.market, alignment.views, _plan_folds(aligned, labelled)
    validate_run_size(settings, aligned.leaves, folds)
    first_test_row = folds[0].test.start
    if first_test_row >= settings.train + settings.valid:
        # From the rows before the test only, so that later data changes no earlier position.
        periods = infer_periods_per_year(market.dates[folds[0].train.start : first_test_row])
        market = replace(market, periods=periods)
        views = [replace(view, market=replace(view.market, periods=periods)) for view in views]
    first_test = market.dates[first_test_row]
    auditor = evaluator.auditor
    auditor.first_test = max(auditor.first_test, first_test)
    evaluator = replace(evaluator, views=views)

    diagnostics += check_inputs(dataset, strategies, evaluator, settings.lag)
    diagnostics += [d for strategy in strategies for d in check_ignored_options(strategy, settings)]
    diagnostics += check_cash_rate(market, dataset, settings, first_test_row)
    diagnostics += alignment.diagnostics

    instruments = {ticker: dataset.get_instrument(ticker) for ticker in traded_tickers}
    terms = ExecutionTerms(
        Costs.from_options(vars(settings)),
        settings.lag,
        settings.fill,
        price_limit=settings.price_limit,
        excess_tickers=frozenset(t for t in instruments if instruments[t].excess),
        delisted_tickers=frozenset(t for t in instruments if instruments[t].delisted),
    )
    validate_fx(market, traded_tickers, first_test)
    terms.validate_market(market, traded_tickers)
    execution = terms.build_execution(market, traded_tickers, first_test)
    context = RunContext(
        settings,
        strategies,
        market,
        views,
        folds,
        terms,
        execution,
        alignment.close_time_count,
        ComputeOptions(settings.jobs, settings.device, settings.cluster, request.cache),
        request.progress,
    )
    if request.benchmark and labelled:
        _validate_benchmark(strategies[-1], context)
    return context, evaluator, diagnostics


def _plan_folds(aligned: AlignedRequest, labelled: bool) -> list[Fold]:
    settings, strategies, _, alignment, evaluator = aligned
    market = alignment.market
    warm_up = max(compute_warm_up(strategy, evaluator, market, settings) for strategy in strategies)
    first_test = pd.Timestamp(settings.first_test) if settings.first_test else None
    if first_test is None:
        warm_up = max(warm_up, compute_eligibility_warm_up(strategies, evaluator))
        warm_up = max(warm_up, compute_holiday_warm_up(aligned.leaves, evaluator))
    first_test_row = find_first_test_row(market.dates, warm_up, first_test, labelled)
    windows = settings.train, settings.valid, settings.test, bool(settings.expanding)
    return make_folds(len(market.dates), first_test_row, *windows, labelled)


def _align_with_weight_targets(request: RunRequest) -> tuple[AlignedRequest, list[Diagnostic]]:
    """Align the data; and again, if calling the weights functions shows other targets."""
    aligned, dataset, settings = _align_request(request), request.dataset, request.settings
    only_weights = all(s.role == "weights function" or s.is_baseline for s in aligned.leaves)
    can_widen = only_weights and not (settings.target or settings.members)
    inferred = infer_weight_targets(
        aligned.leaves, aligned.evaluator, dataset, bool(settings.target), can_widen
    )
    if inferred.needs_all_tickers:
        settings = replace(settings, target=tuple(list_tradable_tickers(dataset)))

    def set_targets(leaf: NamedStrategy) -> Strategy:
        targets = inferred.targets.get(leaf.name, leaf.strategy.targets)
        return replace(leaf.strategy, targets=targets)

    strategies = [named.map_leaves(set_targets) for named in request.strategies]
    benchmark = request.benchmark and request.benchmark.map_leaves(set_targets)
    target = resolve_defaults(settings, dataset, strategies).target
    if inferred.targets or target != aligned.settings.target:
        if only_weights:  # keep the universe on which the functions were called
            settings = replace(settings, universe=aligned.settings.universe)
        request = replace(request, strategies=strategies, benchmark=benchmark, settings=settings)
        aligned = _align_request(request)
    return aligned, inferred.diagnostics


def _align_request(request: RunRequest) -> AlignedRequest:
    dataset = request.dataset
    settings = resolve_defaults(request.settings, dataset, request.strategies)
    benchmarks = [*make_baselines(settings), *filter(None, [request.benchmark])]
    strategies = [resolve_strategy(named, settings) for named in request.strategies]
    strategies += [resolve_strategy(named, settings, is_baseline=True) for named in benchmarks]
    traded_tickers = list(dict.fromkeys(ticker for s in strategies for ticker in s.targets))
    for ticker in set(traded_tickers) - set(dataset.close.columns):
        raise make_unknown_name_error("ticker", ticker, dataset.close.columns)
    universe = list(settings.universe)
    has_model = any(strategy.has_model for strategy in strategies)
    check_splits(dataset, dict.fromkeys(traded_tickers + universe if has_model else traded_tickers))
    alignment = align_dataset(
        dataset,
        list(settings.target),
        universe,
        traded_tickers,
        settings.members,
        decide_together=settings.lag > 0,
        check_universe=has_model,
        base_currency=settings.base_currency,
    )
    for market in {alignment.market, *(view.market for view in alignment.views)}:
        add_cash_rate(market, settings)
    auditor = _build_auditor(alignment.market.dates, settings, request.cache)
    evaluator = Evaluator(alignment.views, auditor)
    return AlignedRequest(settings, strategies, traded_tickers, alignment, evaluator)


def _build_auditor(dates: pd.DatetimeIndex, settings: Settings, cache: Path | None) -> Auditor:
    """The first test day depends on the audited results, so the auditor starts with a default."""
    fit_row_count = settings.train + settings.valid
    first_used_row, first_test_row = 0, min(WARM_UP_ROWS + fit_row_count, len(dates) // 2)
    if settings.first_test:
        row = min(int(dates.searchsorted(pd.Timestamp(settings.first_test))), len(dates) - 1)
        first_used_row, first_test_row = max(row - fit_row_count, 0), max(first_test_row, row)
    return Auditor(
        dates[first_used_row],
        dates[first_test_row],
        settings.audit == "full",
        cache,
        uses_memory_cache=not settings.no_cache,
    )


def _validate_benchmark(benchmark: ResolvedStrategy, context: RunContext) -> None:
    """Refuse a ticker whose prices end early, since the benchmark would then hold cash."""
    if not benchmark.is_fixed:
        return
    if not (is_held := context.build_window(benchmark).is_holdable[-1]).all():
        ticker = benchmark.targets[is_held.argmin()]
        last_date = f"{context.market.close[ticker].last_valid_index():%Y-%m-%d}"
        raise UserError(
            f"The benchmark's prices of {ticker} end on {last_date}. Give "
            f"{format_option('end', last_date)}, or import newer prices."
        )
