"""The definitions of the OHLCV features, by family. `ohlcv.DESCRIPTIONS` documents each name."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gfbacktest.data.market import Market
from gfbacktest.learning.features.kernels import (
    CrossSection,
    compute_moving_correlation,
    compute_moving_max,
    compute_moving_mean,
    compute_moving_std,
    lag_rows,
)

MAX_LOG_RETURN = 0.25  # unranked returns are clipped here, so that no bad tick sets their scale
MAX_Z_SCORE = 5
ROUNDING_ERROR = 1e-6  # prices whose log ratio is smaller are equal
BAR_LAGS, RELATIVE_BAR_LAGS = range(5), range(3)
WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday"

type Features = Iterator[tuple[str, np.ndarray]]

mean, std, maximum = compute_moving_mean, compute_moving_std, compute_moving_max
correlation = compute_moving_correlation


class Bars:
    """Date x asset log ratios of prices and of volumes. No level of either remains in them."""

    def __init__(self, market: Market, assets: list[str]) -> None:
        self._market, self._assets = market, assets
        self.close = self.read_field("close")
        is_member = market.members[assets].to_numpy(bool)
        self.cross_section = CrossSection(is_member & ~np.isnan(self.close))
        self.rank = self.cross_section.compute_ranks
        self.returns = _compute_log_ratio(1 + self.read_field("returns"), 1)
        self.market_return = self.cross_section.compute_mean(self.returns)
        self.relative = self.returns - self.market_return
        # A floor keeps the features of a single asset or a constant price finite.
        self.dispersion = self.cross_section.compute_mean(np.abs(self.relative)) + ROUNDING_ERROR
        self.volatility = std(self.returns, 60) + ROUNDING_ERROR
        self.log_price = np.nancumsum(self.returns, 0, float).astype(np.float32) + 0 * self.returns

    def read_field(self, name: str) -> np.ndarray:
        frame = self._market.fields[name].reindex(columns=self._assets)
        values = np.ascontiguousarray(frame, float)
        return values if name == "returns" else np.where(values > 0, values, np.nan)

    def demean(self, values: np.ndarray) -> np.ndarray:
        return values - self.cross_section.compute_mean(values)

    @cached_property
    def intraday(self) -> np.ndarray:
        return _compute_log_ratio(self.close, self.read_field("open"))

    @cached_property
    def overnight(self) -> np.ndarray:
        return _remove_rounding_error(self.returns - self.intraday)

    @cached_property
    def below_high(self) -> np.ndarray:
        return _compute_log_ratio(self.read_field("high"), self.close)

    @cached_property
    def above_low(self) -> np.ndarray:
        return _compute_log_ratio(self.close, self.read_field("low"))

    @cached_property
    def range(self) -> np.ndarray:
        return self.below_high + self.above_low

    @cached_property
    def log_volume(self) -> np.ndarray:
        """Relative to the asset's first volume."""
        volume = self.read_field("volume")
        first_volume = volume[np.isnan(volume).argmin(0), np.arange(volume.shape[1])]
        return _compute_log_ratio(volume, first_volume)

    @cached_property
    def abnormal_volume(self) -> np.ndarray:
        return self.log_volume - lag_rows(mean(self.log_volume, 60))


def iter_return_features(bars: Bars) -> Features:
    returns, rank = bars.returns, bars.rank
    for window in (1, 2, 3, 5, 10, 20, 60, 120, 250):
        yield f"returns/return_{window}", rank(mean(returns, window))
    yield "returns/momentum", rank(lag_rows(mean(returns, 230), 20))
    for lag in BAR_LAGS[1:]:
        yield f"returns/lagged_return_{lag}", rank(lag_rows(returns, lag))
    for window in (5, 20, 60):
        scaled = mean(bars.relative, window) * window**0.5
        yield f"returns/relative_return_{window}", _clip_return(scaled)
        yield f"returns/scaled_return_{window}", _clip_z_score(scaled / bars.volatility)
    for window in (5, 10, 20, 60):
        yield f"trend/above_average_{window}", rank(bars.log_price - mean(bars.log_price, window))
    for window in (10, 20, 60):
        yield f"trend/up_share_{window}", rank(mean(np.sign(bars.relative), window))
    for window in (20, 120):
        efficiency = mean(returns, window) / mean(np.abs(returns), window)
        yield f"trend/efficiency_{window}", rank(efficiency)
    for window in (60, 250):
        for lag, name in ((1, "autocorrelation"), (2, "second_autocorrelation")):
            lagged = lag_rows(bars.relative, lag)
            yield f"trend/{name}_{window}", rank(correlation(bars.relative, lagged, window))
    for lag in BAR_LAGS:
        yield f"bars/close_{lag}", lag_rows(_clip_return(returns), lag)
    for lag in RELATIVE_BAR_LAGS:
        yield f"bars/relative_{lag}", lag_rows(_clip_z_score(bars.relative / bars.dispersion), lag)
        yield f"bars/scaled_{lag}", lag_rows(_clip_z_score(returns / bars.volatility), lag)


def iter_risk_features(bars: Bars) -> Features:
    returns, rank, market = bars.returns, bars.rank, bars.market_return + 0 * bars.returns
    for window in (5, 20, 60, 250):
        yield f"risk/volatility_{window}", rank(std(returns, window))
    yield "risk/log_volatility", np.log(bars.volatility).clip(-7, -1)
    for short, long in ((5, 60), (20, 250)):
        ratio = std(returns, short) / std(returns, long)
        yield f"risk/volatility_ratio_{short}_{long}", rank(ratio)
    for window in (20, 60):
        yield f"risk/market_correlation_{window}", rank(correlation(returns, market, window))
    yield "risk/market_delay", rank(correlation(returns, lag_rows(market), 120))
    for window in (20, 120):
        beta = correlation(returns, market, window) * std(returns, window) / std(market, window)
        yield f"risk/beta_{window}", rank(beta)
    residual = returns - np.nan_to_num(lag_rows(beta), nan=1) * market
    residual_volatility = std(residual, 60)
    for window in (1, 5, 20, 60):
        yield f"returns/residual_{window}", rank(mean(residual, window) / residual_volatility)
    for window in (5, 20, 60):
        yield f"risk/residual_volatility_{window}", rank(std(residual, window))
        yield f"tails/largest_gain_{window}", rank(maximum(returns, window))
        yield f"tails/largest_loss_{window}", rank(maximum(-returns, window))
    squares = residual * residual
    for window in (20, 120):
        variance = mean(squares, window)
        skewness = mean(squares * residual, window) / (variance * np.sqrt(variance))
        yield f"tails/skewness_{window}", rank(skewness)


def iter_extreme_features(bars: Bars, has_range: bool) -> Features:
    highs = bars.log_price + (np.nan_to_num(bars.below_high) if has_range else 0)
    lows = bars.log_price - (np.nan_to_num(bars.above_low) if has_range else 0)
    for window in (5, 20, 60, 250):
        below_high = maximum(highs, window) - bars.log_price
        above_low = maximum(-lows, window) + bars.log_price
        yield f"extremes/below_high_{window}", bars.rank(below_high)
        yield f"extremes/above_low_{window}", bars.rank(above_low)
        yield f"extremes/position_{window}", bars.rank(above_low / (above_low + below_high))


def iter_market_features(bars: Bars) -> Features:
    """Features of shape date x 1 are common to all assets."""
    for window in (1, 5, 20):
        yield f"market/market_return_{window}", _clip_return(mean(bars.market_return, window))
    yield "market/previous_market_return", lag_rows(_clip_return(bars.market_return))
    yield "market/market_volatility", np.log(std(bars.market_return, 20) + 1e-3)
    yield "market/dispersion", np.log(bars.dispersion / mean(bars.dispersion, 120)).clip(-2, 2)
    # Rows before an asset's first close are not halts.
    is_missing = np.isnan(bars.close)
    is_halted = np.where(np.logical_and.accumulate(is_missing), np.nan, is_missing)
    for window in (2, 5, 20, 120):
        yield f"activity/halted_share_{window}", mean(is_halted, window)


def iter_calendar_features(market: Market) -> Features:
    for index, name in enumerate(WEEKDAYS):
        yield f"calendar/{name}", np.asarray(market.dates.day_of_week == index)[:, None]
    yield "calendar/day_of_month", np.asarray(market.dates.day)[:, None]


def iter_open_features(bars: Bars) -> Features:
    overnight, intraday, rank = bars.overnight, bars.intraday, bars.rank
    for window in (1, 3, 5, 20, 60, 250):
        yield f"overnight/overnight_{window}", rank(mean(overnight, window))
        yield f"overnight/intraday_{window}", rank(mean(intraday, window))
    gap_share = mean(np.abs(overnight), 20) / mean(np.abs(intraday), 20)
    yield "overnight/gap_size", rank(gap_share)
    yield "overnight/gap_continuation", rank(correlation(overnight, intraday, 60))
    yield "market/market_gap", _clip_return(bars.cross_section.compute_mean(overnight))
    for lag in BAR_LAGS:
        yield f"bars/gap_{lag}", lag_rows(_clip_return(overnight), lag)
    for name, values in (("relative_gap", overnight), ("relative_intraday", intraday)):
        relative = _clip_z_score(bars.demean(values) / bars.dispersion)
        for lag in RELATIVE_BAR_LAGS:
            yield f"bars/{name}_{lag}", lag_rows(relative, lag)


def iter_range_features(bars: Bars) -> Features:
    below_high, above_low, span, rank = bars.below_high, bars.above_low, bars.range, bars.rank
    location = np.where(span == 0, np.sign(bars.returns), (above_low - below_high) / span)
    for window in (1, 5, 20, 60):
        yield f"range/range_{window}", rank(mean(span, window))
        yield f"range/close_location_{window}", rank(mean(location, window))
        yield f"range/above_midpoint_{window}", rank(mean(above_low - below_high, window))
    for short, long in ((1, 20), (5, 60)):
        yield f"range/range_ratio_{short}_{long}", rank(mean(span, short) / mean(span, long))
    yield "range/range_to_volatility", rank(mean(span, 20) / std(bars.returns, 20))
    yield "range/range_variation", rank(std(span, 20) / mean(span, 20))
    yield "market/market_location", bars.cross_section.compute_mean(location)
    yield "bars/location", location
    for lag in BAR_LAGS:
        yield f"bars/high_{lag}", lag_rows(_clip_return(below_high), lag)
        yield f"bars/low_{lag}", lag_rows(_clip_return(above_low), lag)
    expansion = np.log(span / mean(span, 60) + 0.05).clip(-3, 3)
    for lag in RELATIVE_BAR_LAGS:
        yield f"bars/expansion_{lag}", lag_rows(expansion, lag)
    returns = _clip_return(bars.returns)
    at_high = (below_high == 0) * returns.clip(min=0)
    at_low = (above_low == 0) * returns.clip(max=0)
    for lag in range(2):
        yield f"bars/closed_at_high_{lag}", lag_rows(at_high, lag)
        yield f"bars/closed_at_low_{lag}", lag_rows(at_low, lag)
        yield f"bars/single_price_{lag}", lag_rows((span == 0) * np.sign(returns), lag)
    yield "tails/gains_at_high", mean(at_high, 20)


def iter_shadow_features(bars: Bars) -> Features:
    upper = _remove_rounding_error(bars.below_high + bars.intraday.clip(max=0))
    lower = _remove_rounding_error(bars.above_low - bars.intraday.clip(min=0))
    for window in (1, 5, 20, 60):
        usual_range = mean(bars.range, max(window, 20))
        yield f"range/upper_shadow_{window}", bars.rank(mean(upper, window) / usual_range)
        yield f"range/lower_shadow_{window}", bars.rank(mean(lower, window) / usual_range)


def iter_volume_features(bars: Bars, has_open: bool, has_range: bool) -> Features:
    log_volume, abnormal, rank = bars.log_volume, bars.abnormal_volume, bars.rank
    for short, long in ((1, 5), (1, 20), (1, 120), (5, 20), (5, 120), (20, 120), (60, 250)):
        ratio = mean(log_volume, short) - mean(log_volume, long)
        yield f"volume/volume_ratio_{short}_{long}", rank(ratio)
    change = log_volume - lag_rows(log_volume)
    yield "volume/volume_change", rank(change)
    yield "volume/volume_change_variation", rank(std(change, 20))
    yield "market/market_volume", bars.cross_section.compute_mean(abnormal).clip(-3, 3)
    for lag in BAR_LAGS:
        yield f"bars/volume_{lag}", lag_rows(abnormal.clip(-3, 3), lag)
    for lag in RELATIVE_BAR_LAGS:
        yield f"bars/relative_volume_{lag}", lag_rows(bars.demean(abnormal).clip(-3, 3), lag)
    volume = np.exp(log_volume)
    impact = np.abs(bars.returns) / volume
    for window in (5, 20):
        yield f"price_volume/illiquidity_{window}", rank(mean(impact, window) / mean(impact, 120))
    typical_price = bars.log_price
    if has_range:
        typical_price = typical_price + np.nan_to_num(bars.below_high - bars.above_low) / 3
    for window in (5, 20, 60):
        yield f"volume/volume_variation_{window}", rank(std(log_volume, window))
        mean_volume = mean(volume + 0 * typical_price, window)
        vwap = mean(typical_price * volume, window) / mean_volume
        yield f"price_volume/above_vwap_{window}", rank(bars.log_price - vwap)
        weighted_return = mean(bars.relative * volume, window) / mean_volume
        yield f"price_volume/weighted_return_{window}", rank(weighted_return)
        for name, values in (("price", bars.log_price), ("return", bars.returns)):
            with_volume = correlation(values, log_volume, window)
            yield f"price_volume/{name}_volume_{window}", rank(with_volume)
    pairs = {"return_after_volume": (bars.relative, lag_rows(abnormal))}
    pairs["return_volume_change"] = bars.returns, change
    if has_open:
        pairs["gap_after_volume"] = bars.overnight, lag_rows(log_volume)
    if has_range:
        pairs["range_volume"] = bars.range, log_volume
    for name, pair in pairs.items():
        for window in (20, 60):
            yield f"price_volume/{name}_{window}", rank(correlation(*pair, window))


def iter_features(market: Market, assets: list[str]) -> Features:
    """Yield each feature that the market's fields allow, as date x asset or date x 1."""
    bars, has_open = Bars(market, assets), "open" in market.fields
    has_range = "high" in market.fields and "low" in market.fields
    yield from iter_return_features(bars)
    yield from iter_risk_features(bars)
    yield from iter_extreme_features(bars, has_range)
    yield from iter_market_features(bars)
    yield from iter_calendar_features(market)
    if has_open:
        yield from iter_open_features(bars)
    if has_range:
        yield from iter_range_features(bars)
    if has_open and has_range:
        yield from iter_shadow_features(bars)
    if "volume" in market.fields:
        yield from iter_volume_features(bars, has_open, has_range)


def _compute_log_ratio(numerator: np.ndarray, denominator: np.ndarray | float) -> np.ndarray:
    return _remove_rounding_error(np.log(numerator / denominator).astype(np.float32))


def _remove_rounding_error(values: np.ndarray) -> np.ndarray:
    """Make equal prices tie in ranks, however they were adjusted."""
    return np.where(np.abs(values) < ROUNDING_ERROR, 0, values)


def _clip_return(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_LOG_RETURN, MAX_LOG_RETURN)


def _clip_z_score(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
