"""The ETF study: an ordinary backtest on the paper's defaults."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis.correlation import compute_pearson
from gfbacktest.config import Settings
from gfbacktest.learning.features.moving_averages import WARM_UP_ROWS
from gfbacktest.results import RULES, Run
from gfbacktest.studies import paper

MODELS = tuple(paper.ETF.index.unique(1))
FIRST_TEST, LAST_TEST = date(2017, 8, 1), date(2024, 7, 31)
INDEX = "SP500"


def apply_paper_defaults(settings: Settings, prices: pd.DataFrame) -> Settings:
    """Set the options that the user did not give. `FIRST_TEST` applies if `prices` allow it."""
    defaults: dict[str, Any] = {
        "strategies": MODELS,
        "seeds": 20,
        "cost_bps": 0.0,
        "risk_free": 0.0,
    }
    if INDEX in prices and "SPY" not in prices:
        defaults["target"] = (INDEX,)
    first, last = settings.start or date.min, settings.end or date.max
    days = [day for day in pd.DatetimeIndex(prices.index).date if first <= day <= last]
    earlier_count = sum(day < FIRST_TEST for day in days)
    if WARM_UP_ROWS + settings.train + settings.valid <= earlier_count < len(days) - 1:
        defaults["first_test"] = FIRST_TEST
    return replace(
        settings, **{key: defaults[key] for key in defaults.keys() - {*settings.explicit}}
    )


def tabulate_results(run: Run) -> pd.DataFrame:
    """Return our metrics for each model, seed and rule, with the paper's as `paper_...`.

    As in its Table 4, the `position` rows take direction and IC from the position.
    """
    keys = ["strategy", "seed", "rule"]
    metrics = run.metrics[run.metrics["rule"].isin(RULES)]
    table = metrics.set_index(keys)[[*paper.ETF.columns, "up_days"]]
    for name, seed in run.strategy_seeds:
        days = run.get_table(name, seed)
        position, realized = (days[key].to_numpy().ravel() for key in ("position", "realized"))
        position, realized = position[known := ~np.isnan(position + realized)], realized[known]
        hit_rate = np.mean(np.sign(position) == np.sign(realized))
        ic = compute_pearson(position[None], realized[None])[0]
        table.loc[(name, seed, "position"), ["directional_accuracy", "ic"]] = hit_rate, ic
    table = table.reset_index().rename(columns={"strategy": "model"})
    return table.join(paper.ETF.add_prefix("paper_"), on=["rule", "model"])
