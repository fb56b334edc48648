"""Upgrades of stored runs: format 1 is release 0.1.0's, and format 2 release 0.2.0's.

They apply in memory, on loading. No other module depends on a format version.
"""

import re
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.data.market import compute_returns
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError
from gfbacktest.portfolio.status import HALTED, TRADING
from gfbacktest.results.manifest import BUY_AND_HOLD, FORMAT_VERSION, Manifest

NO_GROSS_LIMIT = 1e9
TOPIC_SEVERITIES = {
    "audit": Severity.NOT_AUDITED,
    "ruin": Severity.RUIN,
    "forecast": Severity.BAD_FORECAST,
    "stale": Severity.STALE_DATA,
    "repeat": Severity.CHANGED_REPEAT,
    "rate": Severity.WARNING,
}
STEP_DESCRIPTIONS = {  # format 2's wording and today's, so that equal sizing compares equal
    r"\bsmoothed over (\d+) rows": r"\1-period moving average",
    r"\bcap (\d[\d.e+]*)": r"gross leverage limit \1x",
    r" on (\d+) rows": r" on \1 periods",
    r"^equal parts$": "equal weights",
}


def upgrade_manifest(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Convert the JSON in `path` to the current schema. `format_version` keeps its stored value."""
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a later gfbacktest. Upgrade to open it.")
    if version < 2:
        _upgrade_format_1(stored)
    if version < 3:
        _upgrade_format_2(stored)
    return stored


def upgrade_frames(manifest: Manifest, frames: dict[str, pd.DataFrame]) -> None:
    """Add the tables and columns that the stored format lacks."""
    if manifest.format_version < 2:
        # Format 1 could sell a target that never reopened; this status reproduces its returns.
        returns = compute_returns(frames["close"])
        status = np.where(returns.isna() & returns.bfill().notna(), HALTED, TRADING)
        frames["status"] = pd.DataFrame(status, returns.index, returns.columns, np.int8)
        frames["rate"]["periods"] = manifest.data.periods_a_year


def list_obsolete_options(manifest: Manifest, overrides: Collection[str]) -> set[str]:
    """Return the options that a migration inferred, and that `overrides` invalidate."""
    changes_windows = not {"start", "train", "valid"}.isdisjoint(overrides)
    return {"first_test"} if manifest.format_version < 2 and changes_windows else set()


def _upgrade_format_2(stored: dict[str, Any]) -> None:
    settings = stored["settings"]
    stored["notes"] = list(map(_upgrade_note, stored["notes"]))
    is_explicit = {
        "risk_free": "--risk-free" in stored["command"],
        "smooth": settings.get("top") or settings.get("bottom"),  # it applied by default too
    }
    settings["explicit"] = [name for name in is_explicit if is_explicit[name]]
    if settings["risk_free"] == 0 and not is_explicit["risk_free"]:
        message = "cash earns and leverage costs 0%, as no rate is known; repeat it with one"
        stored["notes"].append(Diagnostic("assumption.cash_rate", Severity.INFO, "", message))
    for record, (old, new) in product(stored["strategies"], STEP_DESCRIPTIONS.items()):
        record["sizing"] = [re.sub(old, new, step) for step in record["sizing"]]


def _upgrade_note(note: dict[str, Any]) -> dict[str, Any]:
    severity = TOPIC_SEVERITIES.get(note["topic"], note.get("harm", 0))
    return note | {"code": f"{note['topic']}.legacy", "values": {}, "harm": severity}


def _upgrade_format_1(stored: dict[str, Any]) -> None:
    # Every strategy waited for a training window, and `expanding` was never None.
    settings = stored["settings"]
    settings["first_test"] = stored["folds"][0]["test"][0]
    settings["expanding"] = settings["expanding"] or None
    for record in stored["strategies"]:
        record["cap"] = NO_GROSS_LIMIT  # frozen holdings did not count toward the limit
        if record["name"] == BUY_AND_HOLD:
            record |= {"sizing": ["equal parts"], "rebalance": "never"}
        else:
            record["sizing"] = ["scaled by its peak", *_describe_steps(record, settings)]


def _describe_steps(record: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Format 1 stored only the steps' names. A plugin's parameters may differ from `settings`."""
    descriptions = {
        "without_shorts": "long only",
        "demeaned": "market-neutral",
        "targeted": "volatility target",
    }
    if record["source"] == "built in":
        descriptions |= {
            "highest": f"top {settings['top']}",
            "smoothed": f"smoothed over {settings['smooth']} rows",
            "targeted": f"{100 * settings['vol_target']:g}% volatility target",
            "capped": f"cap {settings['cap']:g}",
        }
    return [descriptions.get(step, step) for step in record["sizing"]]
