"""A backtest's results, as plain tables."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from gfbacktest.errors import UserError, format_option, make_unknown_name_error
from gfbacktest.portfolio.costs import Costs, StoredCost
from gfbacktest.portfolio.execution import Execution
from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.portfolio.trades import compute_trades
from gfbacktest.results.long_form import stack_frames
from gfbacktest.results.manifest import ENSEMBLE, Manifest, StrategyRecord

Rule = Literal["scaled", "position"]
RULES: tuple[Rule, ...] = ("scaled", "position")
NO_GROUP = "(none)"


@dataclass(repr=False, eq=False)
class Run:
    """`orders`, `execution` and `factors` span the first warm-up date to the last date of data."""

    manifest: Manifest
    metrics: pd.DataFrame  # a row for each strategy, seed and rule
    fits: pd.DataFrame  # a row for each learned strategy, target, seed and fold
    details: list[dict[str, Any]]  # each fold's model internals, for the first seed and target
    read_table: Callable[[str, str], Mapping[str, pd.DataFrame]]
    orders: Mapping[tuple[str, str], pd.DataFrame]  # each ensemble's, by strategy and rule
    execution: Execution
    factors: pd.DataFrame  # date x factor returns, where the data has any
    extras: Mapping[tuple[str, str], pd.DataFrame] = field(default_factory=dict)  # strategy, kind
    instruments: pd.DataFrame = field(default_factory=pd.DataFrame)  # target x attribute
    pickled_models: Mapping[str, bytes] = field(default_factory=dict)  # never stored with a run
    directory: Path | None = None

    @property
    def strategies(self) -> dict[str, StrategyRecord]:
        """The records by name, baselines last."""
        return {record.name: record for record in self.manifest.strategies}

    @property
    def strategy_seeds(self) -> list[tuple[str, str]]:
        """The distinct (strategy, seed) pairs."""
        return list(dict.fromkeys(zip(self.metrics["strategy"], self.metrics["seed"], strict=True)))

    @property
    def close(self) -> pd.DataFrame:
        return self.execution.close

    @property
    def returns(self) -> pd.DataFrame:
        """Date x target; row t ends at close t."""
        return self.execution.returns

    @property
    def rate(self) -> pd.Series:
        """The risk-free return from close t to the next."""
        return self.execution.rate

    @property
    def groups(self) -> pd.DataFrame:
        """Target x each text column of `instruments`, with `NO_GROUP` where a value is missing."""
        groups = self.instruments.select_dtypes(exclude=["number", "bool"])
        return groups.reindex(self.close.columns).dropna(axis=1, how="all").fillna(NO_GROUP)

    @property
    def costs(self) -> Costs:
        return Costs.from_options(vars(self.manifest.settings))

    @property
    def periods_per_year(self) -> int:
        return self.manifest.data.periods_a_year

    def get_table(self, strategy: str, seed: str = ENSEMBLE) -> Mapping[str, pd.DataFrame]:
        """Return the columns of daily.parquet as test date x target frames, computed lazily."""
        return self.read_table(self.get_record(strategy).name, seed)

    @cached_property
    def daily(self) -> pd.DataFrame:
        """A row for each test day, strategy, seed and target."""
        rows = pa.concat_tables(starmap(self.stack_daily_rows, self.strategy_seeds))
        schema = [
            column.with_type(pa.large_string()) if pa.types.is_dictionary(column.type) else column
            for column in rows.schema
        ]
        return rows.cast(pa.schema(schema)).to_pandas()

    def stack_daily_rows(self, strategy: str, seed: str) -> pa.Table:
        return stack_frames({"strategy": strategy, "seed": seed}, self.get_table(strategy, seed))

    def compute_ledger(
        self,
        strategy: str,
        rule: Rule = "position",
        costs: Costs | None = None,
        lag: int | None = None,
    ) -> Ledger:
        """Simulate a strategy's ensemble on the test dates; `costs` and `lag` override its own."""
        cap = self.get_record(strategy).cap
        if rule not in RULES:
            raise make_unknown_name_error("rule", rule, RULES)
        execution = self.execution if lag is None else self.execution.with_lag(lag)
        costs = costs or self.costs
        if not self.manifest.settings.cost_models:  # a loaded run has only their charges
            costs = costs.with_models(
                StoredCost(name, self.extras[strategy, f"cost:{rule}:{name}"])
                for name in self.manifest.cost_models
            )
        stop_fills = self.extras.get((strategy, "stop_fills"))
        return execution.simulate(self.orders[strategy, rule], costs, cap, stop_fills)

    def compute_trades(self, strategy: str, capital: float = 1e6) -> pd.DataFrame:
        """Return a row for each position, from entry to exit."""
        if not 0 < capital < math.inf:
            raise UserError(f"{format_option('capital')} is {capital}; it must be positive.")
        return compute_trades(self.compute_ledger(strategy), self.execution, capital)

    def compute_exposures(self, strategy: str, group: str) -> pd.DataFrame:
        """Return net weights, date x value of `group`; or a constrained exposure by rebalance."""
        held = self.compute_ledger(strategy).held
        constraints = self.extras.get((strategy, "constraints"), pd.DataFrame())
        if group in (groups := self.groups):
            return held.T.groupby(groups[group]).sum().T
        exposures = constraints.filter(regex="^exposure:")
        exposures.columns = pd.Index([name.removeprefix("exposure:") for name in exposures.columns])
        if group in exposures:
            return exposures[[group]]
        if known := [*groups.columns, *exposures.columns]:
            raise make_unknown_name_error("group", group, known)
        raise UserError(
            f"The run has no group {group!r}. Give a table with that column as `instruments`, or "
            "import one with `gfbacktest data import FILE --kind instruments`, and run again."
        )

    def get_record(self, strategy: str) -> StrategyRecord:
        if strategy not in self.strategies:
            raise make_unknown_name_error("strategy", strategy, self.strategies)
        return self.strategies[strategy]
