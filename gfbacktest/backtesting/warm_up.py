"""The number of rows that each strategy needs before its first test row."""

import numpy as np

from gfbacktest.backtesting.evaluation import Evaluator, select_target_columns, select_views
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.config import Settings
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.features.moving_averages import (
    WARM_UP_ROWS,
    compute_moving_average_warm_up,
)
from gfbacktest.learning.folds import WarmUp
from gfbacktest.strategy import Forecasts


def compute_warm_up(
    strategy: ResolvedStrategy, evaluator: Evaluator, market: Market, settings: Settings
) -> WarmUp:
    """Only a model, or a grid's selection of a variant, needs training and validation windows."""
    if strategy.parts:
        warm_up = max(
            compute_warm_up(part, evaluator, market, settings) for part, _ in strategy.parts
        )
        if strategy.has_model:  # its validation rows warm the sizing up
            return warm_up
        row_count = warm_up.row_count
    elif strategy.model:
        row_count = _find_first_feature_row(strategy, evaluator)
    else:
        row_count = _find_first_forecast_row(strategy, evaluator, market)
    if strategy.model or strategy.grid:
        return WarmUp(
            row_count + settings.train + settings.valid,
            f"{row_count} of warm-up, {settings.train} to train, {settings.valid} to validate",
            f"Import more history, or lower {format_option('train')} and {format_option('valid')}.",
        )
    if not settings.first_test:  # with an explicit first test day, sizing warms up on test rows
        row_count += min(strategy.traits.warm_up, settings.valid)
    return WarmUp(row_count, f"{row_count} of warm-up for {strategy.name!r}")


def compute_eligibility_warm_up(strategies: list[ResolvedStrategy], evaluator: Evaluator) -> WarmUp:
    """Return the rows until every `eligible` function has accepted a target."""
    rules = [node.eligibility for s in strategies for node in s.list_nodes() if node.eligibility]
    first_rows = (int(evaluator.evaluate_eligibility(rule).any(axis=1).argmax()) for rule in rules)
    row_count = max(first_rows, default=0)
    return WarmUp(row_count, f"{row_count} until a target is eligible")


def _find_first_forecast_row(
    strategy: ResolvedStrategy, evaluator: Evaluator, market: Market
) -> int:
    """Return the first row with a forecast or a weight for a tradable target."""
    has_value, first_row = np.zeros(len(market.dates), bool), 0
    is_exempt = strategy.is_baseline or strategy.named.strategy.declared_targets
    for call, targets, result in evaluator.evaluate_strategy(strategy):
        is_tradable = market.close[targets].notna().to_numpy()
        if "members" in market.fields and not is_exempt:
            is_tradable = is_tradable & market.members[targets].to_numpy(bool)
        if not is_tradable.any():
            continue
        values = select_target_columns(call, result, targets)
        has_value |= (is_tradable & ~np.isnan(values)).any(axis=1)
        if strategy.is_weights and not call.market.current_target:  # required of every closing time
            first_row = max(first_row, int(result.notna().any(axis=1).argmax()))
    if not has_value.any() and isinstance(strategy.forecast, Forecasts):
        raise UserError(
            f"The field {strategy.forecast.field!r} has no value for any target on their dates. "
            f"Check that it spells tickers as the prices do, such as {strategy.targets[0]!r}, and "
            f"that {format_option('target')} names them."
        )
    if not has_value.any():
        raise UserError(
            f"The {call} gives only NaN or infinity on the {len(has_value):,} days of "
            f"{', '.join(market.targets[:5])}. Import more history, or give "
            f"{format_option('target')} its tickers."
        )
    return max(first_row, int(has_value.argmax()))


def _find_first_feature_row(strategy: ResolvedStrategy, evaluator: Evaluator) -> int:
    """Return the row on which its features begin. Those after `WARM_UP_ROWS` join later."""
    if strategy.has_built_in_features:
        market = select_views(evaluator.views, strategy.targets)[0].market
        return compute_moving_average_warm_up(market)
    first_rows = []
    for evaluation in evaluator.evaluate_strategy(strategy):
        has_value = evaluation.result.iloc[: WARM_UP_ROWS + 1].notna().to_numpy()
        first_rows += has_value.argmax(axis=0)[has_value.any(axis=0)].tolist()
    return max(first_rows, default=WARM_UP_ROWS)
