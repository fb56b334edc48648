"""Backtests and signals on frames."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gfbacktest.api.options import DATA_KEYWORDS, KEYWORD_DEFAULTS, accept_options
from gfbacktest.api.result import PathInput, Result
from gfbacktest.backtesting import Backtest
from gfbacktest.backtesting.lookup import find_strategies
from gfbacktest.config import parse_settings
from gfbacktest.data.importers.frames import DEFAULT_INDEX_NAME, build_dataset
from gfbacktest.diagnostics import Diagnostic, render_warnings
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.live.signal_log import log_signal
from gfbacktest.progress import show_progress
from gfbacktest.results import BASELINES, check_destination, load_run
from gfbacktest.strategy import Composite, Ensemble, EntryExit, Forecasts, Strategy, Weights
from gfbacktest.strategy.discovery import NamedStrategy

type Prices = pd.DataFrame | pd.Series | Mapping[str, pd.DataFrame]
Strategies = (
    PathInput | Strategy | Sequence[PathInput | Strategy] | Mapping[str, PathInput | Strategy]
)
SELF_CONTAINED = Weights | Composite | Ensemble | EntryExit | Forecasts  # need no gf.Strategy
MIN_PROGRESS_VARIANT_COUNT = 1000
PROGRESS_DELAY_SECONDS = 10


@accept_options
def backtest(prices: Prices, strategies: Strategies = (), **options: Any) -> Result:
    """Backtests strategies. Nothing is written unless `out` or `workspace` is given.

    Args:
        prices: Adjusted closes, date x ticker; or a dict of such frames by field: "close",
            "open", "high", "low" and "volume".
        strategies: Names, plugins' paths or `Strategy` objects: one, a list, or a dict by
            name. By default, those of `gfbacktest run`.
        options: Any option of `gfbacktest run`, such as `target="SPY"` or `cost_bps=5`; and:
        risk_free: A percentage, or a Series in percent a year.
        cost_bps: A number, or a dict by ticker that may have a "default".
        sell_cost_bps, borrow_bps: As `cost_bps`.
        cost_models: Further costs, each a `CostModel`.
        benchmark: A name, a ticker, "cash" or a `Strategy`.
        indicators: Series that plugins may read and nothing trades, by date.
        instruments: Ticker x attribute: currency, multiplier, lot_size, margin, commission,
            spread_cost, price_limit, and groups such as sector.
        fields: Values by name, each date x ticker, for `market.fields` and `Forecasts`.
        fx: Date x pair: "EURUSD" is the price of a euro in dollars.
        delays: Days until an indicator or a field is published: for all, or by name.
        max_ages: Days for which a field's value is carried forward: for all, or by name.
        members: Rows of ticker, start and end; or date x ticker, True while a member.
        closes: When a daily close is known, as in "15:00 Asia/Tokyo": for all, or by ticker.
        splits: Ratios by ticker and date, where 1 says that the move was real; or False, to say
            that the prices hold no split.
        out: A directory for the run and its report.
        workspace: A directory whose data/ stores the cache and the registry of trials.

    Example:
        >>> dip = gf.Strategy(lambda market: 1 - market.close / market.close.cummax())
        >>> result = gf.backtest(prices, {"dip": dip}, target="SPY", cost_bps=5)
        >>> result.returns().columns.tolist()
        ['dip', 'buy-and-hold', 'always-long']
    """
    job = build_backtest(prices, strategies, options)
    if job.settings.out:
        check_destination(job.settings.out)
    with attach_progress(job) as job:
        result = Result(job.run("gfbacktest.backtest(...)"))
    emit_warnings(result.run.manifest.notes)
    if job.settings.out:
        result.save(job.settings.out)
    return result


@accept_options
def signal(prices: Prices, strategies: Strategies = (), **options: Any) -> pd.DataFrame:
    """Each strategy's forecast and position at the last close, as a later backtest will show them.

    Args:
        prices: As for `backtest`.
        strategies: As for `backtest`.
        options: As for `backtest`. With `workspace`, the signal is logged for `track`.

    Example:
        >>> mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))
        >>> gf.signal(prices, mix)["position"].tolist()
        [0.6, 0.4]
    """
    with attach_progress(build_backtest(prices, strategies, options)) as job:
        result = job.compute_signal()
    emit_warnings(result.diagnostics + log_signal(job, result, options.get("workspace")))
    return result.table


def load(folder: PathInput) -> Result:
    """Loads a run directory. It executes no code.

    Args:
        folder: The directory written by `gfbacktest run` or `Result.save`.

    Example:
        >>> directory = gf.backtest(prices, "always-long").save("reports/long")
        >>> gf.load(directory).summary.index.tolist()
        ['buy-and-hold', 'always-long']
    """
    return Result(load_run(Path(folder)))


def emit_warnings(diagnostics: list[Diagnostic]) -> None:
    if lines := render_warnings(diagnostics):
        warnings.warn("\n".join(lines), skip_file_prefixes=(str(Path(__file__).parent),))


def build_backtest(prices: Prices, strategies: Strategies, keywords: Mapping[str, Any]) -> Backtest:
    """Split the keywords of an API function into data and settings, and resolve the strategies."""
    for name in keywords.keys() - KEYWORD_DEFAULTS.keys():
        raise make_unknown_name_error("setting", name, KEYWORD_DEFAULTS, max_listed_count=0)
    options = dict(keywords)
    workspace = options.pop("workspace", None)
    rate = options.pop("risk_free") if isinstance(options.get("risk_free"), pd.Series) else None
    dataset = build_dataset(prices, rate, **{key: options.pop(key, None) for key in DATA_KEYWORDS})
    if dataset.members:
        options["members"] = DEFAULT_INDEX_NAME
    is_object = isinstance(options.get("benchmark"), Strategy | SELF_CONTAINED | PathLike)
    benchmark = options.pop("benchmark") if is_object else None
    models = options.pop("cost_models", None) or ()
    models = tuple(models) if isinstance(models, Sequence) else (models,)
    settings = replace(parse_settings(options), cost_models=models)
    if rate is not None:
        settings = replace(settings, risk_free=dataset.rates.columns[0])

    directory = Path(workspace or ".")
    requested = list(_resolve_strategies(strategies, settings.space, directory))
    settings = replace(settings, strategies=tuple(s for s in requested if isinstance(s, str)))
    if is_object:
        name, benchmark = _resolve_benchmark(benchmark, requested)
        settings = replace(settings, benchmark=name)
    storage = directory / "data" if workspace else None
    return Backtest.from_names(dataset, requested, settings, directory, storage, None, benchmark)


@contextmanager
def attach_progress(job: Backtest) -> Iterator[Backtest]:
    """A call from Python shows progress at once for a large grid, and otherwise if it is slow."""
    grids: list[Any] = [named.strategy.grid or {} for named in job.strategies]
    variant_count = max((math.prod(map(len, grid.values())) for grid in grids), default=0)
    delay = PROGRESS_DELAY_SECONDS if variant_count < MIN_PROGRESS_VARIANT_COUNT else 0
    with show_progress(delay_seconds=delay) as progress:
        yield replace(job, progress=progress)


def _resolve_benchmark(
    benchmark: Any, requested: list[str | NamedStrategy]
) -> tuple[str, NamedStrategy | None]:
    """Return the benchmark's name, and its strategy unless that is a path or in `requested`."""
    if isinstance(benchmark, PathLike):
        return str(benchmark), None
    by_name = {item.name: item.strategy for item in requested if isinstance(item, NamedStrategy)}
    for name, strategy in by_name.items():
        if strategy is benchmark:
            return name, None
    name = "benchmark" if "benchmark" not in by_name else "(benchmark)"
    return name, NamedStrategy(name, _to_strategy(benchmark))


def _resolve_strategies(
    strategies: Strategies, space: str, workspace: Path
) -> Iterator[str | NamedStrategy]:
    if isinstance(strategies, Mapping):
        for name, item in strategies.items():
            if not isinstance(item, str | PathLike):
                yield NamedStrategy(str(name), _to_strategy(item))
            elif item in BASELINES:
                yield str(item)
            else:
                (named,) = find_strategies([str(item)], space, workspace)
                yield replace(named, name=str(name))
        return
    is_sequence = isinstance(strategies, Sequence) and not isinstance(strategies, str)
    items: list[Any] = list(strategies) if is_sequence else [strategies]  # type: ignore[arg-type]
    names = [str(item) for item in items if isinstance(item, str | PathLike)]
    for item in items:
        if isinstance(item, str | PathLike):
            yield str(item)
            continue
        strategy = _to_strategy(item)
        names.append(name := strategy.default_name)
        count = names.count(name)
        yield NamedStrategy(f"{name}-{count}" if count > 1 else name, strategy)


def _to_strategy(strategy: Any) -> Strategy:
    if isinstance(strategy, SELF_CONTAINED):
        return Strategy(strategy)
    if not isinstance(strategy, Strategy):
        raise UserError(f"{strategy!r} is not a strategy: give a name, or wrap it in gf.Strategy.")
    return strategy
