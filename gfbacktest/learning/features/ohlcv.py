"""The OHLCV feature set of `gfnn-deep`: its public function, its table and its descriptions."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.learning.features.pooled import get_membership, list_pooled_assets
from gfbacktest.learning.inputs import validate_table_size

OHLCV_FEATURE_COUNT = 214  # when every field is stored
FEATURES_PER_WRITE = 16  # float32 columns that fill a cache line of the table
# By name, without the family and the trailing numbers, which fill the fields.
RANKED_DESCRIPTIONS = {
    "return": "the {}-row return",
    "momentum": "the return from 250 to 20 rows ago",
    "lagged_return": "the one-row return at lag {}",
    "residual": "the {}-row return beyond beta times the market's, over its volatility",
    "above_average": "the close over its {}-row moving average",
    "up_share": "the share of the last {} rows that beat the market",
    "efficiency": "the {}-row return over the sum of absolute returns",
    "autocorrelation": "the {}-row autocorrelation of relative returns at lag 1",
    "second_autocorrelation": "the {}-row autocorrelation of relative returns at lag 2",
    "volatility": "the {}-row standard deviation of returns",
    "volatility_ratio": "{}-row over {}-row volatility",
    "residual_volatility": "the {}-row volatility of returns beyond beta times the market's",
    "market_correlation": "the {}-row correlation with the market",
    "market_delay": "the 120-row correlation with the market's previous return",
    "beta": "the {}-row beta to the market",
    "largest_gain": "the largest return in {} rows",
    "largest_loss": "the largest loss in {} rows",
    "skewness": "the {}-row skewness of residual returns",
    "below_high": "the distance below the {}-row high",
    "above_low": "the distance above the {}-row low",
    "position": "the close's position in the {}-row range",
    "overnight": "the {}-row mean return from close to open",
    "intraday": "the {}-row mean return from open to close",
    "gap_size": "absolute overnight over absolute intraday returns, in 20 rows",
    "gap_continuation": "the 60-row correlation of overnight and intraday returns",
    "range": "the {}-row mean of high over low",
    "range_ratio": "the {}-row over the {}-row mean range",
    "range_to_volatility": "the mean range over volatility, in 20 rows",
    "range_variation": "the range's coefficient of variation in 20 rows",
    "close_location": "the {}-row mean position of the close within its bar",
    "above_midpoint": "the {}-row mean of the close over its bar's midpoint",
    "upper_shadow": "the {}-row mean upper shadow, over the mean range",
    "lower_shadow": "the {}-row mean lower shadow, over the mean range",
    "volume_ratio": "{}-row over {}-row mean volume",
    "volume_change": "volume over the previous row's",
    "volume_change_variation": "the 20-row standard deviation of changes in log volume",
    "volume_variation": "the {}-row standard deviation of log volume",
    "illiquidity": "absolute return per volume in {} rows, over its 120-row mean",
    "above_vwap": "the close over the {}-row volume-weighted price",
    "weighted_return": "the {}-row volume-weighted relative return",
    "price_volume": "the {}-row correlation of price and volume",
    "return_volume": "the {}-row correlation of returns and volume",
    "return_volume_change": "the {}-row correlation of returns and changes in volume",
    "return_after_volume": "the {}-row correlation of relative returns and the previous volume",
    "gap_after_volume": "the {}-row correlation of overnight returns and the previous volume",
    "range_volume": "the {}-row correlation of range and volume",
}
DESCRIPTIONS = {name: f"Rank of {text}" for name, text in RANKED_DESCRIPTIONS.items()} | {
    "relative_return": "The {}-row return beyond the market's, over the square root of the rows",
    "scaled_return": "The {}-row return beyond the market's, over its volatility",
    "log_volatility": "The logarithm of 60-row volatility",
    "gains_at_high": "The 20-row mean of the gains that closed at the high",
    "halted_share": "The share of the last {} rows without a close",
    "close": "The return at lag {}",
    "gap": "The overnight return at lag {}",
    "high": "The high over the close at lag {}",
    "low": "The close over the low at lag {}",
    "volume": "Volume over its 60-row mean at lag {}",
    "scaled": "The return over 60-row volatility at lag {}",
    "relative": "The return beyond the market's, over the dispersion, at lag {}",
    "relative_gap": "The overnight return beyond the market's, over the dispersion, at lag {}",
    "relative_intraday": "The intraday return beyond the market's, over the dispersion, at lag {}",
    "relative_volume": "Abnormal volume beyond the market's at lag {}",
    "expansion": "The range over its 60-row mean at lag {}",
    "location": "The position of the close within its bar",
    "closed_at_high": "The gain at lag {} if the bar closed at its high, else 0",
    "closed_at_low": "The loss at lag {} if the bar closed at its low, else 0",
    "single_price": "The sign of the return at lag {} if high and low were equal, else 0",
    "market_return": "The members' mean return per row, over {} rows",
    "previous_market_return": "The members' mean return at lag 1",
    "market_volatility": "The logarithm of the market's 20-row volatility",
    "dispersion": "The members' mean absolute relative return, over its 120-row mean",
    "market_gap": "The members' mean overnight return",
    "market_location": "The members' mean position of the close within its bar",
    "market_volume": "The members' mean abnormal volume",
    "day_of_month": "The day of the month",
}
DESCRIPTIONS |= {
    day.lower(): f"1 on a {day}, else 0"
    for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
}


def compute_ohlcv_features(market: Market) -> dict[str, pd.DataFrame | pd.Series]:
    """Compute `gfnn-deep`'s features from open, high, low, close and volume, for any pooled model.

    Names are like `risk/volatility_20`: a family, a statistic and its window or lag in rows. Most
    are ranks among the date's members, from -1 to 1. Features whose fields are not stored are left
    out, and none depends on the level of a price or a volume.

    Args:
        market: Its universe and targets are the assets.

    Returns:
        A date x asset frame for each feature, missing where an asset has no close or is not a
        member. The `market` and `calendar` families are Series, common to all assets.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> model = gf.Learned(Ridge(), features=gf.compute_ohlcv_features, pooled=True)
    """
    assets = list_pooled_assets(market)
    is_present = get_membership(market, assets) & market.close[assets].notna().to_numpy()
    return {
        name: pd.Series(values[:, 0], market.dates)
        if name.startswith(("market/", "calendar/"))
        else pd.DataFrame(np.where(is_present, values, np.nan), market.dates, assets, copy=False)
        for name, values in _iter_features(market, assets)
    }


def compute_ohlcv_table(
    market: Market, assets: list[str], is_present: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the features' names and row x feature, for the True cells of date x asset.

    Unlike the dict of frames, this takes no memory for the cells that are not present.
    """
    names = tuple(name for name, _ in _iter_features(market.until(market.dates[0]), assets))
    validate_table_size(int(is_present.sum()) * len(names))
    cells, table = np.flatnonzero(is_present), np.empty((is_present.sum(), len(names)), np.float32)
    dates = cells // len(assets)
    columns = (
        values.take(cells if values.shape == is_present.shape else dates)
        for _, values in _iter_features(market, assets)
    )
    for index, group in enumerate(batched(columns, FEATURES_PER_WRITE, strict=False)):
        start = index * FEATURES_PER_WRITE
        table[:, start : start + len(group)] = np.array(group).T
    return names, table


# A run calls this in place of the function. The tests audit the function and compare the two.
compute_ohlcv_features.compute_table = compute_ohlcv_table  # type: ignore[attr-defined]


def describe_feature(name: str) -> str | None:
    """Return a sentence that defines an OHLCV feature, or None for any other name."""
    words = name.partition("/")[2].split("_")
    numbers = [word for word in words if word.isdigit()]
    template = DESCRIPTIONS.get("_".join(word for word in words if not word.isdigit()))
    if template is None or template.count("{}") != len(numbers):
        return None
    return template.format(*numbers) + "."


def _iter_features(market: Market, assets: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    from gfbacktest.learning.features import ohlcv_definitions  # numba is slow to load

    features = ohlcv_definitions.iter_features(market, assets)
    while True:
        # A ratio of zeros is missing. The context must not stay open across a yield.
        with np.errstate(divide="ignore", invalid="ignore"):
            feature = next(features, None)
        if feature is None:
            return
        yield feature[0], feature[1].astype(np.float32, copy=False)
