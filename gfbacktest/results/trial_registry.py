"""The configurations tried in a workspace, which the deflated Sharpe ratio corrects for."""

import json
import math
from contextlib import suppress
from itertools import chain
from pathlib import Path

from gfbacktest.config import COST_OPTIONS, FITTING_OPTIONS, RUNTIME_OPTIONS, SIZING_OPTIONS
from gfbacktest.files import write_atomically
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.results.manifest import ENSEMBLE, StrategyRecord
from gfbacktest.results.run import Run

IGNORED_OPTIONS = RUNTIME_OPTIONS | {"strategies", "target", "benchmark", "audit"}
DATE_OPTIONS = {"start", "end", "first_test"}  # the resolved first test date is hashed instead
type Trials = dict[str, list[float]]  # Sharpe ratios by configuration hash


def register_trials(run: Run, directory: Path | None) -> None:
    """Add the run's strategies to the registry in `directory`, and set each record's `tried`."""
    rows = run.metrics[(run.metrics["seed"] == ENSEMBLE) & (run.metrics["rule"] == "position")]
    sharpes = dict(zip(rows["strategy"], rows["sharpe"], strict=True))
    records_by_targets: dict[str, list[StrategyRecord]] = {}
    for record in run.manifest.strategies:
        if record.kind != "baseline":
            records_by_targets.setdefault(hash_objects(sorted(record.targets)), []).append(record)
    for targets_hash, records in records_by_targets.items():
        trials = {}
        for record in records:
            sweep = run.extras.get((record.name, "sweep"))
            values = [sharpes[record.name]] if sweep is None else sweep["sharpe"].tolist()
            trials[_hash_configuration(record, run)] = values
        if directory is not None:
            trials = _merge_trials(directory / targets_hash, trials)
        for record in records:
            record.tried = [None if math.isnan(x) else float(x) for x in chain(*trials.values())]


def _hash_configuration(record: StrategyRecord, run: Run) -> str:
    """Hash what determines the positions: other costs or more dates are the same trial."""
    is_learned = record.kind == "learned"
    ignored = IGNORED_OPTIONS | DATE_OPTIONS
    ignored |= set() if record.knows_costs else COST_OPTIONS
    ignored |= set() if is_learned else FITTING_OPTIONS
    ignored |= SIZING_OPTIONS if record.kind == "weights" else set()
    options = json.dumps(run.manifest.settings.to_dict(ignored, exclude_defaults=True))
    name = record.name if is_learned else ""  # a model's seeds derive from its name
    first_test = str(run.manifest.folds[0].test[0])
    return hash_objects(record.hash, record.sizing, name, options, first_test)


def _merge_trials(directory: Path, new_trials: Trials) -> Trials:
    """Store one file for each configuration, so that concurrent runs need no lock."""
    with suppress(OSError):  # a read-only workspace must not fail the run
        for key, sharpes in new_trials.items():
            write_atomically(directory / key, " ".join(map(str, sharpes)).encode())
    stored = {}
    for file in sorted(directory.glob("[!.]*")):
        stored[file.name] = [math.nan]
        with suppress(OSError, ValueError):  # a damaged file still counts as one trial
            stored[file.name] = list(map(float, file.read_bytes().split())) or [math.nan]
    return stored | new_trials
