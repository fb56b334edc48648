"""Inferring the tickers that a weights function trades, by calling it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from gfbacktest.audit.calls import UNNAMED
from gfbacktest.audit.grids import select_covering_variants
from gfbacktest.backtesting.defaults import list_tradable_tickers
from gfbacktest.backtesting.evaluation import Evaluation, Evaluator
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import TargetRequired
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, make_unknown_name_error

PROBE_TICKER = "(another ticker)"


class WeightTargets(NamedTuple):
    targets: dict[str, list[str]]  # by strategy, for the functions that name their tickers
    needs_all_tickers: bool  # the run's targets are to be all tradable tickers
    diagnostics: list[Diagnostic]


def infer_weight_targets(
    strategies: list[ResolvedStrategy],
    evaluator: Evaluator,
    dataset: Dataset,
    has_explicit_target: bool,
    can_widen: bool,
) -> WeightTargets:
    """A function trades the tickers that it names; one that accepts any trades the run's targets.

    With `can_widen`, the run's targets may grow to cover such a function's columns.
    """
    all_tickers = set(list_tradable_tickers(dataset))
    targets, needs_all_tickers, diagnostics = {}, False, []
    for strategy in strategies:
        if not strategy.named.strategy.infers_targets:
            continue
        evaluation = evaluator.evaluate_strategy(strategy)[0]
        names = _list_columns(strategy, evaluator, all_tickers)
        for name in set(names) - {UNNAMED, *dataset.close.columns}:
            error = make_unknown_name_error("ticker", str(name), dataset.close.columns)
            raise UserError(f"The {evaluation.call} has a column that cannot be held. {error}")
        target_set = set(strategy.targets)
        omitted = [name for name in names if name not in target_set]
        equals_targets = set(names) == target_set
        if UNNAMED in names or not names or (equals_targets and has_explicit_target):
            continue
        if not ((equals_targets or set(names) >= all_tickers) and _accepts_any_ticker(evaluation)):
            targets[strategy.name] = names
        elif omitted and can_widen and not strategy.is_baseline:
            needs_all_tickers = True
        elif omitted:
            template = (
                "its weights for {omitted_count} of {ticker_count} tickers, such as {example}, are "
                "not held, because they are not among the targets"
            )
            values = {
                "omitted_count": len(omitted),
                "ticker_count": len(names),
                "example": omitted[0],
            }
            code = "forecast.weights_not_held"
            diagnostics += [
                Diagnostic(code, Severity.BAD_FORECAST, strategy.name, template, values)
            ]
    return WeightTargets(targets, needs_all_tickers, diagnostics)


def _list_columns(
    strategy: ResolvedStrategy, evaluator: Evaluator, all_tickers: set[str]
) -> list[Any]:
    """Return the columns that a weights function has in any variant of its grid."""
    grid = strategy.grid
    evaluations = evaluator.evaluate_strategy(strategy)
    first_columns = list(dict.fromkeys(name for e in evaluations for name in e.result.columns))
    if not grid or UNNAMED in first_columns or set(first_columns) >= all_tickers:
        return first_columns

    def collect_columns(variants: Iterable[int]) -> list[Any]:
        columns = (e.result.columns for e in evaluator.evaluate_variants(strategy, variants))
        return list(dict.fromkeys(chain(first_columns, *columns)))

    # Calling every variant doubles a sweep's cost, so a covering subset is checked first.
    if collect_columns(select_covering_variants(grid)) == first_columns:
        return first_columns
    return collect_columns(range(strategy.variant_count))


def _accepts_any_ticker(evaluation: Evaluation) -> bool:
    """Return whether the function would hold a renamed copy of its largest holding."""
    call, _, result = evaluation
    market, largest = call.market, result.abs().sum().idxmax()

    def add_probe(_: str, frame: pd.DataFrame) -> pd.DataFrame:
        is_prices = frame.columns.equals(market.close.columns)
        return frame.assign(**{PROBE_TICKER: frame[largest]}) if is_prices else frame

    probed_market = replace(market.map_fields(add_probe), targets=[*market.targets, PROBE_TICKER])
    with suppress(UserError, TargetRequired, KeyError):
        weights = replace(call, market=probed_market).evaluate_with_imports()
        return bool(weights[PROBE_TICKER].any() or not weights[largest].any())
    return False
