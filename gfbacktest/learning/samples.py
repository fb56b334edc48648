"""The rows that one model sees: those of all assets if it is pooled, else those of one target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gfbacktest.diagnostics import Diagnostic
from gfbacktest.learning.coverage import (
    FeatureTable,
    NoFeaturesError,
    diagnose_fold_changes,
    make_diagnostic,
    select_target_folds,
)
from gfbacktest.learning.feature_tables import (
    FeatureCube,
    find_first_rows,
    iter_target_features,
    merge_feature_names,
    stack_features,
)
from gfbacktest.learning.features.pooled import (
    decompose_returns,
    get_membership,
    list_pooled_assets,
)
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.learning.folds import Fold
from gfbacktest.learning.inputs import Learner, WalkForward, validate_table_size
from gfbacktest.learning.labels import Labels, compute_labels

POOLED_GROUP = "all"
MIN_TRAINING_ROWS = 5


@dataclass(frozen=True)
class Sample:
    """Rows sorted by date and asset.

    Attributes:
        group: The model's target, or `POOLED_GROUP`.
        x: Row x feature.
        y: The labels, NaN where unknown.
        rows: Its `dates` index the market's dates.
        feature_names: The columns of `x`.
        target_indices: Each asset's index among the strategy's targets, or -1.
        asset_names: The ticker of each number in `rows.assets`.
    """

    group: str
    x: np.ndarray
    y: np.ndarray
    rows: RowMetadata
    feature_names: tuple[str, ...]
    target_indices: np.ndarray
    asset_names: tuple[str, ...] = ()

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        """Select by slice or mask. Adjacent rows are views, so that folds share their memory."""
        if isinstance(selection, np.ndarray):
            indices = np.flatnonzero(selection)
            is_adjacent = len(indices) and indices[-1] - indices[0] + 1 == len(indices)
            selection = slice(indices[0], indices[-1] + 1) if is_adjacent else indices
        return replace(self, x=self.x[selection], y=self.y[selection], rows=self.rows[selection])

    def count_rows_before(self, date: int) -> int:
        dates = self.rows.dates  # to search for a wider integer type, numpy would copy them all
        return int(dates.searchsorted(dates.dtype.type(date)))

    def locate_dates(self, start: int, stop: int) -> slice:
        return slice(self.count_rows_before(start), self.count_rows_before(stop))

    def select_dates(self, dates: slice) -> Self:
        return self[self.locate_dates(dates.start, dates.stop)]

    @cached_property
    def labelled(self) -> Self:
        return self[~np.isnan(self.y)]


@dataclass
class SampleBuilder:
    """Builds a learner's samples one at a time, and collects the diagnostics that arise."""

    learner: Learner
    walk_forward: WalkForward
    purge_length: int
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def iter_samples(self) -> Iterator[tuple[Sample, list[Fold]]]:
        """Yield each sample with the folds that use it."""
        if self.learner.model.pooled:
            sample, folds = self.build_pooled_sample(), self.walk_forward.folds
            if self.walk_forward.expanding is not False:  # by default, on all earlier rows
                folds = [replace(fold, train=slice(0, fold.train.stop)) for fold in folds]
            yield sample, self._select_labelled_folds(folds, sample.rows.dates, sample.y)
        else:
            yield from self._iter_target_samples()

    def _iter_target_samples(self) -> Iterator[tuple[Sample, list[Fold]]]:
        """Yield a sample for each target and fold, since the usable features differ by fold."""
        learner, walk_forward = self.learner, self.walk_forward
        labels = self._compute_target_labels()
        all_rows = RowMetadata.from_row_count(len(walk_forward.market.dates))
        indices = {target: np.array([index]) for index, target in enumerate(learner.targets)}
        first_error, has_sample = None, False
        for features in learner.features():
            is_shared = features.frame.columns.nlevels == 1 and not features.market.current_target
            if is_shared:
                table = FeatureTable(features.frame, features.description, walk_forward)
            for target, frame in iter_target_features(features):
                if not is_shared:
                    table = FeatureTable(frame, features.description, walk_forward)
                rows = replace(all_rows, units=labels[target].units, horizon=learner.model.horizon)
                folds = select_target_folds(target, walk_forward)
                folds = self._select_labelled_folds(folds, rows.dates, labels[target].values)
                self.diagnostics += diagnose_fold_changes(target, "target", folds, walk_forward)
                for fold in folds:
                    try:
                        start, x, names = table.select_window(fold.purge(self.purge_length))
                    except NoFeaturesError as error:
                        if is_shared:
                            raise
                        first_error = first_error or error  # one target's halt must not end the run
                        self._report_skipped_fold(target, fold)
                        continue
                    window, has_sample = slice(start, fold.test.stop), True
                    y = labels[target].values[window]
                    yield Sample(target, x, y, rows[window], names, indices[target]), [fold]
                if not is_shared:
                    self.diagnostics += table.diagnose_features(target)
            if is_shared:
                self.diagnostics += table.diagnose_features()
        if first_error and not has_sample:
            raise first_error

    def _report_skipped_fold(self, target: str, fold: Fold) -> None:
        date = self.walk_forward.format_date(fold.test.start)
        values = {"strategy": self.learner.name, "fold": fold.number, "date": date}
        self.diagnostics.append(make_diagnostic("gap.skipped_fold", target, **values))

    def _compute_target_labels(self) -> dict[str, Labels]:
        by_target = {}
        for view in self.learner.views:
            needs_universe = self.learner.model.label != "return"
            assets = list_pooled_assets(view.market) if needs_universe else view.targets
            labels = compute_labels(self.learner, self.walk_forward, view.market, assets)
            indices = pd.Index(assets).get_indexer(pd.Index(view.targets))
            for target, index in zip(view.targets, indices, strict=True):
                by_target[target] = Labels(labels.values[:, index].copy(), labels.units[:, index])
        return by_target

    def build_pooled_sample(self, dtype: type = np.float32) -> Sample:
        learner, model = self.learner, self.learner.model
        index = pd.Index(learner.views[0].market.targets)
        is_present, cubes, labels = self._compute_pooled_inputs(index)
        if model.table_function:
            names, x = self._compute_built_in_table(model.table_function, is_present)
        else:
            names = merge_feature_names(cubes, learner.name)
            validate_table_size(is_present.sum() * len(names))
            x = stack_features(cubes, is_present, dtype)

        grid = np.broadcast_arrays(*np.indices(is_present.shape, np.int32, sparse=True))
        dates, assets = (indices[is_present] for indices in grid)  # np.nonzero would give int64
        if model.warm_start:  # numbered by first row, so that a new ticker changes no cache key
            order = np.argsort(find_first_rows(~is_present), kind="stable")
            index, assets = index[order], np.argsort(order).astype(np.int32)[assets]
        rows = RowMetadata(dates, assets, labels.units, model.horizon, labels.common)
        target_indices = pd.Index(learner.targets).get_indexer(index)
        return Sample(POOLED_GROUP, x, labels.values, rows, names, target_indices, tuple(index))

    def _compute_pooled_inputs(
        self, index: pd.Index
    ) -> tuple[np.ndarray, list[FeatureCube], Labels]:
        """Return the date x asset cells that have a row, the features, and those rows' labels.

        Each asset's features and labels come from the view of its own closing time.
        """
        learner, model = self.learner, self.learner.model
        assets, cubes, labels = list(index), [], None
        is_present = np.zeros((len(self.walk_forward.market.dates), len(assets)), bool)
        for view in learner.views:
            market, view_assets, decomposition = view.market, sorted(view.targets), None
            if model.features is None:
                decomposition = decompose_returns(market, assets)
                source = decomposition.feature_source
                cubes.append(FeatureCube.from_default_features(source, assets, view_assets))
            in_view = index.isin(view_assets)
            prices = market.returns if model.table_function else market.close
            has_close = prices[view_assets].notna().to_numpy()
            is_present[:, in_view] = has_close & get_membership(market, view_assets)
            view_labels = compute_labels(learner, self.walk_forward, market, assets, decomposition)
            labels = labels.replace_assets(view_labels, in_view) if labels else view_labels
        assert labels
        if not cubes and not model.table_function:
            cubes = list(map(FeatureCube.from_frame, learner.features()))
        for cube in cubes:
            is_present[:, index.isin(cube.assets)] &= cube.is_ready
        is_present &= ~np.isnan(labels.units)
        return is_present, cubes, labels[is_present]

    def _compute_built_in_table(
        self, compute_table: Callable[..., Any], is_present: np.ndarray
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the names and the table, with each asset's rows computed from its own view."""
        first, *others = self.learner.views
        assets = first.market.targets
        names, table = compute_table(first.market, assets, is_present)
        for view in others:
            in_view = is_present & np.isin(assets, view.targets)
            table[in_view[is_present]] = compute_table(view.market, assets, in_view)[1]
        return tuple(names), table

    def _select_labelled_folds(
        self, folds: list[Fold], dates: np.ndarray, y: np.ndarray
    ) -> list[Fold]:
        """Select the folds whose purged windows have enough of the labels `y`, dated `dates`."""
        dates = dates[~np.isnan(y)].astype(int)

        def count_labels(window: slice) -> int:
            return int(dates.searchsorted(window.stop) - dates.searchsorted(window.start))

        def has_labels(fold: Fold) -> bool:
            purged = fold.purge(self.purge_length)
            can_validate = self.learner.model.is_stepwise or count_labels(purged.valid) > 0
            return count_labels(purged.train) >= MIN_TRAINING_ROWS and can_validate

        return list(filter(has_labels, folds))
