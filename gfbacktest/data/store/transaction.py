"""Unsaved changes to the store. Each method returns its outcome as text for the user."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields

import numpy as np
import pandas as pd

from gfbacktest.data.instrument import qualify_name
from gfbacktest.data.names import validate_tickers
from gfbacktest.data.store.history import History, is_consistent_with_close
from gfbacktest.data.store.manifest import Membership
from gfbacktest.data.store.merge import (
    MergeConflictError,
    UnverifiedMergeError,
    find_conflicting_fields,
    inherit_settings,
    merge_histories,
)
from gfbacktest.data.store.table_set import TableSet
from gfbacktest.errors import UserError
from gfbacktest.formatting import format_count

REPLACE_REMEDY = "To replace the stored series, add --replace."
MAX_LISTED_CONFLICTS = 10
MIN_WIDE_FILE_SERIES = 10
MAX_MOVE_INCREASE = 0.1  # in log price; a split ratio that enlarges the move by more is a mistake


@dataclass
class Transaction:
    series: dict[str, History]
    members: dict[str, Membership]
    tables: TableSet
    # The versions to archive in replaced/.
    replaced: dict[str, History] = field(default_factory=dict)
    replaced_members: dict[str, Membership] = field(default_factory=dict)

    def assign_key(self, new: History) -> History:
        """Return `new` under its store key, so that series of different kinds can share a name.

        A ticker always has the plain name, and the other series a key such as "RF (rate)". The
        same series given as another kind keeps its key: it conflicts, or --replace corrects it.
        """
        name, old = new.ticker, self.series.get(new.ticker)
        qualified = qualify_name(name, new.namespace)
        if qualified in self.series:
            return replace_fields(new, ticker=qualified)
        if old is None or old.namespace == new.namespace or _is_same_series(old, new):
            return new
        if new.namespace != "prices":
            return replace_fields(new, ticker=qualified)
        key = qualify_name(name, old.namespace)
        self.series[key] = replace_fields(self.series.pop(name), ticker=key)
        return new

    def add_histories(
        self, histories: Iterable[History], replace: bool, force: bool
    ) -> dict[str, str]:
        """Add each series. One error reports every conflict with a stored series."""
        histories = [self.assign_key(history) for history in histories]
        outcomes, errors = {}, {}
        for history in histories:
            try:
                outcomes[history.ticker] = self.add_history(history, replace, force)
            except MergeConflictError as conflict:
                errors[history] = conflict
        for history, date in _select_real_jumps(errors, len(histories)).items():
            del errors[history]
            outcome = self.add_history(history, force=True)
            outcomes[history.ticker] = f"{outcome}; a large move on {date}"
            merged = self.series[history.ticker]
            unverified = [*merged.instrument.unverified, date]
            self.series[history.ticker] = merged.with_instrument(unverified=unverified)
        conflicts = list(errors.values())
        if not conflicts:
            return outcomes
        lines = [str(conflict) for conflict in conflicts[:MAX_LISTED_CONFLICTS]]
        if len(conflicts) > MAX_LISTED_CONFLICTS:
            lines.append(f"{len(conflicts) - MAX_LISTED_CONFLICTS:,} more series conflict.")
        if all(isinstance(conflict, UnverifiedMergeError) for conflict in conflicts):
            lines.append(UnverifiedMergeError.REMEDY)
        raise UserError(("\n" if len(conflicts) > 1 else " ").join([*lines, REPLACE_REMEDY]))

    def add_history(
        self, new: History, replace: bool = False, force: bool = False, revise: bool = False
    ) -> str:
        """Extend or replace one series. `force` and `revise` are those of `merge_histories`."""
        old = self.series.get(new.ticker)
        new = inherit_settings(old, new) if old else new
        if replace or old is None:
            return self.replace_history(new)
        self.series[new.ticker] = merged = merge_histories(old, new, force, revise)
        if revise and _has_revised_fields(old, merged):
            self.replaced.setdefault(new.ticker, old)
        outcome = _describe_merge(old, new, merged)
        if conflicting := find_conflicting_fields(merged, new):
            outcome += f"; kept the stored {', '.join(conflicting)} (--replace takes the new)"
        return outcome

    def replace_history(self, new: History) -> str:
        """Store `new` exactly as it is, and archive any series that it replaces."""
        old = self.series.get(new.ticker)
        if old and old.has_same_values(new):
            same_source = new.with_origin(source=old.origin.source, earlier=old.origin.earlier)
            if same_source.has_same_metadata(old):
                return "unchanged"
        self.series[new.ticker] = new
        if old is None:
            return "new"
        self.replaced.setdefault(new.ticker, old)
        return f"replaced {format_count(len(old.values), 'row')}"

    def add_field(
        self, name: str, new: History, replace: bool, force: bool, is_volume_traded: bool = True
    ) -> str:
        """Add the values of `new` to the stored prices as their open, high, low or volume.

        The stored splits apply to prices that still contain them, and to volume if it is as traded.
        """
        old = self._get_history(new.ticker)
        if old.origin.kind != "prices":
            raise UserError(f"{old.ticker} is held as {old.origin.kind}, which has no {name}.")
        scale = old.origin.scale or 1.0
        if name == "volume":
            for day, ratio in old.instrument.splits.items() if is_volume_traded else ():
                new = new.adjust_for_split(day, 1 / ratio)
            values = new.values[new.array >= 0].reindex(old.dates).to_numpy() / scale
        else:
            new = inherit_settings(old, new.select_rows(new.array > 0).with_origin(kind="prices"))
            values = new.values.reindex(old.dates).to_numpy() * scale
            if not force and not is_consistent_with_close(values, old.array):
                raise UserError(
                    f"The {name} of {old.ticker} from {new.origin.source} is far from its stored "
                    "close. Adjust both alike, or import them from one file; or add --force."
                )
        if np.isnan(values).all():
            return "unchanged: no value on a day with a close"
        result = replace_fields(old, fields={**old.fields, name: values})
        result = result.with_fetched_rows(old.is_fetched & np.isnan(values))
        return self.add_history(result, replace)

    def remove_history(self, ticker: str) -> None:
        self.replaced[ticker] = self.series.pop(ticker)

    def apply_split(
        self, ticker: str, day: datetime.date, ratio: float, force: bool = False
    ) -> str:
        """Adjust the rows before `day`. A second ratio for the same day supersedes the first."""
        old = self._get_history(ticker)
        row = int(old.dates.as_unit("s").searchsorted(pd.Timestamp(day)))
        if old.origin.kind != "prices":
            raise UserError(f"{ticker} is held as {old.origin.kind}, and only prices can split.")
        if not 0 < row < len(old.dates):
            raise UserError(
                f"{ticker} has prices from {old.dates[0]:%Y-%m-%d} to {old.dates[-1]:%Y-%m-%d}, "
                f"so none to compare on {day:%Y-%m-%d}. Give the first day at the new price."
            )
        date = f"{old.dates[row]:%Y-%m-%d}"
        previous_ratio = old.instrument.splits.get(date)
        before, after = old.values.iloc[row - 1] * (previous_ratio or 1), old.values.iloc[row]
        move, adjusted = np.log(after / before), np.log(after / before * ratio)
        if abs(adjusted) > abs(move) + MAX_MOVE_INCREASE and not force:
            raise UserError(
                f"{ticker} went from {before:g} to {after:g} on {date}, and a ratio of {ratio:g} "
                f"would make that {np.expm1(adjusted):+.0%}. Give the first day at the new price, "
                "and new shares for each old one: 4 for a 4:1 split, 0.1 for 1:10. Or add --force."
            )
        if ratio != previous_ratio:
            new = old.adjust_for_split(date, ratio / (previous_ratio or 1))
            self.replace_history(new.with_instrument(splits=old.instrument.splits | {date: ratio}))
        action = "the move was real" if ratio == 1 else f"adjusted for a split of {ratio:g} for 1"
        return f"{ticker} on {date}: {action}; the return is {np.expm1(adjusted):+.1%}"

    def add_members(self, name: str, new: Membership, replace: bool = False) -> str:
        """Store an index's members. A later list may add intervals and end the open ones."""
        old = self.members.get(name)
        if old and old.spells == new.spells:
            return "unchanged"
        if old and not replace:
            ends = {(ticker, start): end for ticker, start, end in new.spells}
            for ticker, start, end in old.spells:
                if (ticker, start) not in ends or end not in ("", ends[ticker, start]):
                    raise UserError(
                        f"{name} from {new.source} conflicts with its members from {old.source}: "
                        f"it lacks {ticker} from {start}{end and ' to '}{end}. {REPLACE_REMEDY}"
                    )
        self.members[name] = new
        if old is None:
            return "new"
        self.replaced_members[name] = old
        return f"{'replaced' if replace else 'updated'} {format_count(len(old.spells), 'row')}"

    def remove_members(self, name: str) -> None:
        self.replaced_members[name] = self.members.pop(name)

    def _get_history(self, ticker: str) -> History:
        return self.series.get(ticker) or self.series[validate_tickers([ticker], self.series)[0]]


def _is_same_series(old: History, new: History) -> bool:
    """Return whether both come from one source, or are proportional on their shared dates."""
    if old.origin.source == new.origin.source:
        return True
    stored, given = (side.to_numpy() for side in old.values.align(new.values, join="inner"))
    return len(stored) > 1 and np.allclose(stored * given[-1], given * stored[-1], 1e-4, 0)


def _select_real_jumps(
    errors: dict[History, MergeConflictError], series_count: int
) -> dict[History, str]:
    """Return the appended series whose jump may be news, each with its date.

    That holds for a single new row, and in a wide file, where some stock jumps on most days. It
    does not if most of the file moved like a split, which indicates another unit or adjustment.
    """
    jumps = {
        history: error
        for history, error in errors.items()
        if isinstance(error, UnverifiedMergeError)
        and error.appended_on
        and (len(history.values) == 1 or series_count >= MIN_WIDE_FILE_SERIES)
    }
    if sum(error.is_split_sized for error in jumps.values()) > max(series_count / 2, 2):
        return {}
    return {history: str(error.appended_on) for history, error in jumps.items()}


def _has_revised_fields(old: History, merged: History) -> bool:
    rows = merged.dates.searchsorted(old.dates)
    return any(
        (np.abs(merged.fields[name][rows] - values) > 0).any()
        for name, values in old.fields.items()
    )


def _describe_merge(old: History, new: History, merged: History) -> str:
    if merged is old:
        return "unchanged"
    if not (added_count := len(merged.values) - len(old.values)):
        fields = [name for name in merged.fields if name not in old.fields]
        return f"added {', '.join(fields)}" if fields else "updated"
    outcome = f"added {format_count(added_count, 'row')}"
    if (scale := merged.origin.scale) and f"{scale:.4g}" != "1":
        outcome += f", times {scale:.4g} to meet the stored prices"
    if new.origin.kind == "prices" and not new.origin.has_base and added_count == len(new.values):
        outcome += ", with no overlap to check for a dividend"
    return outcome
