"""From forecasts in any unit to a timing portfolio and a selection portfolio."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gfbacktest.portfolio.arrays import compute_ewma, convert_half_life_to_alpha
from gfbacktest.portfolio.risk import MAX_Z_SCORE, RiskModel, convert_to_risk_units
from gfbacktest.portfolio.sizing.calibrated.kernels import track_aim_portfolio


class Speed(NamedTuple):
    """How fast a tilt is traded."""

    half_life: float  # of its smoothing, in rows
    band_width: float  # of the no-trade band, in a unit that grows with the cost


# From daily signals to quarterly ones. Adjacent speeds are similar enough to be mixed.
SPEEDS = (Speed(0, 0.5), Speed(0.5, 1.5), Speed(2, 1.5), Speed(8, 1.5), Speed(32, 1.5))
SCALE_HALF_LIFE = 63  # of the moving average that normalises a forecast's magnitude
MAX_RELATIVE_VOLATILITY = 3.0  # of one row, as a multiple of that average
VOLATILITY_FLOOR = 0.3  # times the targets' mean, so that a cash-like target cannot fill the cap


@dataclass(frozen=True)
class Tilt:
    """One component of the forecast as a portfolio. The arrays are row x target."""

    aim: np.ndarray
    band_scales: np.ndarray
    risk: RiskModel
    is_hedged: bool

    def compute_weights(self, speed: Speed) -> np.ndarray:
        """Return the weights when traded at `speed`, with a variance of about 1 per row."""
        return track_aim_portfolio(
            self.aim,
            convert_half_life_to_alpha(speed.half_life),
            speed.band_width,
            self.band_scales,
            convert_half_life_to_alpha(SCALE_HALF_LIFE),
            MAX_RELATIVE_VOLATILITY,
            self.risk,
        )


def build_tilts(
    forecasts: np.ndarray, risk: RiskModel, trading_rates: np.ndarray
) -> tuple[Tilt, Tilt]:
    """Return the timing tilt (the cross-sectional mean) and the selection tilt (the remainder).

    A model can have skill in only one of them, so each has its own record.
    """
    is_eligible = risk.volatility > 0
    eligible_count = np.maximum(is_eligible.sum(axis=1, keepdims=True), 1)

    def compute_row_mean(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=1, keepdims=True) / eligible_count

    floor = VOLATILITY_FLOOR * compute_row_mean(risk.volatility)
    volatility = np.where(is_eligible, np.sqrt(risk.volatility**2 + floor**2), 1)
    inverse_volatility = is_eligible / volatility
    scores = convert_to_risk_units(np.where(is_eligible, forecasts, 0), volatility)
    # Winsorise, since one outlier would otherwise shrink all later weights.
    rms = np.sqrt(compute_row_mean(scores**2))
    trailing_rms = np.exp(compute_ewma(np.log(np.where(rms > 0, rms, np.nan)), SCALE_HALF_LIFE))
    limit = MAX_Z_SCORE * np.fmin(rms, 2 * trailing_rms)
    np.clip(scores, -limit, limit, out=scores)
    common = compute_row_mean(scores)
    relative = (scores - common) * is_eligible
    relative[np.abs(relative) < 1e-9 * limit] = 0  # rounding error must not be levered up
    # Under proportional costs the optimal no-trade band grows as their cube root.
    band_scales = np.cbrt(trading_rates * inverse_volatility) * inverse_volatility
    return (
        Tilt(common * inverse_volatility, band_scales, risk, is_hedged=False),
        Tilt(risk.decorrelate(relative) * inverse_volatility, band_scales, risk, is_hedged=True),
    )
