"""The screen's input: audited factor values by date and asset, and the returns that followed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis.metrics import MIN_ASSET_COUNT
from gfbacktest.audit.calls import get_function_name
from gfbacktest.backtesting.assumptions import collect_diagnostics
from gfbacktest.backtesting.defaults import resolve_defaults
from gfbacktest.backtesting.forecasts import build_learner, build_walk_forward
from gfbacktest.backtesting.planning import RunRequest, plan_run
from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import Market
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError, format_option, make_unknown_name_error
from gfbacktest.learning.features.ohlcv import compute_ohlcv_features
from gfbacktest.learning.fitting.deferred import DeferredEstimator
from gfbacktest.learning.learned import Learned
from gfbacktest.learning.samples import Sample, SampleBuilder
from gfbacktest.strategy import Strategy
from gfbacktest.strategy.discovery import NamedStrategy, find_plugin

type Features = Callable[[Market], Any] | str | Path | None
UNUSED_ESTIMATOR = DeferredEstimator("sklearn.dummy:DummyRegressor")
MIN_WINDOWS: dict[str, Any] = {"train": 10, "valid": 2, "seeds": 1}  # nothing is fitted


@dataclass(frozen=True)
class FactorPanel:
    """`sample` has a row for each date and member that has a close and any factor.

    Attributes:
        name: The name of the factors' source.
        sample: Its asset numbers index the columns of `closes`.
        closes: Date x asset, in the base currency.
        groups: Each asset's group, or NaN.
        cost: The mean cost of trading an asset, as a share of the value traded.
        periods_per_year: Rows a year.
        settings: With defaults resolved.
        diagnostics: Findings about the data and from the audit.
    """

    name: str
    sample: Sample
    closes: pd.DataFrame
    groups: pd.Series
    cost: float
    periods_per_year: int
    settings: Settings
    diagnostics: list[Diagnostic]


def build_panel(
    dataset: Dataset,
    features: Features,
    settings: Settings,
    group: str | None,
    workspace: Path,
    storage: Path | None,
) -> FactorPanel:
    """Align, check and audit exactly as for a pooled model with these `features`."""
    name, function = _resolve_features(features, workspace)
    model = Learned(UNUSED_ESTIMATOR, features=function, pooled=True)
    if not settings.target and not settings.members:
        settings = replace(settings, target=("all",))
    named = NamedStrategy(name, Strategy(model))
    targets = resolve_defaults(settings, dataset, [named]).target
    if len(targets) < MIN_ASSET_COUNT:
        raise UserError(
            f"A screen compares assets, and needs at least {MIN_ASSET_COUNT}; there are "
            f"{len(targets)}. Give more with {format_option('target')}."
        )
    settings = replace(settings, target=targets, universe=targets, **MIN_WINDOWS)
    cache = storage / "cache" if storage and not settings.no_cache else None
    request = RunRequest(dataset, [named], None, settings, cache)
    context, evaluator, diagnostics = plan_run(request, labelled=True)
    window = context.build_window(context.strategies[0])
    learner = build_learner(window, evaluator)
    sample = SampleBuilder(learner, build_walk_forward(context), 0).build_pooled_sample(np.float64)
    assets = list(sample.asset_names)
    diagnostics = collect_diagnostics(context, evaluator.auditor.records, diagnostics)
    return FactorPanel(
        name,
        sample,
        context.execution.close[assets],
        _select_groups(dataset, assets, group),
        float(np.mean(window.terms.costs.trading_rates(assets))),
        context.market.periods,
        context.settings,
        [d for d in diagnostics if d.topic != "rate" and d.code != "assumption.cash_rate"],
    )


def _resolve_features(features: Features, workspace: Path) -> tuple[str, Callable[[Market], Any]]:
    if features is None:
        return "ohlcv", compute_ohlcv_features
    if callable(features):
        return get_function_name(features).strip("<>"), features
    if not isinstance(features, str | Path):
        raise UserError(
            "features must be a function of the market, so that it can be audited. Pass finished "
            'values as fields={"score": frame}, and return market.fields["score"].'
        )
    plugin = find_plugin(str(features), workspace)
    module = plugin.load_module()
    forecast = getattr(getattr(module, "strategy", module), "forecast", None)
    function = getattr(module, "features", None) or getattr(forecast, "features", forecast)
    if not callable(function):
        raise UserError(f"{plugin.source} must define a function `features(market)`.")
    return plugin.name, function


def _select_groups(dataset: Dataset, assets: list[str], group: str | None) -> pd.Series:
    """Without `group`, use "sector" or else the first group of the instrument table."""
    table = pd.DataFrame([dataset.get_instrument(asset).groups for asset in assets], assets)
    if group is not None and group not in table:
        raise make_unknown_name_error("group", group, table.columns)
    name = group or ("sector" if "sector" in table else next(iter(table), None))
    return table[name] if name else pd.Series(None, assets, object)
