"""Checks of the series that a strategy's function reads, which only calling it reveals."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from gfbacktest.audit.auditor import is_built_in
from gfbacktest.audit.calls import UNNAMED, Call
from gfbacktest.audit.grids import select_covering_variants
from gfbacktest.backtesting.assumptions import make_closing_time_assumption
from gfbacktest.backtesting.evaluation import Evaluation, Evaluator, select_target_columns
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.data.alignment import MarketView
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.leads import Lead, find_leads, is_profitable_difference, make_lead_error
from gfbacktest.data.splits import check_splits, find_suspected_splits
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import format_option
from gfbacktest.learning.folds import WarmUp

MAX_CHECKED_TARGETS, MAX_PROBE_COUNT = 20, 20


def compute_holiday_warm_up(strategies: list[ResolvedStrategy], evaluator: Evaluator) -> WarmUp:
    """Return the rows until holidays identify the exchange of each series that a rule reads.

    Before that, the series may be read too early. A model's training window covers those rows.
    """
    row_counts = [
        row_count
        for view in evaluator.views
        if (row_count := max(view.first_lagged_rows.values(), default=0))
        for strategy in strategies
        if not strategy.model
        for evaluation in _list_evaluations(strategy, view, evaluator)
        if _is_sensitive_to_lag(evaluation, view.first_lagged_rows, row_count)
    ]
    row_count = max(row_counts, default=0)
    reason = f"{row_count} until holidays show each series' exchange"
    return WarmUp(row_count, reason, f"Give {format_option('closes')}.")


def check_inputs(
    dataset: Dataset, strategies: list[ResolvedStrategy], evaluator: Evaluator, lag: int
) -> list[Diagnostic]:
    """Raise for an unadjusted split in a series that is read, or for a lead that is exploited.

    A lead on which a position may depend in any other way is returned as an open assumption.
    """
    traded = {ticker for strategy in strategies for ticker in strategy.targets}
    strategies = [s for s in strategies if not s.is_baseline]
    strategies = [s for s in strategies if not s.is_fixed or _has_user_steps(s)]
    if not strategies:
        return []
    leaves = [leaf for strategy in strategies for leaf in strategy.leaves if not leaf.is_fixed]
    untraded = [ticker for ticker in dataset.close.columns if ticker not in traded]
    split_tickers = {split.ticker for split in find_suspected_splits(dataset, untraded)}
    open_leads: dict[str, Lead] = {}
    for view in evaluator.views:
        check_splits(dataset, _filter_read_series(split_tickers, leaves, view, evaluator))
        leads = [] if lag else find_leads(view.market, view.targets, dataset)
        for strategy in strategies:
            own_leads = [lead for lead in leads if lead.target in strategy.targets]
            for lead, is_exploited in _iter_read_leads(strategy, own_leads, view, evaluator):
                if is_exploited:
                    raise make_lead_error(lead, dataset.is_stored)
                open_leads.setdefault(strategy.name, lead)
    return [make_closing_time_assumption(name, lead) for name, lead in open_leads.items()]


def _iter_read_leads(
    strategy: ResolvedStrategy, leads: list[Lead], view: MarketView, evaluator: Evaluator
) -> Iterator[tuple[Lead, bool]]:
    """Yield each lead on which a position may depend, and whether it demonstrably profits by it."""
    leaders = list(dict.fromkeys(lead.leader for lead in leads))
    # The strongest leaders are probed singly, and the rest together.
    groups = [*([name] for name in leaders[:MAX_PROBE_COUNT]), leaders[MAX_PROBE_COUNT:]]
    for group, leaf in product(filter(None, groups), strategy.leaves):
        group_leads = [lead for lead in leads if lead.leader in group]
        if leaf.model:
            if _filter_read_series(group, [leaf], view, evaluator):
                yield from ((lead, not lead.is_one_calendar) for lead in group_leads)
            continue
        for evaluation in _list_evaluations(leaf, view, evaluator):
            call, targets, _ = evaluation
            lagged = select_target_columns(call, _evaluate_lagged(call, group), targets)
            changes = evaluation.select_values() - lagged
            differences = pd.DataFrame(changes, columns=targets).fillna(0)
            is_changed = differences.any()
            for lead in group_leads:
                if is_changed.get(lead.target, False):
                    next_returns = view.market.returns[lead.target].shift(-1).to_numpy()
                    difference = differences[lead.target].to_numpy()
                    yield lead, is_profitable_difference(difference, next_returns)
                elif not strategy.is_traded_as_stated and is_changed.any():
                    yield lead, False  # sizing passes one target's forecast to another
    if leads and _has_user_steps(strategy):
        yield leads[0], False


def _has_user_steps(strategy: ResolvedStrategy) -> bool:
    """Return whether it reads the market in a sizing step or an eligibility rule of the user's."""
    return any(
        node.eligibility or not all(map(is_built_in, node.sizing)) for node in strategy.list_nodes()
    )


def _filter_read_series(
    names: Collection[str],
    strategies: list[ResolvedStrategy],
    view: MarketView,
    evaluator: Evaluator,
) -> list[str]:
    """Return the `names` that a strategy reads. Many names are probed in groups."""
    if not names:
        return []
    evaluations = [e for s in strategies for e in _list_evaluations(s, view, evaluator)]
    has_default_features = any(s.has_built_in_features for s in strategies)
    read_names = set(view.market.universe if has_default_features else ())
    for offset in range(min(len(names), MAX_PROBE_COUNT)):
        group = sorted(names)[offset::MAX_PROBE_COUNT]
        if any(_is_sensitive_to_lag(evaluation, group) for evaluation in evaluations):
            read_names.update(group)
    return [name for name in names if name in read_names]


def _list_evaluations(
    strategy: ResolvedStrategy, view: MarketView, evaluator: Evaluator
) -> list[Evaluation]:
    if strategy.has_built_in_features:
        return []
    view_targets, variants = set(view.targets), [0]
    evaluations: Iterable[Evaluation] = evaluator.evaluate_strategy(strategy)
    if strategy.grid:  # a parameter may select the series to read
        variants = select_covering_variants(strategy.grid)
        evaluations = evaluator.evaluate_variants(strategy, variants)
    return [
        evaluation._replace(targets=targets)
        for evaluation in evaluations
        if (targets := [ticker for ticker in evaluation.targets if ticker in view_targets])
    ][: max(MAX_CHECKED_TARGETS, len(variants))]


def _is_sensitive_to_lag(
    evaluation: Evaluation, names: Collection[str], row_count: int | None = None
) -> bool:
    """Return whether the first `row_count` rows change when the series `names` lag by one row."""
    call, targets, result = evaluation
    lagged = _evaluate_lagged(call, names)
    if call.role != "features function":
        lagged_values = select_target_columns(call, lagged, targets)[:row_count]
        values = evaluation.select_values()[:row_count]
        return not np.array_equal(values, lagged_values, equal_nan=True)
    if result.columns.nlevels > 1:  # by feature and ticker
        result = result.loc[:, result.columns.get_level_values(1).isin([*targets, UNNAMED])]
    return not result.equals(lagged.reindex(columns=result.columns))


def _evaluate_lagged(call: Call, names: Collection[str]) -> pd.DataFrame:
    def lag_series(_: str, frame: pd.DataFrame) -> pd.DataFrame:
        columns = frame.columns.intersection(list(names))
        return frame.assign(**frame[columns].shift()) if frame.dtypes.eq("float64").all() else frame

    return replace(call, market=call.market.map_fields(lag_series)).evaluate_with_imports()
