"""The size limits beyond which a run is refused before any work."""

from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.config import Settings
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.features.moving_averages import WINDOWS
from gfbacktest.learning.features.pooled import POOLED_FEATURE_NAMES
from gfbacktest.learning.folds import Fold
from gfbacktest.learning.inputs import MAX_POOLED_CELLS

MAX_FEATURE_CELLS = 250_000_000
MAX_FIT_COUNT = 100_000
MAX_DAILY_ROWS = 150_000_000


def validate_run_size(
    settings: Settings, strategies: list[ResolvedStrategy], folds: list[Fold]
) -> None:
    row_count, fit_count, column_count = folds[-1].test.stop, 0, 0
    for strategy in strategies:
        column_count += len(strategy.targets) * (1 + settings.seeds if strategy.model else 1)
        if strategy.model:
            model_count = 1 if strategy.is_pooled else len(strategy.targets)
            fit_count += model_count * settings.seeds * len(folds)
    has_per_target_model = any(strategy.model and not strategy.is_pooled for strategy in strategies)
    feature_cells = row_count * len(settings.universe) * len(WINDOWS) if has_per_target_model else 0
    asset_counts = (
        len({*settings.universe, *strategy.targets})
        for strategy in strategies
        if strategy.model and strategy.model.pooled and not strategy.model.features
    )
    pooled_cells = row_count * max(asset_counts, default=0) * len(POOLED_FEATURE_NAMES)
    daily_row_count = column_count * (row_count - folds[0].test.start)
    smaller_universe = f"a smaller {format_option('universe')}"
    fewer_fits = f"{format_option('pooled', True)}, a longer {format_option('test')}"
    for quantity, size, limit, remedy in (
        ("pooled feature values", pooled_cells, MAX_POOLED_CELLS, smaller_universe),
        ("feature values", feature_cells, MAX_FEATURE_CELLS, smaller_universe),
        ("fits", fit_count, MAX_FIT_COUNT, fewer_fits),
        ("daily rows", daily_row_count, MAX_DAILY_ROWS, "fewer strategies"),
    ):
        if size > limit:
            raise UserError(
                f"This run needs {size:,} {quantity}, and the limit is {limit:,}. "
                f"Try {remedy}, a later {format_option('start')}, or fewer seeds or targets."
            )
