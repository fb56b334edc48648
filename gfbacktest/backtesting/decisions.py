"""Stage two: from forecasts, through a strategy's sizing steps and schedule, to orders."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.audit.auditor import is_built_in
from gfbacktest.audit.calls import Call
from gfbacktest.audit.grids import get_variant_parameters
from gfbacktest.backtesting.context import Decision, TradingWindow
from gfbacktest.backtesting.evaluation import (
    Evaluate,
    TargetColumns,
    fill_market_gaps,
    find_interior_gaps,
    select_target_columns,
)
from gfbacktest.data.alignment import MarketView
from gfbacktest.data.market import TargetRequired
from gfbacktest.errors import UserError, describe_exception, format_option
from gfbacktest.learning.forecasts import Forecasts
from gfbacktest.portfolio.construction import PolicyInputs, construct_orders
from gfbacktest.portfolio.orders import find_changed_rows, schedule_orders
from gfbacktest.portfolio.sizing import SizingResult, SizingStep, cap, get_traits, scale_by_peak
from gfbacktest.portfolio.stops import Stops, trade_signals
from gfbacktest.results import ENSEMBLE
from gfbacktest.strategy.sources import ENTRY_EXIT_PARAMETERS, EntryExit


def compute_decision(
    window: TradingWindow,
    forecasts: Forecasts,
    evaluate: Evaluate,
    seed: str = ENSEMBLE,
    variant: int = 0,
) -> Decision:
    """Size each target on what is known at its own close. `evaluate` calls users' steps."""
    strategy, forecast = window.strategy, forecasts.values[seed]
    if isinstance(strategy.forecast, EntryExit):
        return _trade_signals(window, strategy.forecast, forecast, variant)
    if strategy.is_weights and not strategy.sizing:
        return build_decision(window, forecast, forecast, SizingResult(forecast, None))
    steps, gross_limit = strategy.sizing, strategy.traits.gross_limit
    if gross_limit and get_traits(steps[-1]).gross_limit != gross_limit:
        steps = (*steps, cap(gross_limit))  # a limit also holds for the steps after it
    scaled_parts: list[TargetColumns] = []
    weight_parts: list[TargetColumns] = []
    for view in window.views:
        known = lag_later_targets(forecast, view)
        scaled = known if strategy.is_weights else scale_by_peak(known, forecasts.peaks[seed])
        sized = SizingResult(known if strategy.traits.takes_forecasts else scaled, None)
        for step in steps:
            sized = _apply_step(step, sized, view, window, evaluate)
        for parts, frame in ((scaled_parts, scaled), (weight_parts, sized.weights)):
            closing = frame if view.targets == strategy.targets else frame[view.targets]
            parts.append((view.targets, closing.to_numpy()))
    scaled = window.join_columns(scaled_parts)
    weights = window.join_columns(_allocate_gross_limit(gross_limit, weight_parts))
    return build_decision(window, forecast, scaled, sized._replace(weights=weights))


def compute_scaled_orders(window: TradingWindow, decision: Decision) -> pd.DataFrame:
    """Return the orders of the rule "scaled", under which the targets share the equity equally."""
    if window.strategy.is_weights:
        return decision.orders
    target_counts = decision.scaled.count(axis=1).clip(lower=1)
    return _schedule_weights(window, decision.scaled.div(target_counts, axis=0))


def build_decision(
    window: TradingWindow, forecast: pd.DataFrame, scaled: pd.DataFrame, sized: SizingResult
) -> Decision:
    """Turn target weights into orders: by the schedule, or by a policy that sees the holdings."""
    strategy = window.strategy
    extras = {} if sized.decisions is None else {"sizing": sized.decisions}
    if not (sized.make_policy or strategy.constraints or strategy.band):
        return Decision(forecast, scaled, _schedule_weights(window, sized.weights), extras)
    if len(window.views) > 1 and not window.settings.lag:
        raise UserError(
            f"The targets of {strategy.name!r} close at different times, but constraints, buffers, "
            f"bands and the optimiser decide for all at once. Give {format_option('lag', 1)}."
        )
    market, terms, execution = window.views[0].market, window.terms, window.execution
    inputs = PolicyInputs(market, terms, execution, strategy.traits, strategy.constraints)
    is_due = _find_due_rows(window, sized.weights)
    result = construct_orders(sized.weights, is_due, inputs, sized.make_policy, strategy.band)
    diagnostics = [replace(item, subject=strategy.name) for item in result.diagnostics]
    extras |= result.extras
    return Decision(
        forecast, scaled, result.orders, extras, diagnostics, result.rebalance_holdings, sized
    )


def _find_due_rows(window: TradingWindow, weights: pd.DataFrame) -> np.ndarray:
    if window.strategy.rebalance != "on-change" or window.order_mask is not None:
        return window.is_rebalance_row
    is_due = find_changed_rows(weights).copy()
    is_due[[0, window.first_test_row - window.first_row]] = True
    return is_due


def _schedule_weights(window: TradingWindow, weights: pd.DataFrame) -> pd.DataFrame:
    strategy, order_mask = window.strategy, window.order_mask
    is_daily = strategy.rebalance == "daily" and order_mask is None
    if is_daily and not np.isnan(weights.to_numpy()).any():
        return weights
    is_sized = bool(strategy.named.strategy.sizing) or not strategy.is_weights
    rebalance_on_join = strategy.rebalance == "never" and is_sized
    orders = schedule_orders(weights, _find_due_rows(window, weights), rebalance_on_join)
    if order_mask is None or strategy.sizing:
        return orders
    return orders.where(order_mask | weights.isna())  # the other parts' holdings drift


def _trade_signals(
    window: TradingWindow, definition: EntryExit, signals: pd.DataFrame, variant: int
) -> Decision:
    """`signals` is 1 for an entry, -1 for an exit, and NaN where a target cannot be held."""
    strategy, target_count = window.strategy, len(window.columns)
    parameters = get_variant_parameters(strategy.grid, variant)
    overrides = {name: parameters[name] for name in ENTRY_EXIT_PARAMETERS if name in parameters}
    definition = replace(definition, **overrides)
    max_weight = strategy.constraints.max_weight if strategy.constraints else None
    limits = definition.weight or 1 / target_count, strategy.gross_limit / target_count, max_weight
    stops = Stops(definition.stop_loss, definition.trailing_stop, definition.take_profit)
    weight, order_parts, fill_parts = min(filter(None, limits)), [], []
    for view in window.views:
        closing = signals if view.targets == strategy.targets else signals[view.targets]
        entries, exits = closing > 0, ~(closing >= 0)
        orders, fills = trade_signals(entries, exits, weight, stops, view.market, window.execution)
        order_parts.append((view.targets, orders.to_numpy()))
        fill_parts.append((view.targets, fills.to_numpy()))
    orders, fills = window.join_columns(order_parts), window.join_columns(fill_parts)
    return Decision(signals, signals, orders, {"stop_fills": fills})


def lag_later_targets(forecast: pd.DataFrame, view: MarketView) -> pd.DataFrame:
    """Give each target that closes after `view` its last known forecast, or 0 before any."""
    if not view.later_targets:
        return forecast
    original, rows = forecast.to_numpy(), np.arange(len(view.market.dates))
    values, first_row = original.copy(), len(rows) - len(original)
    columns = forecast.columns.get_indexer(pd.Index(view.later_targets))
    for column, target in zip(columns, view.later_targets, strict=True):
        known_rows = view.last_known_rows.get(target, rows - 1)[first_row:] - first_row
        known = np.nan_to_num(original[known_rows.clip(min=0), column]) * (known_rows >= 0)
        values[:, column] = np.where(np.isnan(original[:, column]), np.nan, known)
    return pd.DataFrame(values, forecast.index, forecast.columns, copy=False)


def _allocate_gross_limit(gross_limit: float, parts: list[TargetColumns]) -> list[TargetColumns]:
    """Divide the limit among closing times by the previous row's weights, which all know."""
    if not gross_limit or len(parts) == 1:
        return parts
    gross = np.array([np.nansum(np.abs(weights), axis=1) for _, weights in parts])
    previous = np.pad(gross, ((0, 0), (1, 0)))[:, :-1]
    previous /= np.maximum(previous.sum(axis=0) / gross_limit, 1)
    limits = previous + np.maximum(gross_limit - previous.sum(axis=0), 0) / len(parts)
    factors = np.divide(limits, gross, out=np.ones(gross.shape), where=gross > limits)
    return [
        (targets, weights * factor[:, None])
        for (targets, weights), factor in zip(parts, factors, strict=True)
    ]


def _apply_step(
    step: SizingStep,
    sized: SizingResult,
    view: MarketView,
    window: TradingWindow,
    evaluate: Evaluate,
) -> SizingResult:
    """Return `sized` after the step. Its weights are NaN exactly where they were before."""
    weights = sized.weights
    keywords = {"terms": window.terms} if get_traits(step).takes_terms else {}
    call = Call(window.strategy.name, "sizing step", step, view.market, weights, keywords)
    call = call if view is window.views[0] else replace(call, is_secondary=True)
    is_excluded = np.isnan(weights.to_numpy())
    try:
        if is_built_in(step):
            try:
                result = step(weights, view.market, **keywords)
            except Exception as error:  # such as that of an optimiser inside it
                raise UserError(f"The {call} failed: {describe_exception(error)}") from error
            if isinstance(result, SizingResult):
                decisions = sized.decisions if result.decisions is None else result.decisions
                sized = SizingResult(weights, decisions, result.make_policy or sized.make_policy)
                result = result.weights
            values = result.to_numpy()
        else:
            values = _evaluate_user_step(call, ~is_excluded, window, evaluate)
    except TargetRequired:
        raise UserError(
            f"The {call} sizes all targets at once: use market.targets, not .target."
        ) from None
    if not np.array_equal(is_missing := np.isnan(values), is_excluded):
        values = np.where(is_excluded, np.nan, np.where(is_missing, 0, values))
    return sized._replace(weights=window.to_frame(values))


def _evaluate_user_step(
    call: Call, has_input: np.ndarray, window: TradingWindow, evaluate: Evaluate
) -> np.ndarray:
    """Return its weights. NaN is allowed during its warm-up, and is an error afterwards."""
    targets, warm_up_count = call.market.targets, window.first_test_row - window.first_row
    values = select_target_columns(call, evaluate(call), targets)
    is_gap = has_input if np.isnan(values).all() else find_interior_gaps(values, has_input)
    if is_gap[warm_up_count:].any():
        filled = select_target_columns(call, evaluate(fill_market_gaps(call)), targets)
        values = np.where(is_gap, filled, values)
        has_close = call.market.close[targets].notna().to_numpy()[window.first_row :]
        for row, column in np.argwhere((is_gap & np.isnan(values) & has_close)[warm_up_count:])[:1]:
            raise UserError(
                f"The {call} gives NaN or infinity for {targets[column]} "
                f"{window.describe_row(window.first_test_row + row)}. Return 0 for no position, "
                "as with .fillna(0)."
            )
    return values
