"""From forecasts to target weights."""

# ruff: noqa: F401
from gfbacktest.portfolio.sizing.allocation import allocate
from gfbacktest.portfolio.sizing.protocol import (
    SizingResult,
    SizingStep,
    StepTraits,
    Terms,
    bind_steps,
    declare_step,
    describe_steps,
    get_traits,
)
from gfbacktest.portfolio.sizing.steps import (
    cap,
    long_only,
    market_neutral,
    scale_by_peak,
    smooth,
    top,
    unscaled,
    vol_target,
)
