"""Resolving the settings whose defaults depend on the data, so that a run can be repeated."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import pandas as pd

from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import SECTORS
from gfbacktest.data.names import rejoin_comma_names
from gfbacktest.data.rates import select_default_cash_rate
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, format_option, make_unknown_name_error
from gfbacktest.models import catalog
from gfbacktest.results import BASELINES
from gfbacktest.strategy import Strategy, Weights
from gfbacktest.strategy.discovery import NamedStrategy

DEFAULT_TARGET = "SPY"
MIN_PANEL_TARGET_COUNT = 100


def select_default_models(
    settings: Settings, dataset: Dataset
) -> tuple[list[str], list[Diagnostic]]:
    """A wide panel gets pooled models, except any whose feature table would exceed its limit."""
    settings = resolve_defaults(settings, dataset, [])
    if len(settings.target) < MIN_PANEL_TARGET_COUNT:
        return list(catalog.DEFAULT_MODELS), []
    close = dataset.slice_dates(settings.start, settings.end).close
    has_close = close[list({*settings.target, *settings.universe})].notna()
    row_count = int(has_close.to_numpy().sum())
    if settings.members:
        intervals = dataset.members[settings.members]
        ends = close.index.searchsorted(intervals["end"].fillna(close.index[-1]))
        starts = close.index.searchsorted(intervals["start"].fillna(close.index[0]))
        row_count = min(row_count, int((ends - starts).sum()))
    omitted = [name for name, limit in catalog.MAX_PANEL_ROWS.items() if row_count > limit]
    template = (
        "left out, since {row_count:,} rows exceed its limit; give a later {option} to run it"
    )
    values = {"row_count": row_count, "option": format_option("start")}
    diagnostics = [
        Diagnostic("forecast.omitted", Severity.NOTICE, n, template, values) for n in omitted
    ]
    return [name for name in catalog.PANEL_DEFAULT_MODELS if name not in omitted], diagnostics


def resolve_defaults(
    settings: Settings, dataset: Dataset, strategies: list[NamedStrategy]
) -> Settings:
    """Return `settings` with `strategies`, `target`, `universe` and `risk_free` filled in."""
    if dataset.close.columns.empty:
        raise UserError(
            "There are no prices: the store is empty. Run `gfbacktest data fetch` or "
            "`gfbacktest data import FILE`; or try `gfbacktest demo`."
        )
    if settings.members and settings.members not in dataset.members:
        raise make_unknown_name_error("index", settings.members, dataset.members)
    tickers = list_tradable_tickers(dataset)
    definitions = [leaf.strategy for named in strategies for leaf in named.leaves]
    target = _expand_names(settings.target, dataset) or _select_target(
        settings, dataset, definitions
    )
    universe = (
        _expand_names(settings.universe, dataset)
        or tuple(ticker for ticker in SECTORS if ticker in tickers)
        or tuple(pd.Index(tickers).drop(list(target), errors="ignore"))
        or target
    )
    costs = settings.cost_bps, settings.sell_cost_bps, settings.borrow_bps
    cost_tickers = chain.from_iterable(cost for cost in costs if isinstance(cost, Mapping))
    declared = chain.from_iterable(strategy.declared_targets for strategy in definitions)
    for ticker in (*target, *universe, *declared, *(t for t in cost_tickers if t != "default")):
        _validate_ticker(ticker, dataset)
    risk_free = settings.risk_free
    if risk_free is None:
        risk_free = select_default_cash_rate(dataset, target, settings.base_currency) or 0.0
    if isinstance(risk_free, str) and risk_free not in dataset.rates.columns:
        raise UserError(
            f"{make_unknown_name_error('rate series', risk_free, dataset.rates.columns)} Give "
            f"{format_option('risk_free')} a stored rate, or a percentage such as 2.5."
        )
    if dataset.close[list(target)].isna().all(axis=None):
        raise UserError(
            f"{', '.join(target)} has no rows from {settings.start or 'the start'} to "
            f"{settings.end or 'the end'}. Widen {format_option('start')} and "
            f"{format_option('end')}."
        )
    names = tuple(named.source if named.by_path else named.name for named in strategies)
    return replace(
        settings,
        strategies=names or BASELINES,
        target=target,
        universe=universe,
        risk_free=risk_free,
    )


def list_tradable_tickers(dataset: Dataset) -> list[str]:
    """Return the tickers of the name `all`: every price series except factor returns."""
    return dataset.close.columns.drop(list_factor_tickers(dataset), errors="ignore").tolist()


def list_factor_tickers(dataset: Dataset) -> list[str]:
    return [name for name, instrument in dataset.instruments.items() if instrument.factor]


def _select_target(
    settings: Settings, dataset: Dataset, strategies: list[Strategy]
) -> tuple[str, ...]:
    tickers = list_tradable_tickers(dataset)
    declared = [strategy.declared_targets for strategy in strategies]
    if settings.members:
        members = set(dataset.members[settings.members]["ticker"])
        return tuple(ticker for ticker in tickers if ticker in members) or tuple(tickers)
    if strategies and all(declared) and all(isinstance(s.forecast, Weights) for s in strategies):
        return tuple(dict.fromkeys(chain.from_iterable(declared)))
    if DEFAULT_TARGET in tickers:
        return (DEFAULT_TARGET,)
    if any(declared):
        return next(filter(None, declared))
    if len(tickers) == 1 or (tickers and any(strategy.infers_targets for strategy in strategies)):
        return tuple(tickers)
    raise UserError(
        f"Name the ticker to forecast with {format_option('target')}, or `all`. The default, "
        f"{DEFAULT_TARGET}, is not among the prices: {', '.join(tickers[:30])}"
        f"{', ...' if tickers[30:] else '.'}"
    )


def _expand_names(names: tuple[str, ...], dataset: Dataset) -> tuple[str, ...]:
    """Expand `sectors` and `all` to tickers, unless a series has that name."""
    stored = dataset.close.columns
    groups = {
        "sectors": [ticker for ticker in SECTORS if ticker in stored] or SECTORS,
        "all": list_tradable_tickers(dataset),
    }
    expansions = (
        [name] if name in stored else groups.get(name, [name])
        for name in rejoin_comma_names(names, stored)
    )
    return tuple(dict.fromkeys(chain.from_iterable(expansions)))


def _validate_ticker(ticker: str, dataset: Dataset) -> None:
    if ticker in dataset.close.columns:
        return
    if ticker in dataset.indicators.columns or ticker in dataset.rates.columns:
        raise UserError(
            f"{ticker} is an indicator or a rate: plugins can read it, but not trade it."
        )
    raise make_unknown_name_error("ticker", ticker, dataset.close.columns)
