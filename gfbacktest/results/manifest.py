"""The schema of run.json: a run's settings, provenance and diagnostics."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, PlainValidator

from gfbacktest.audit.auditor import AuditRecord
from gfbacktest.config import Schedule, Settings
from gfbacktest.diagnostics import Diagnostic

FORMAT_VERSION = 3
BUY_AND_HOLD = "buy-and-hold"
ALWAYS_LONG = "always-long"
BASELINES = (BUY_AND_HOLD, ALWAYS_LONG)
CASH = "cash"
ENSEMBLE = "ensemble"

StrategyKind = Literal["learned", "rule", "weights", "baseline"]


def _parse_diagnostic(value: Any) -> Diagnostic:
    return value if isinstance(value, Diagnostic) else Diagnostic.from_dict(value)


StoredDiagnostic = Annotated[
    Diagnostic, PlainValidator(_parse_diagnostic), PlainSerializer(Diagnostic.to_dict)
]


class FoldRecord(BaseModel):
    """The first and last date of each window; None if it is empty, as when no model is fitted."""

    number: int
    train: tuple[date, date] | None
    valid: tuple[date, date] | None
    test: tuple[date, date]
    features: int | None  # the maximum over learned strategies


class StrategyRecord(BaseModel):
    name: str
    kind: StrategyKind
    description: str
    source: str
    hash: str
    targets: list[str]
    horizon: int
    pooled: bool = False
    sizing: list[str]  # the description of each step
    knows_costs: bool = False  # its sizing reads the costs, so they affect its positions
    cap: float = 0  # the gross limit, frozen holdings included; 0: the gross of the orders
    rebalance: Schedule
    constraints: list[str] = []  # the description of each limit
    is_market_neutral: bool = False
    is_external: bool = False  # its forecasts are a stored field, whose origin cannot be audited
    enters_and_exits: bool = False
    benchmarks: list[str] = [ALWAYS_LONG, BUY_AND_HOLD]  # tracking error is against the last
    # The Sharpe ratio of each distinct configuration tried on these targets, this one included.
    tried: list[float | None] = []


class DataRecord(BaseModel):
    first: date
    last: date
    rows: int
    periods_a_year: int
    closing_times: int = 1  # the number of distinct closing times among the targets
    hashes: dict[str, str]  # of each series, over those dates


class Manifest(BaseModel):
    product: Literal["gfbacktest"] = "gfbacktest"
    format_version: int = FORMAT_VERSION
    created: datetime
    command: str
    settings: Settings  # with target, universe and risk_free as they were resolved
    data: DataRecord
    strategies: list[StrategyRecord]
    folds: list[FoldRecord]
    audit: list[AuditRecord]
    notes: list[StoredDiagnostic]
    versions: dict[str, str]
    extras: list[tuple[str, str]] = []  # the strategy and kind of extra-0.parquet, and so on
    cost_models: list[str] = []  # the names of the user's own, whose charges are among `extras`
    files: dict[str, str] = {}  # the SHA-256 of each table, once saved

    @property
    def release(self) -> str | None:
        return self.versions.get("gfbacktest")
