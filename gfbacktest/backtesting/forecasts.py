"""Stage one: each strategy's forecasts, date x target, in the strategy's own units."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.audit.calls import Call
from gfbacktest.backtesting.context import RunContext, TradingWindow
from gfbacktest.backtesting.evaluation import (
    Evaluate,
    Evaluation,
    Evaluator,
    fill_market_gaps,
    find_interior_gaps,
    join_target_columns,
    select_target_columns,
)
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError
from gfbacktest.learning.forecasts import Forecasts
from gfbacktest.learning.inputs import FeatureFrame, Learner, WalkForward, widen_views
from gfbacktest.portfolio.status import HALTED, is_listed
from gfbacktest.results import ENSEMBLE


class MissingForecastError(UserError):
    """A rule has no forecast for any target on a test row."""


def compute_forecasts(
    windows: list[TradingWindow], context: RunContext, evaluator: Evaluator
) -> dict[str, Forecasts]:
    """Return the forecasts by strategy. Rules go first, so that their errors precede any fit."""
    forecasts = {
        window.strategy.name: _compute_audited_rule(window, evaluator)
        for window in windows
        if not window.strategy.model
    }
    if learners := [build_learner(w, evaluator) for w in windows if w.strategy.model]:
        from gfbacktest.learning.walk_forward import forecast_walk_forward  # loads scikit-learn

        walk_forward, compute = build_walk_forward(context), context.compute
        forecasts |= forecast_walk_forward(learners, walk_forward, compute, context.progress)
    evaluator.cache.clear()
    return forecasts


def compute_rule_forecasts(
    window: TradingWindow, evaluations: list[Evaluation], evaluate: Evaluate
) -> Forecasts:
    """Join the results of a rule or weights function. `evaluate` reruns a rule across data gaps."""
    strategy, row_count = window.strategy, len(window.is_live)
    peaks, diagnostics = np.full(row_count, np.nan), []
    if strategy.is_weights:
        parts = [(item.targets, item.select_values()[:row_count]) for item in evaluations]
        values = join_target_columns(strategy.targets, parts)
        if (is_missing := np.isnan(values)).any():
            values = np.where(is_missing, 0, values)
    else:
        parts = [(item.targets, _fill_forecasts(item, window, evaluate)) for item in evaluations]
        values = join_target_columns(strategy.targets, parts)
        diagnostics = _check_missing_forecasts(values, evaluations[0].call, window)
        row_peaks = np.fmax.reduce(np.abs(values), axis=1, where=window.is_live, initial=np.nan)
        for fold in window.folds:
            if fold.train.stop - fold.train.start >= window.settings.train:
                start = fold.test.start if fold.number else fold.valid.start
                peaks[start : fold.test.stop] = np.fmax.reduce(row_peaks[fold.train])
    frame, peaks = window.to_holdable_frame(values[window.first_row :]), peaks[window.first_row :]
    return Forecasts({ENSEMBLE: frame}, {ENSEMBLE: peaks}, diagnostics=diagnostics)


def apply_eligibility(window: TradingWindow, evaluator: Evaluator) -> TradingWindow:
    """Restrict `window.is_holdable` to where the strategy's `eligible` function is true."""
    strategy = window.strategy
    if not strategy.eligibility:
        return window
    is_eligible = evaluator.evaluate_eligibility(strategy.eligibility)
    # A target without a close cannot be traded, and keeps the eligibility of its last close.
    is_halted = window.execution.status[strategy.targets].to_numpy() == HALTED
    return replace(window, is_holdable=window.is_holdable & _carry_forward(is_eligible, is_halted))


def _carry_forward(values: np.ndarray, is_carried: np.ndarray) -> np.ndarray:
    source_rows = np.where(is_carried, 0, np.arange(len(values), dtype=np.int32)[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(source_rows), axis=0)


def _compute_audited_rule(window: TradingWindow, evaluator: Evaluator) -> Forecasts:
    strategy, auditor = window.strategy, evaluator.auditor
    evaluations = evaluator.evaluate_strategy(strategy)
    try:
        return compute_rule_forecasts(window, evaluations, auditor.evaluate)
    except MissingForecastError as error:
        # A rule that reads outside data usually lacks forecasts where that data ends.
        for record in auditor.records:
            if record.strategy == strategy.name and record.unaudited:
                reason = f"It is also not audited: {record.unaudited}. Import the series instead."
                raise MissingForecastError(f"{error} {reason}") from None
        raise


def _fill_forecasts(
    evaluation: Evaluation, window: TradingWindow, evaluate: Evaluate
) -> np.ndarray:
    """Return a rule's forecasts, with those that halts made missing filled in."""
    call, targets, _ = evaluation
    first_test_row, row_count = window.first_test_row, len(window.is_live)
    values = evaluation.select_values()[:row_count]
    if not np.isnan(values[first_test_row:]).any():
        return values
    is_holdable = window.is_holdable[:, window.columns.get_indexer(pd.Index(targets))]
    if not (np.isnan(values) & is_holdable)[first_test_row:].any():
        return values
    status = window.execution.status[targets]
    is_halted = status.to_numpy() == HALTED
    is_gap = find_interior_gaps(values, is_listed(status).to_numpy())
    is_fillable = is_gap & ~is_halted
    if (is_fillable & is_holdable)[first_test_row:].any() and not window.strategy.is_external:
        filled = select_target_columns(call, evaluate(fill_market_gaps(call)), targets)
        values = np.where(is_fillable, filled[:row_count], values)
    if (is_carried := is_gap & is_halted).any():  # a halted target keeps its last forecast
        values = _carry_forward(values, is_carried)
    return values


def _check_missing_forecasts(
    values: np.ndarray, call: Call, window: TradingWindow
) -> list[Diagnostic]:
    """After a target's first forecast, NaN makes it ineligible.

    A test row with no forecast at all is an error, unless the rule reads a field, which can expire.
    """
    rows = slice(window.first_test_row, None)
    is_missing = np.isnan(values[rows])
    if not (is_missing & window.is_holdable[rows]).any():
        return []
    status = window.execution.status[window.strategy.targets]
    is_gap = find_interior_gaps(values, is_listed(status).to_numpy()) & window.is_holdable
    is_gap = (is_gap & (status.to_numpy() != HALTED))[rows]
    if not is_gap.any():
        return []
    has_forecast = (~is_missing & window.is_holdable[rows]).any(axis=1)
    empty_cells = np.argwhere(is_gap & ~has_forecast[:, None])
    if len(empty_cells) and not _is_field_reader(call):
        row, column = empty_cells[0]
        raise MissingForecastError(
            f"The {call} forecasts NaN or infinity for {window.columns[column]} "
            f"{window.describe_row(window.first_test_row + row)}, when no target has a forecast. "
            "Give a value for each of market.dates after its first: ffill, or 0 for no view. "
            "To hold nothing, give the strategy an `eligible` function."
        )
    template = (
        "{target_count} of its targets have no forecast, and are not held, on {share:.1%} of "
        "their test days; {empty_day_count} days have no forecast at all"
    )
    is_affected = is_gap.any(axis=0)
    counts = {
        "target_count": int(is_affected.sum()),
        "share": float(is_gap.sum() / window.is_holdable[rows, is_affected].sum()),
        "empty_day_count": len(np.unique(empty_cells[:, 0])),
    }
    return [Diagnostic("gap.not_eligible", Severity.NOTICE, call.strategy, template, counts)]


def _is_field_reader(call: Call) -> bool:
    read_names = set()

    def record_field(name: str, frame: pd.DataFrame) -> pd.DataFrame:
        read_names.add(name)
        return frame

    if call.market.custom_field_names:
        replace(call, market=call.market.map_fields(record_field)).evaluate_with_imports()
    return not read_names.isdisjoint(call.market.custom_field_names)


def build_learner(window: TradingWindow, evaluator: Evaluator) -> Learner:
    strategy, model = window.strategy, window.strategy.model
    assert model
    evaluator.auditor.inspect_model(strategy.name, model.estimator, window.views[0].market.dates)

    def evaluate_features() -> list[FeatureFrame]:
        return [
            FeatureFrame(str(call), assets, frame, call.market)
            for call, assets, frame in evaluator.evaluate_strategy(strategy)
        ]

    views = widen_views(window.views) if model.pooled else window.views
    return Learner(
        strategy.name, model, strategy.targets, views, evaluate_features, window.is_holdable
    )


def build_walk_forward(context: RunContext) -> WalkForward:
    settings = context.settings
    return WalkForward(
        market=context.market,
        folds=context.folds,
        train=settings.train,
        valid=settings.valid,
        expanding=settings.expanding,
        lag=settings.lag,
        fills_at_open=settings.fill == "open",
        seed=settings.seed,
        seeds=settings.seeds,
        trials=settings.trials,
    )
