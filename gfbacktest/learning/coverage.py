"""Which targets and features a fold can use, given late listings, gaps and delistings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from gfbacktest.data.market import MAX_HOLIDAY_ROWS
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.feature_tables import find_first_rows, format_feature_names
from gfbacktest.learning.folds import Fold
from gfbacktest.learning.inputs import WalkForward

MIN_LABELLED_FRACTION = 1 / 3  # of a target's training rows, and of its validation rows
TEMPLATES = {
    "joined.fold": "joined as a {role} in fold {fold}, from {date}",
    "gap.left_fold": "left as a {role} in fold {fold}, from {date}, after a gap",
    "gap.no_fold": "is in no fold as a {role}: it has no complete training and validation window",
    "gap.skipped_fold": "has no forecast in fold {fold} of {strategy!r}, from {date}: "
    "none of its features is complete",
    "gap.imputed_feature": "missing on {day_count} test days, first on {date}; "
    "imputed with its training mean",
    "gap.no_features": "has no forecast from {strategy!r}: it never has features",
}


class NoFeaturesError(UserError):
    """No feature is complete in a fold's training and validation rows."""


def make_diagnostic(code: str, subject: str, **values: Any) -> Diagnostic:
    return Diagnostic(code, Severity.INFO, subject, TEMPLATES[code], values)


def select_target_folds(target: str, walk_forward: WalkForward) -> list[Fold]:
    """Select the folds that start after the target's listing and have enough of its labels."""
    market = walk_forward.market
    has_close = market.close[target].notna().to_numpy()
    has_label = has_close[:-1] & has_close[1:]
    listing_row = has_label.argmax()
    if "members" in market.fields:
        has_label &= market.members[target].to_numpy(bool)[:-1]
    return [
        fold
        for fold in walk_forward.folds
        if listing_row <= fold.train.start
        and min(has_label[fold.train].mean(), has_label[fold.valid].mean()) > MIN_LABELLED_FRACTION
    ]


def diagnose_fold_changes(
    subject: str, role: str, used_folds: list[Fold], walk_forward: WalkForward
) -> Iterator[Diagnostic]:
    """Report each fold at which a target or a feature joins or leaves."""
    used = {fold.number for fold in used_folds}
    if not used:
        yield make_diagnostic("gap.no_fold", subject, role=role)
    for fold in walk_forward.folds[1:]:
        if (fold.number in used) != (fold.number - 1 in used):
            code = "joined.fold" if fold.number in used else "gap.left_fold"
            date = walk_forward.format_date(fold.test.start)
            yield make_diagnostic(code, subject, role=role, fold=fold.number, date=date)


class FeatureTable:
    """Date x feature values of a per-target model, and the part that each fold can use."""

    def __init__(self, frame: pd.DataFrame, description: str, walk_forward: WalkForward) -> None:
        self.names = np.array(format_feature_names(list(frame.columns)), dtype=object)
        self.values = frame.to_numpy()
        self.description, self.walk_forward = description, walk_forward
        self.is_missing = np.isnan(self.values)
        self.first_rows = find_first_rows(self.is_missing)
        self.windows: dict[int, tuple[int, np.ndarray, tuple[str, ...]]] = {}
        self.column_masks: dict[int, np.ndarray] = {}  # by fold number: the usable features

    def select_window(self, fold: Fold) -> tuple[int, np.ndarray, tuple[str, ...]]:
        """Return the fold's first training row, its usable features from there, and their names."""
        if fold.number not in self.windows:
            # If every feature needs a longer warm-up than the default, training rows are dropped.
            start = max(fold.train.start, self.first_rows.min(initial=len(self.values)))
            is_usable = self.column_masks[fold.number] = self._find_usable_features(start, fold)
            values = self.values[start : fold.test.stop]
            values = values if is_usable.all() else values[:, is_usable]
            is_holiday = self.is_missing[start : fold.valid.stop, is_usable]
            if is_holiday.any():
                values = values.copy()
                mean = np.nanmean(values[: fold.train.stop - start], axis=0)
                np.copyto(values[: len(is_holiday)], mean, where=is_holiday)
            self.windows[fold.number] = start, values, tuple(self.names[is_usable])
        return self.windows[fold.number]

    def diagnose_features(self, target: str = "") -> Iterator[Diagnostic]:
        """Report when each feature, or the ticker in its name, joined, left or had a gap."""
        walk_forward = self.walk_forward
        folds = [fold for fold in walk_forward.folds if fold.number in self.column_masks]
        for column, name in enumerate(self.names):
            subject = name.rpartition("_")[0]
            if subject not in walk_forward.market.close.columns:
                subject = f"{name} of {target}" if target else name
            used = [fold for fold in folds if self.column_masks[fold.number][column]]
            if len(used) < len(folds):
                yield from diagnose_fold_changes(subject, "feature", used, walk_forward)
            is_missing = self.is_missing[:, column]
            if gaps := [fold.test for fold in used if is_missing[fold.test].any()]:
                date = walk_forward.format_date(gaps[0].start + is_missing[gaps[0]].argmax())
                count = sum(int(is_missing[rows].sum()) for rows in gaps)
                yield make_diagnostic("gap.imputed_feature", subject, day_count=count, date=date)

    def _find_usable_features(self, start: int, fold: Fold) -> np.ndarray:
        """A usable feature has begun by `start` and has no gap longer than a holiday."""
        is_usable = self.first_rows <= start
        if 2 * start <= fold.train.start + fold.train.stop:  # half the training rows remain
            is_missing = self.is_missing[start : fold.valid.stop]
            has_gaps = is_missing.any(axis=0)
            spans = sliding_window_view(is_missing[:, has_gaps], MAX_HOLIDAY_ROWS + 1, axis=0)
            is_usable[has_gaps] &= ~spans.all(axis=2).any(axis=0)
            if is_usable.any():
                return is_usable
        first, last = map(self.walk_forward.format_date, (fold.train.start, fold.valid.stop))
        raise NoFeaturesError(
            f"The {self.description} gives no feature that is complete in fold {fold.number}, "
            f"which trains and validates from {first} to {last}. Fill its missing values (ffill), "
            f"or change {format_option('first_test')} or {format_option('end')}."
        )
