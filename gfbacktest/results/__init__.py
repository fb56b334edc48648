"""A finished run, and its directory. Loading one executes no code."""

from gfbacktest.results.manifest import ALWAYS_LONG, BASELINES, BUY_AND_HOLD, CASH, ENSEMBLE
from gfbacktest.results.output import check_destination
from gfbacktest.results.run import RULES, Rule, Run
from gfbacktest.results.storage import load_run, save_run

__all__ = [
    "ALWAYS_LONG",
    "BASELINES",
    "BUY_AND_HOLD",
    "CASH",
    "ENSEMBLE",
    "RULES",
    "Rule",
    "Run",
    "check_destination",
    "load_run",
    "save_run",
]
