"""Converts a features function's results to one target's columns, or to one pooled table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError
from gfbacktest.learning.features.pooled import POOLED_FEATURE_NAMES, PooledFeatureSource
from gfbacktest.learning.inputs import FeatureFrame

COMMON_TICKER = ""  # the second column level of a feature that all assets share
BLOCK_CELLS = 1 << 18  # stacked at once, so that a block fits the processor's cache


@dataclass(frozen=True)
class FeatureCube:
    """The features of some assets, read in blocks of dates.

    Attributes:
        assets: Sorted tickers.
        names: The features' names.
        read_block: Returns feature x date x asset for a slice of dates.
        is_ready: Date x asset: True from an asset's first date with any feature.
    """

    assets: list[str]
    names: tuple[str, ...]
    read_block: Callable[[slice], np.ndarray]
    is_ready: np.ndarray

    @classmethod
    def from_default_features(
        cls, source: PooledFeatureSource, source_assets: list[str], assets: list[str]
    ) -> FeatureCube:
        if assets != source_assets:
            source = source.select_assets(pd.Index(source_assets).get_indexer(pd.Index(assets)))
        return cls(assets, POOLED_FEATURE_NAMES, source.read_block, ~np.isnan(source.own_share))

    @classmethod
    def from_frame(cls, features: FeatureFrame) -> FeatureCube:
        frame, assets = features.frame, sorted(features.assets)
        current_target = features.market.current_target
        keys: list[tuple[str, str]]
        if isinstance(frame.columns, pd.MultiIndex):
            _validate_tickers(features, assets)
            keys = list(frame.columns.to_flat_index())
        elif not current_target and set(assets) <= set(frame.columns):
            keys = [("feature", ticker) for ticker in frame.columns]
        else:
            keys = [(name, current_target or COMMON_TICKER) for name in frame.columns]
        names = list(dict.fromkeys(name for name, _ in keys))
        indices = {key: index for index, key in enumerate(keys)}
        if len(indices) < len(keys):
            raise UserError(f"The {features.description} gives two features the same name.")
        # Feature x asset indices into the frame. Index -1 is a padding column of NaN.
        common = np.array([indices.get((name, COMMON_TICKER), -1) for name in names])
        columns = np.array([[indices.get((name, asset), -1) for asset in assets] for name in names])
        columns = np.where(columns < 0, common[:, None], columns)
        values = frame.to_numpy()

        def read_block(rows: slice) -> np.ndarray:
            padded = np.column_stack([values[rows], np.full(len(values[rows]), np.nan)])
            return padded[:, columns].transpose(1, 0, 2)

        first_rows = np.append(find_first_rows(np.isnan(values)), len(values))
        asset_columns = columns[common < 0] if (common < 0).any() else columns
        is_ready = np.arange(len(values))[:, None] >= first_rows[asset_columns].min(axis=0)
        return cls(assets, format_feature_names(names), read_block, is_ready)


def find_first_rows(is_missing: np.ndarray) -> np.ndarray:
    """Return each column's first row with a value, or the row count if it has none."""
    return np.where(is_missing.all(axis=0), len(is_missing), is_missing.argmin(axis=0))


def format_feature_names(names: list[str]) -> tuple[str, ...]:
    return tuple(str(name) or "feature" for name in names)


def iter_target_features(features: FeatureFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each target with its features. From a dict, they are its own and the common ones."""
    frame = features.frame
    if frame.columns.nlevels == 1:
        yield from ((target, frame) for target in features.assets)
        return
    _validate_tickers(features, features.assets)
    tickers = frame.columns.get_level_values(1)
    for target in features.assets:
        yield target, frame.loc[:, tickers.isin([target, COMMON_TICKER])].droplevel(1, axis=1)


def merge_feature_names(cubes: list[FeatureCube], strategy_name: str) -> tuple[str, ...]:
    """A function of `market.target` may name a column after it: SPY_lag_0 becomes target_lag_0."""
    if len({len(cube.names) for cube in cubes}) > 1:
        raise UserError(
            f"The features of {strategy_name!r} differ in number between assets, so they cannot "
            "be pooled. Give each asset the same features, or use pooled=False."
        )
    return tuple(
        names[0] if len(set(names)) == 1 else names[0].replace(cubes[0].assets[0], "target", 1)
        for names in zip(*(cube.names for cube in cubes), strict=True)
    )


def stack_features(cubes: list[FeatureCube], is_present: np.ndarray, dtype: type) -> np.ndarray:
    """Return row x feature, with a row for each True cell of date x sorted asset."""
    width = len(cubes[0].names)
    table, row_count = np.empty((is_present.sum(), width), dtype), 0
    block_dates = max(BLOCK_CELLS * len(cubes) // (is_present.shape[1] * width), 16)
    order = np.argsort([asset for cube in cubes for asset in cube.assets])
    for start in range(0, len(is_present), block_dates):
        dates = slice(start, start + block_dates)
        blocks = [cube.read_block(dates) for cube in cubes]
        block = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)[:, :, order]
        rows = block.reshape(width, -1).T[is_present[dates].ravel()]
        table[row_count : row_count + len(rows)] = rows
        row_count += len(rows)
    return table


def _validate_tickers(features: FeatureFrame, assets: list[str]) -> None:
    """Refuse a feature whose frame has no column for any asset."""
    names, tickers = (features.frame.columns.get_level_values(level) for level in (0, 1))
    is_asset = tickers.isin([*assets, *features.market.targets, COMMON_TICKER])
    for name in names.unique().difference(names[is_asset], sort=False):
        raise UserError(
            f"The {features.description} gives {name!r} as a frame with no column for {assets[0]} "
            "or any other asset. Give a column for each asset, or a Series for a common feature."
        )
