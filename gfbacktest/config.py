"""Every option of a run, declared once. Flags, --config keys and Python keywords derive from here.

The command line builds its help from this module, so it imports pydantic only to validate.
"""
# ruff: noqa: RUF009 (`declare_option` returns a `field`)

from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from gfbacktest.errors import UserError, format_option, make_unknown_name_error

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Fill = Literal["close", "open"]
Schedule = Literal[
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "yearly",
    "week-end",
    "month-end",
    "quarter-end",
    "year-end",
    "on-change",
    "never",
]


def declare_option(default: Any, metavar: str, help: str, **metadata: Any) -> Any:
    """Return the dataclass field of an option.

    Args:
        default: Its value when it is not given.
        metavar: The placeholder for its value in --help; "" for a boolean flag.
        help: Its description in --help.
        metadata: `default_text` describes a default that is resolved later, `negation` names the
            flag that means False, and `parse` converts a given value before validation. The rest,
            such as `ge` and `le`, are arguments of `pydantic.Field`.
    """
    return field(default=default, metadata={"metavar": metavar, "help": help, **metadata})


def _parse_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    return tuple(dict.fromkeys(map(str, value if hasattr(value, "__iter__") else [value])))


def _parse_date(value: Any) -> Any:
    """pydantic alone would read 2024 or 20240131 as seconds since 1970."""
    import numpy as np

    if isinstance(value, np.datetime64):
        return value.astype("M8[D]").item()
    try:
        return date.fromisoformat(str(value)) if isinstance(value, str | int) else value
    except ValueError:
        raise ValueError("write a date, as in 2024-01-31") from None


def _parse_by_ticker(value: Any) -> Any:
    """Convert a mapping or a Series to a dict with text keys."""
    return {str(key): item for key, item in value.items()} if hasattr(value, "items") else value


def _parse_currency(value: Any) -> str:
    if not (isinstance(value, str) and len(value) == 3 and value.isalpha()):
        raise ValueError("write a three-letter code, as in USD")
    return value.upper()


def _make_bounds(**bounds: float) -> Any:
    from pydantic import Field

    return Field(**bounds)  # type: ignore[call-overload]


type BasisPoints = Annotated[float, _make_bounds(ge=0, le=1_000)]  # evaluated on first use
type BorrowBasisPoints = Annotated[float, _make_bounds(ge=0, le=100_000)]
type Percent = Annotated[float, _make_bounds(gt=-100)]


@dataclass(frozen=True, kw_only=True)
class ScopeSettings:
    """What is tested, on which data, and against what."""

    strategies: tuple[str, ...] = declare_option(
        (), "[STRATEGY]...", "Names or plugin paths.", parse=_parse_names
    )
    target: tuple[str, ...] = declare_option(
        (),
        "A,B,...",
        "What to trade: one ticker, several, `sectors` or `all`.",
        default_text="SPY",
        parse=_parse_names,
    )
    universe: tuple[str, ...] = declare_option(
        (),
        "A,B,...",
        "The tickers whose moving averages are the features.",
        default_text="sector ETFs, or the rest",
        parse=_parse_names,
    )
    members: str | None = declare_option(
        None, "NAME", "Hold and learn from a ticker only while it is in this index."
    )
    benchmark: str | None = declare_option(
        None, "NAME", "A strategy, a ticker or cash, to compare with.", default_text="being long"
    )
    start: date | None = declare_option(None, "DATE", "Ignore earlier prices.", parse=_parse_date)
    end: date | None = declare_option(None, "DATE", "Ignore later prices.", parse=_parse_date)
    first_test: date | None = declare_option(
        None, "DATE", "The first test day.", default_text="the earliest possible", parse=_parse_date
    )
    base_currency: str | None = declare_option(
        None,
        "CODE",
        "The currency of returns, costs and orders.",
        default_text="the targets' common currency",
        parse=_parse_currency,
    )
    audit: Literal["quick", "full"] = declare_option(
        "quick", "quick|full", "Audit plugins at a sample of cutoff dates, or at every date."
    )


@dataclass(frozen=True, kw_only=True)
class FoldSettings:
    """The walk-forward windows."""

    train: int = declare_option(504, "ROWS", "Training rows in a fold.", ge=10)
    valid: int = declare_option(60, "ROWS", "Validation rows in a fold.", ge=2)
    test: int = declare_option(
        252, "ROWS", "Test rows in a fold, and the step between folds.", ge=1
    )
    expanding: bool | None = declare_option(  # None: only a pooled model's window expands
        None, "", "Keep the first training row fixed, or move it each fold.", negation="rolling"
    )


@dataclass(frozen=True, kw_only=True)
class FittingSettings:
    """How learned strategies are fitted. Rules ignore these."""

    pooled: bool = declare_option(
        False, "", "Fit one model for all assets, for every learned strategy."
    )
    trials: int | None = declare_option(
        None, "N", "Trials in each search.", default_text="the model's own", ge=1, le=10_000
    )
    seeds: int = declare_option(3, "N", "Seeds in each ensemble.", ge=1, le=1_000)
    seed: int = declare_option(0, "N", "The base random seed.")
    space: Literal["default", "paper"] = declare_option(
        "default", "default|paper", "The built-in models' search spaces."
    )


@dataclass(frozen=True, kw_only=True)
class CostSettings:
    """The prices of trading, of holding and of cash."""

    cost_bps: BasisPoints | dict[str, BasisPoints] = declare_option(
        2.0, "BP", "Cost per side, in basis points of the value traded.", parse=_parse_by_ticker
    )
    sell_cost_bps: BasisPoints | dict[str, BasisPoints] | None = declare_option(
        None, "BP", "Cost of selling.", default_text="--cost-bps", parse=_parse_by_ticker
    )
    borrow_bps: BorrowBasisPoints | dict[str, BorrowBasisPoints] = declare_option(
        0.0, "BP", "Annual fee on shorts.", parse=_parse_by_ticker
    )
    financing_bps: float = declare_option(
        0.0, "BP", "Annual spread over the risk-free rate on borrowed cash.", ge=0, le=10_000
    )
    impact: float = declare_option(
        0.0, "N", "Market impact: N x volatility x sqrt(share of a day's volume).", ge=0, le=100
    )
    capital: float = declare_option(1e6, "VALUE", "The account's total value.", ge=1, le=1e15)
    risk_free: Percent | str | None = declare_option(
        None,
        "SERIES|PERCENT",
        "What cash earns.",
        default_text="a stored cash rate, or 0",
        union_mode="left_to_right",
    )


@dataclass(frozen=True, kw_only=True)
class SizingSettings:
    """How forecasts become weights. Strategies that state their weights ignore these."""

    sizing: Literal["paper", "calibrated", "optimal"] | None = declare_option(
        None,
        "paper|calibrated|optimal",
        "How forecasts become weights.",
        default_text="the strategy's own, or paper",
    )
    smooth: int = declare_option(
        20,
        "ROWS",
        "Average scaled forecasts over this window. With --top or --bottom, only if given.",
        ge=1,
        le=100_000,
    )
    vol_target: float = declare_option(
        0.2, "FRACTION", "The portfolio's annual volatility; 0 for no target.", ge=0, le=2
    )
    cap: float = declare_option(2.0, "GROSS", "The limit on the sum of absolute weights.", gt=0)
    top: int | None = declare_option(
        None, "N", "Hold the N targets with the highest forecasts.", ge=1
    )
    bottom: int | None = declare_option(
        None, "N", "Short the N targets with the lowest forecasts.", ge=1
    )
    buffer: int = declare_option(
        0, "N", "With --top or --bottom, keep a holding until it ranks N further out.", ge=0
    )
    max_swaps: int | None = declare_option(
        None, "N", "With --top or --bottom, replace at most N holdings at a rebalance.", ge=1
    )
    long_only: bool = declare_option(
        False, "", "Hold cash instead of shorts.", negation="long-short"
    )
    market_neutral: bool = declare_option(
        False, "", "Keep longs and shorts equal in value.", negation="directional"
    )


@dataclass(frozen=True, kw_only=True)
class ConstraintSettings:
    """Limits that hold jointly on the orders, after any sizing."""

    max_weight: float | None = declare_option(
        None, "W", "The limit on each target's absolute weight, as a fraction of equity.", gt=0
    )
    neutral: tuple[str, ...] = declare_option(
        (),
        "A,B,...",
        "Zero net exposure to each value of a group such as sector, to beta, or to a field.",
        parse=_parse_names,
    )
    max_turnover: float | None = declare_option(
        None, "T", "The limit on the sum of absolute trades at a rebalance, after the first.", gt=0
    )


@dataclass(frozen=True, kw_only=True)
class TradingSettings:
    """When weights become trades."""

    fill: Fill = declare_option(
        "close", "close|open", "Trade at the signal's close, or at the next open."
    )
    lag: int = declare_option(0, "ROWS", "Closes between a decision and its trade.", ge=0, le=250)
    rebalance: Schedule = declare_option(
        "daily",
        "WHEN",
        "When to trade: daily, weekly, monthly, quarterly or yearly on a period's first day; "
        "week-end, month-end, quarter-end or year-end on its last; on-change, when the "
        "strategy's own weights change; or never.",
    )
    band: float | None = declare_option(
        None, "B", "Rebalance only once a weight is more than B from its target.", gt=0
    )
    price_limit: float | None = declare_option(
        None,
        "L",
        "No purchase at a close up by the fraction L or more, and no sale at one down as much.",
        gt=0,
        lt=1,
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    """Where and how fast a run executes. These never change its result."""

    jobs: int | None = declare_option(
        None, "N", "Worker processes.", default_text="one for each core", ge=1, le=1_024
    )
    device: Literal["auto", "cpu", "cuda"] = declare_option(
        "auto", "auto|cpu|cuda", "Where networks train."
    )
    cluster: str | None = declare_option(None, "ADDRESS", "A Dask scheduler to send the fits to.")
    no_cache: bool = declare_option(False, "", "Neither read nor write the cache.")
    out: Path | None = declare_option(
        None, "DIR", "The output directory.", default_text="a new one in reports/"
    )


@dataclass(frozen=True, kw_only=True)
class Settings(  # a dataclass lists the fields of its last base first
    RuntimeSettings,
    TradingSettings,
    ConstraintSettings,
    SizingSettings,
    CostSettings,
    FittingSettings,
    FoldSettings,
    ScopeSettings,
):
    """All options. `parse_settings` converts and validates them; the constructor does neither.

    Attributes:
        explicit: The sorted names of the options that the user gave. Some defaults yield to other
            options or to a strategy's own sizing, where a given value holds.
        cost_models: The user's `CostModel`s, from Python. Being code, they are not stored.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    explicit: tuple[str, ...] = field(default=(), compare=False, repr=False)
    cost_models: tuple[Any, ...] = field(default=(), repr=False, metadata={"exclude": True})

    def to_dict(
        self, exclude: Collection[str] = (), exclude_defaults: bool = False
    ) -> dict[str, Any]:
        """Return the options as JSON values, which `parse_settings` accepts."""
        return _get_adapter().dump_python(
            self, mode="json", exclude={*exclude, "explicit"}, exclude_defaults=exclude_defaults
        )


def list_options(group: type) -> frozenset[str]:
    """Return the names of the options in one of the bases of `Settings`."""
    return frozenset(option.name for option in fields(group))


OPTIONS: dict[str, Field] = {
    option.name: option for option in fields(Settings) if "help" in option.metadata
}
FITTING_OPTIONS = list_options(FittingSettings)
COST_OPTIONS = list_options(CostSettings)
SIZING_OPTIONS = list_options(SizingSettings)
RUNTIME_OPTIONS = list_options(RuntimeSettings)
EXCLUSIVE_OPTIONS = (("long_only", "market_neutral"), ("long_only", "bottom"))


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """Convert and validate options. Those that are None keep their defaults."""
    from pydantic import ValidationError

    values = {
        name: _parse_value(name, value) for name, value in options.items() if value is not None
    }
    try:
        settings = _get_adapter().validate_python(values | {"explicit": sorted(values)})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        details = [detail for detail in error.errors() if detail["loc"][0] == name]
        detail = max(details, key=lambda detail: len(detail["loc"]))  # a table's invalid entry
        reason = detail["msg"].replace("Input", "it")
        raise UserError(f"{format_option(name)} cannot be {detail['input']!r}: {reason}.") from None
    _validate_combination(settings)
    return settings


def read_config(path: Path) -> dict[str, Any]:
    """Read the options in a TOML file, whose keys may have hyphens or underscores."""
    import tomllib

    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    return {key.replace("-", "_"): value for key, value in options.items()}


@cache
def _get_adapter() -> TypeAdapter[Settings]:
    from pydantic import TypeAdapter

    return TypeAdapter(Settings)


def _parse_value(name: str, value: Any) -> Any:
    if name not in OPTIONS:
        raise make_unknown_name_error("setting", name, OPTIONS, max_listed_count=0)
    parse = OPTIONS[name].metadata.get("parse")
    try:
        return parse(value) if parse else value
    except ValueError as error:
        raise UserError(f"{format_option(name)} cannot be {value!r}: {error}.") from None


def _validate_combination(settings: Settings) -> None:
    if settings.start and settings.end and settings.start >= settings.end:
        raise UserError(f"{format_option('start')} must come before {format_option('end')}.")
    for first, second in EXCLUSIVE_OPTIONS:
        if getattr(settings, first) and getattr(settings, second):
            raise UserError(f"Choose one of {format_option(first)} and {format_option(second)}.")
    selects = settings.top or settings.bottom
    selection = f"{format_option('top')} or {format_option('bottom')}"
    if selects and settings.sizing not in (None, "paper"):
        raise UserError(f"{selection} requires {format_option('sizing', 'paper')}.")
    for name in ("buffer", "max_swaps"):
        if getattr(settings, name) and not selects:
            raise UserError(f"{format_option(name)} requires {selection}.")
