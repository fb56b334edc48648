"""Writing and reading the tables of a run directory."""

import io
import json
from collections.abc import Mapping
from functools import partial
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gfbacktest.lazy import LazyMapping
from gfbacktest.portfolio.execution import TABLE_NAMES, Execution
from gfbacktest.results.long_form import read_frame, stack_frames, write_stacked
from gfbacktest.results.manifest import Manifest
from gfbacktest.results.migration import upgrade_frames
from gfbacktest.results.run import RULES, Run
from gfbacktest.spreadsheet import from_csv, to_csv

STACKED_FILES = ("daily.parquet", "orders.parquet")
DAILY_COLUMNS = ["forecast", "realized", "scaled", "position", "gross_return", "net_return"]
TEXT_COLUMNS = ("strategy", "target", "seed", "rule")


def write_tables(run: Run, directory: Path) -> None:
    _record_user_costs(run)
    write_stacked(directory / "daily.parquet", starmap(run.stack_daily_rows, run.strategy_seeds))
    write_stacked(directory / "orders.parquet", map(partial(_stack_orders, run), run.strategies))
    frames = run.execution.to_tables()
    frames["rate"] = run.rate.to_frame("rate").assign(periods=run.execution.periods)
    optional = {"factors": run.factors, "instruments": run.instruments}
    frames |= {name: frame for name, frame in optional.items() if frame.size}
    frames |= {f"extra-{index}": frame for index, frame in enumerate(run.extras.values())}
    for name, frame in frames.items():
        table, path = pa.Table.from_pandas(frame, nthreads=1), directory / f"{name}.parquet"
        pq.write_table(table, str(path), use_dictionary=name == "status")
    texts = {
        "metrics.csv": to_csv(run.metrics),
        "fits.csv": to_csv(run.fits),
        "details.json": json.dumps(run.details, separators=(",", ":")),
    }
    if sweeps := {name: frame for (name, kind), frame in run.extras.items() if kind == "sweep"}:
        texts["sweep.csv"] = to_csv(_concatenate_sweeps(sweeps))
    for name, text in texts.items():
        (directory / name).write_bytes(text.encode())


def _record_user_costs(run: Run) -> None:
    """Add the charges of the user's cost models to `extras`, since their code is not stored."""
    if not (count := len(run.manifest.settings.cost_models)):
        return
    models, extras = run.costs.models[-count:], dict(run.extras)
    for strategy, rule in product(run.strategies, RULES):
        activity = run.compute_ledger(strategy, rule).activity
        assert activity is not None
        for model in models:
            charges = pd.DataFrame(model.compute_cost(activity), activity.dates, activity.targets)
            extras[strategy, f"cost:{rule}:{model.name}"] = charges
    run.extras, run.manifest.cost_models = extras, [model.name for model in models]


def _concatenate_sweeps(sweeps: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the sweeps, with parameter columns first and the shared columns last."""
    joined = pd.concat(frame.assign(strategy=name) for name, frame in sweeps.items())
    shared = set.intersection(*(set(frame.columns) for frame in sweeps.values()))
    return joined[sorted(joined.columns, key=lambda column: column in shared | {"strategy"})]


def _stack_orders(run: Run, strategy: str) -> pa.Table:
    orders = {rule: run.orders[strategy, rule] for rule in RULES}
    is_idle = np.all([np.isnan(frame.to_numpy()).all(axis=1) for frame in orders.values()], axis=0)
    if is_idle.any():
        orders = {rule: frame[~is_idle] for rule, frame in orders.items()}
    return stack_frames({"strategy": strategy}, orders)  # type: ignore[arg-type]


class _LastValueMapping[K, V](LazyMapping[K, V]):
    """Caches only the value that was read last."""

    def __getitem__(self, key: K) -> V:
        if key not in self.computed:
            self.computed.clear()
        return super().__getitem__(key)


def read_tables(manifest: Manifest, files: Mapping[str, pa.NativeFile]) -> Run:
    frames = {
        name.removesuffix(".parquet"): pq.read_table(file).to_pandas()
        for name, file in files.items()
        if name.endswith(".parquet") and name not in STACKED_FILES
    }
    upgrade_frames(manifest, frames)
    close, rate = frames["close"], frames["rate"]
    tables: dict[str, Any] = {name: frames[name] for name in TABLE_NAMES if name in frames}
    targets = {record.name: record.targets for record in manifest.strategies}

    def read_table(strategy: str, seed: str) -> Mapping[str, pd.DataFrame]:
        key, file = {"strategy": strategy, "seed": seed}, files["daily.parquet"]
        return LazyMapping(
            DAILY_COLUMNS, lambda column: read_frame(file, key, column, targets[strategy])
        )

    def read_orders(key: tuple[str, str]) -> pd.DataFrame:
        (strategy, rule), file = key, files["orders.parquet"]
        orders = read_frame(file, {"strategy": strategy}, rule, targets[strategy])
        return orders.reindex(close.index)

    return Run(
        manifest,
        metrics=from_csv(io.BytesIO(files["metrics.csv"].read()), TEXT_COLUMNS),
        fits=from_csv(io.BytesIO(files["fits.csv"].read()), TEXT_COLUMNS),
        details=json.loads(files["details.json"].read()),
        read_table=read_table,
        orders=_LastValueMapping([(name, rule) for name in targets for rule in RULES], read_orders),
        execution=Execution(
            **tables,
            rate=rate["rate"],
            periods=rate["periods"],
            start=pd.Timestamp(manifest.folds[0].test[0]),
            lag=manifest.settings.lag,
        ),
        factors=frames.get("factors", close.iloc[:, :0]),
        instruments=frames.get("instruments", pd.DataFrame()),
        extras={key: frames[f"extra-{index}"] for index, key in enumerate(manifest.extras)},
    )
