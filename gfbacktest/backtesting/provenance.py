"""The manifest of a run, and the comparison of a repeated run with its original."""

import functools
import platform
from datetime import UTC, date, datetime
from importlib.metadata import version

import pandas as pd

from gfbacktest.audit.auditor import AuditRecord
from gfbacktest.backtesting.context import RunContext
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.portfolio.sizing import describe_steps
from gfbacktest.results.manifest import (
    DataRecord,
    FoldRecord,
    Manifest,
    StrategyKind,
    StrategyRecord,
)
from gfbacktest.strategy import EntryExit
from gfbacktest.strategy.discovery import BUILT_IN

HASHED_BY_SERIES = {"close", "returns", "rates", "cash_rate", "indicators"}
LIBRARIES = ("gfbacktest", "numpy", "pandas", "scipy", "scikit-learn", "optuna", "torch", "pyarrow")


def build_manifest(
    context: RunContext,
    benchmarks: dict[str, list[str]],
    fits: pd.DataFrame,
    audit: list[AuditRecord],
    diagnostics: list[Diagnostic],
    command: str,
) -> Manifest:
    market = context.market
    feature_counts = fits.groupby("fold")["features"].max().to_dict()
    dates, labelled_dates = market.dates.to_numpy(), market.dates[:-1].date

    def get_span(rows: slice) -> tuple[date, date]:
        return labelled_dates[rows][0], labelled_dates[rows][-1]

    return Manifest(
        created=datetime.now(UTC),
        command=command,
        settings=context.settings,
        data=DataRecord(
            first=market.dates[0].date(),
            last=market.dates[-1].date(),
            rows=len(dates),
            periods_a_year=context.reporting_periods,
            closing_times=context.close_time_count,
            hashes={
                name: hash_objects(dates, values)
                for frame in (market.close, market.rates, market.indicators)
                for name, values in zip(frame.columns, frame.to_numpy().T, strict=True)
            }
            | _hash_other_inputs(context),
        ),
        strategies=[_build_record(s, benchmarks[s.name]) for s in context.strategies],
        folds=[
            FoldRecord(
                number=fold.number,
                train=get_span(fold.train) if fold.train.stop > fold.train.start else None,
                valid=get_span(fold.valid) if fold.valid.stop > fold.valid.start else None,
                test=get_span(fold.test),
                features=feature_counts.get(fold.number),
            )
            for fold in context.folds
        ],
        audit=audit,
        notes=diagnostics,
        versions=get_library_versions(),
    )


@functools.cache
def get_library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def compare_manifests(repeat: Manifest, original: Manifest) -> list[Diagnostic]:
    """Report what has changed since the `original` run and could change the result."""
    span = repeat.data.first, repeat.data.last
    has_same_dates = span == (original.data.first, original.data.last)
    has_same_release = repeat.release == original.release  # code hashes differ between releases

    def collect_inputs(manifest: Manifest) -> dict[tuple[str, str], object]:
        data = manifest.data
        plugins = [s for s in manifest.strategies if s.source != BUILT_IN and has_same_release]
        return {
            ("this run", "span"): (data.first, data.last),
            **{(name, "data"): value for name, value in data.hashes.items() if has_same_dates},
            **{(record.name, "code"): record.hash for record in plugins},
            **{(name, "version"): value for name, value in manifest.versions.items()},
        }

    original_inputs = collect_inputs(original)
    template = "its {what} has changed since the original run"
    return [
        Diagnostic("repeat.changed", Severity.CHANGED_REPEAT, name, template, {"what": aspect})
        for (name, aspect), value in collect_inputs(repeat).items()
        if original_inputs.get((name, aspect), value) != value
    ]


def _hash_other_inputs(context: RunContext) -> dict[str, str]:
    """Hash the traded tickers' instruments, and their columns of each other field that was read."""
    market, tickers = context.views[0].market, context.execution.close.columns
    names = set(getattr(market.fields, "computed", ())) - HASHED_BY_SERIES
    frames = {
        f"field {name}": market.fields[name].reindex(columns=tickers) for name in sorted(names)
    }
    frames["instruments"] = market.instruments.loc[tickers]
    return {name: hash_objects(frame) for name, frame in frames.items()}


def _build_record(strategy: ResolvedStrategy, benchmarks: list[str]) -> StrategyRecord:
    kind: StrategyKind = "weights" if strategy.is_weights else "rule"
    is_scaled = not strategy.is_weights and not strategy.traits.takes_forecasts
    return StrategyRecord(
        name=strategy.name,
        kind="baseline" if strategy.is_baseline else "learned" if strategy.has_model else kind,
        description=strategy.named.description,
        source=strategy.named.source,
        hash=hash_objects(strategy.named.strategy),
        targets=strategy.targets,
        horizon=strategy.horizon,
        pooled=strategy.is_pooled,
        sizing=["scaled by its peak"] * is_scaled + describe_steps(strategy.sizing),
        knows_costs=any(s.traits.takes_terms for s in (strategy, *strategy.leaves)),
        cap=strategy.gross_limit,
        constraints=strategy.constraints.describe() if strategy.constraints else [],
        is_market_neutral=strategy.traits.is_market_neutral,
        is_external=strategy.is_external,
        enters_and_exits=isinstance(strategy.forecast, EntryExit),
        rebalance=strategy.rebalance,
        benchmarks=benchmarks,
    )
