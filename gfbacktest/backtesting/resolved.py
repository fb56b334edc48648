"""A strategy with the run's options applied to whatever it leaves unspecified."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gfbacktest.audit.calls import Role
from gfbacktest.config import Schedule, Settings
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, format_option
from gfbacktest.models import catalog
from gfbacktest.portfolio.constraints import Constraints
from gfbacktest.portfolio.sizing import (
    SizingStep,
    StepTraits,
    bind_steps,
    cap,
    get_traits,
    long_only,
    market_neutral,
)
from gfbacktest.portfolio.sizing.defaults import make_sizing
from gfbacktest.strategy import Composite, EntryExit, Forecasts, Learned, Strategy, Weights
from gfbacktest.strategy.definition import Forecast, MarketFunction
from gfbacktest.strategy.discovery import NamedStrategy
from gfbacktest.strategy.sources import SignalEncoder

STEP_OPTIONS = ("top", "bottom", "smooth", "vol_target")


@dataclass(frozen=True, kw_only=True)
class CatalogStrategy(NamedStrategy):
    """A built-in model, whose search space follows the run's options. Its `name` may differ."""

    model_name: str


@dataclass(frozen=True, eq=False)
class ResolvedStrategy:
    named: NamedStrategy
    forecast: Forecast
    targets: list[str]
    sizing: tuple[SizingStep, ...]
    rebalance: Schedule
    is_baseline: bool = False  # it is in the run only as a benchmark
    parts: tuple[tuple[ResolvedStrategy, float], ...] = ()  # with their weights
    constraints: Constraints | None = None
    band: float | None = None

    @property
    def name(self) -> str:
        return self.named.name

    @property
    def model(self) -> Learned | None:
        return self.forecast if isinstance(self.forecast, Learned) else None

    @property
    def has_model(self) -> bool:
        """Whether it, or one of its parts, is a model."""
        return any(leaf.model for leaf in self.leaves)

    @property
    def is_pooled(self) -> bool:
        return bool(self.model and self.model.pooled)

    @property
    def is_weights(self) -> bool:
        """Whether it states weights, which need no scaling."""
        return isinstance(self.forecast, Weights | Composite | EntryExit)

    @property
    def leaves(self) -> list[ResolvedStrategy]:
        return [node for node in self.list_nodes() if not node.parts]

    def list_nodes(self) -> list[ResolvedStrategy]:
        """Return itself and, recursively, its parts."""
        return [self, *(node for part, _ in self.parts for node in part.list_nodes())]

    @property
    def has_built_in_features(self) -> bool:
        """Whether it is a model whose features need no audit, and read the whole universe."""
        return bool(self.model and (self.model.features is None or self.model.table_function))

    @property
    def is_traded_as_stated(self) -> bool:
        """Whether its orders are its function's weights, on its schedule."""
        is_adjusted = self.sizing or self.constraints or self.band
        return isinstance(self.forecast, Weights) and not is_adjusted

    @property
    def is_external(self) -> bool:
        """Whether it trades forecasts that were made elsewhere."""
        return any(isinstance(leaf.forecast, Forecasts) for leaf in self.leaves)

    @property
    def is_fixed(self) -> bool:
        """Whether it is a constant weight for each ticker."""
        return isinstance(self.forecast, Weights) and not callable(self.forecast.weights)

    @cached_property
    def function(self) -> MarketFunction:
        """The rule, the weights function or the function of entries and exits."""
        if isinstance(self.forecast, EntryExit):
            return SignalEncoder(self.forecast.signals)
        function = self.forecast.function if isinstance(self.forecast, Weights) else self.forecast
        assert callable(function)
        return function

    @property
    def role(self) -> Role:
        if self.model:
            return "features function"
        return "weights function" if isinstance(self.forecast, Weights) else "rule"

    @property
    def grid(self) -> dict[str, Any]:
        return dict(self.named.strategy.grid or {})

    @property
    def variant_count(self) -> int:
        return math.prod(map(len, self.grid.values()))

    @property
    def horizon(self) -> int:
        if self.parts and not self.is_weights:
            return max(part.horizon for part, _ in self.parts)
        return self.model.horizon if self.model else 1

    @cached_property
    def eligibility(self) -> ResolvedStrategy | None:
        """Its `eligible` function as weights, so that an omitted date keeps the previous row."""
        if (function := self.named.strategy.eligible) is None:
            return None
        named = NamedStrategy(self.name, Strategy(Weights(function)))
        return ResolvedStrategy(named, named.strategy.forecast, self.targets, (), self.rebalance)

    @cached_property
    def traits(self) -> StepTraits:
        """The combined traits of its sizing steps."""
        return get_traits(*self.sizing)

    @cached_property
    def gross_limit(self) -> float:
        """The limit on the sum of absolute weights, or 0 for none."""
        limits = self.traits.gross_limit, self.constraints.gross_limit if self.constraints else 0
        return min(filter(None, limits), default=0)


def resolve_strategy(
    named: NamedStrategy, settings: Settings, is_baseline: bool = False, is_part: bool = False
) -> ResolvedStrategy:
    """The run's limits do not apply to a benchmark; in a composite, they apply to the sum."""
    strategy, forecast = named.strategy, named.strategy.forecast
    rebalance = strategy.rebalance or settings.rebalance
    options = replace(settings, rebalance=rebalance)
    if isinstance(named, CatalogStrategy):
        forecast = catalog.build_model(named.model_name, settings.space, settings.pooled)
    if isinstance(forecast, Learned) and settings.pooled:
        forecast = replace(forecast, pooled=True)
    if isinstance(forecast, Weights) and hasattr(forecast.weights, "bind_options"):
        forecast = Weights(forecast.weights.bind_options(options))
    parts = [(resolve_strategy(p, settings, is_baseline, True), w) for p, w in named.parts]
    targets = list(dict.fromkeys(ticker for part, _ in parts for ticker in part.targets))
    targets = targets or list(strategy.declared_targets or settings.target)
    resolved = ResolvedStrategy(
        named, forecast, targets, (), rebalance, is_baseline, tuple(parts), strategy.constraints
    )
    is_ranked = settings.top or settings.bottom
    is_overridden = not is_baseline and (settings.sizing or (is_ranked and named.is_built_in))
    has_own_sizing = resolved.is_weights or not (strategy.sizing is None or is_overridden)
    steps = strategy.steps if has_own_sizing else _make_run_sizing(settings, len(targets))
    resolved = replace(resolved, sizing=bind_steps(steps, options))
    if is_baseline or is_part:
        return resolved
    limits = _list_limit_steps(resolved, settings) if has_own_sizing else []
    constraints = Constraints.from_settings(settings, strategy.constraints)
    if isinstance(forecast, EntryExit):
        for name in ("neutral", "max_turnover", "market_neutral"):
            if getattr(settings, name):
                raise UserError(
                    f"{format_option(name)} cannot apply to the entries and exits of "
                    f"{named.name!r}. Make it a part of a gf.Composite."
                )
    steps = (*resolved.sizing, *limits)
    return replace(resolved, sizing=steps, constraints=constraints, band=settings.band)


def check_ignored_options(strategy: ResolvedStrategy, settings: Settings) -> list[Diagnostic]:
    """Report the sizing options that the user gave and that `strategy` does not follow."""
    has_own_sizing = strategy.named.strategy.sizing is not None and not settings.sizing
    is_composite = isinstance(strategy.forecast, Composite)
    if strategy.is_baseline or strategy.named.is_built_in or is_composite:
        return []
    if strategy.is_weights:
        names = ["sizing"] if settings.sizing else []
    elif has_own_sizing and not strategy.traits.takes_terms:
        names = [name for name in STEP_OPTIONS if name in settings.explicit]
    else:
        names = []
    template = "{options} does not apply, because the strategy has its own sizing or weights"
    values = {"options": ", ".join(map(format_option, names))}
    code, severity = "forecast.sizing_ignored", Severity.WARNING
    return [Diagnostic(code, severity, strategy.name, template, values)] if names else []


def _make_run_sizing(settings: Settings, target_count: int) -> tuple[SizingStep, ...]:
    top, bottom, neutral = map(format_option, ("top", "bottom", "market_neutral"))
    if target_count == 1 and (settings.top or settings.bottom or settings.market_neutral):
        example = format_option("target", "A,B,C")
        raise UserError(f"{top}, {bottom} and {neutral} need several targets, as in {example}.")
    if settings.top and settings.bottom and settings.top + settings.bottom > target_count:
        raise UserError(f"{top} and {bottom} together exceed the {target_count} targets.")
    return make_sizing(settings)


def _list_limit_steps(strategy: ResolvedStrategy, settings: Settings) -> list[SizingStep]:
    """Return the steps that impose the user's explicit limits after a strategy's own sizing."""
    traits, steps = strategy.traits, list[SizingStep]()
    if not strategy.named.is_built_in:  # whose sizing follows the options
        steps += [long_only()] if settings.long_only and not traits.is_long_only else []
        needs_neutral = settings.market_neutral and not traits.is_market_neutral
        steps += [market_neutral()] if needs_neutral and len(strategy.targets) > 1 else []
    if "cap" in settings.explicit and not 0 < traits.gross_limit <= settings.cap:
        steps.append(cap(settings.cap))
    return steps
