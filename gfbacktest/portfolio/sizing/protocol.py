"""The sizing step protocol, and what a step is told and declares."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pandas as pd

from gfbacktest.config import Schedule
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError
from gfbacktest.portfolio.execution import ExecutionTerms
from gfbacktest.portfolio.policies import PolicyFactory

MIN_RETURN_COUNT = 20  # for a volatility estimate


@dataclass(frozen=True)
class Terms(ExecutionTerms):
    """How a strategy will be traded, for a sizing step that takes `terms`.

    Attributes:
        costs: `trading_rates(tickers)`, `impact`, `capital`, `borrow_bps` and `financing_bps`.
        lag: Closes between a decision and its trade.
        fill: "close" or "open".
        horizon: The rows that a forecast spans.
        first_test: The first day that is traded.
        rebalance: The strategy's schedule.
        smooth: The run's rows of smoothing.
        vol_target: The run's annual volatility, or 0 for none.
        cap: The run's limit on the sum of absolute weights.
        long_only: Whether the run forbids shorts.
        market_neutral: Whether the run requires longs and shorts of equal value.

    Example:
        >>> def smooth_by_cost(weights, market, terms: gf.Terms):
        ...     is_expensive = terms.costs.trading_rates(market.targets).mean() > 5e-4
        ...     return weights.rolling(20 if is_expensive else 5, min_periods=1).mean()
    """

    horizon: int
    first_test: pd.Timestamp
    rebalance: Schedule
    smooth: int
    vol_target: float
    cap: float
    long_only: bool
    market_neutral: bool


class SizingResult(NamedTuple):
    """A built-in step's weights, with any date x name `decisions` for the report, and any policy
    that turns the final weights into orders.
    """

    weights: pd.DataFrame
    decisions: pd.DataFrame | None = None
    make_policy: PolicyFactory | None = None


class SizingStep[Output = pd.DataFrame | SizingResult](Protocol):
    """Maps date x target weights to weights. Any function with this signature is a step.

    A target without a forecast is NaN, not zero, so it takes no part in a rank or a mean. A step
    with a parameter named `terms` is also given the run's `Terms`.
    """

    def __call__(
        self, weights: pd.DataFrame, market: Market, /, *args: Any, **kwargs: Any
    ) -> Output: ...


@dataclass(frozen=True)
class StepTraits:
    """What a step declares about itself, in its `traits` attribute.

    Attributes:
        description: Its text in the report.
        warm_up: The number of rows that it needs before it holds anything.
        takes_forecasts: Whether, as the first step, it takes the forecasts unscaled.
        takes_terms: Whether it has a `terms` parameter.
        gross_limit: Its limit on the sum of absolute weights, or 0 for none.
        is_market_neutral: Whether it makes longs and shorts equal in value.
        is_long_only: Whether it removes all shorts.
        uses_holdings: Whether it returns a policy. Only steps that rescale may follow it.
        only_rescales: Whether it multiplies all of a row's weights by one number.
    """

    description: str = ""
    warm_up: int = 0
    takes_forecasts: bool = False
    takes_terms: bool = False
    gross_limit: float = 0
    is_market_neutral: bool = False
    is_long_only: bool = False
    uses_holdings: bool = False
    only_rescales: bool = False


def declare_step[Step: SizingStep](description: str, **traits: Any) -> Callable[[Step], Step]:
    """Return a decorator that gives a function its `StepTraits`."""

    def attach_traits(step: Step) -> Step:
        vars(step)["traits"] = StepTraits(description, **traits)
        return step

    return attach_traits


def get_traits(*steps: SizingStep) -> StepTraits:
    """Return the traits of one step, or the combined traits of a sequence of steps."""
    for step in steps:
        if isinstance(step, type):
            raise UserError(f"The sizing step is a class. Call it, as in {step.__name__}().")
    traits = [getattr(step, "traits", None) or _infer_traits(step) for step in steps]
    if len(traits) == 1:
        return traits[0]
    return StepTraits(
        description=", ".join(step.description for step in traits if step.description),
        warm_up=max((step.warm_up for step in traits), default=0),
        takes_forecasts=any(step.takes_forecasts for step in traits[:1]),
        takes_terms=any(step.takes_terms for step in traits),
        gross_limit=min((step.gross_limit for step in traits if step.gross_limit), default=0),
        is_market_neutral=any(step.is_market_neutral for step in traits),
        is_long_only=any(step.is_long_only for step in traits),
        uses_holdings=any(step.uses_holdings for step in traits),
    )


def describe_steps(steps: Sequence[SizingStep]) -> list[str]:
    """Return each step's description; a user's step is described by its name."""
    return [description for step in steps if (description := get_traits(step).description)]


def bind_steps(steps: Sequence[SizingStep], options: Any) -> tuple[SizingStep, ...]:
    """Fill in the parameters that steps leave to the run, from the attributes of `options`."""
    for index, traits in enumerate(map(get_traits, steps)):
        for later in map(get_traits, steps[index + 1 :] if traits.uses_holdings else ()):
            if not (later.only_rescales or later.is_long_only):
                raise UserError(
                    f"The step {later.description!r} cannot follow {traits.description!r}, which "
                    "decides from the holdings. Put it first, or use gf.Constraints."
                )
    return tuple(
        step.bind_options(options) if hasattr(step, "bind_options") else step for step in steps
    )


def _infer_traits(step: SizingStep) -> StepTraits:
    """A user's step declares nothing, and gets the warm-up of a volatility estimate."""
    function = getattr(step, "func", step)  # of a partial
    name = getattr(function, "__name__", type(function).__name__)
    takes_terms = "terms" in inspect.signature(step).parameters
    return StepTraits(name, MIN_RETURN_COUNT, takes_terms=takes_terms)
