"""Findings that a reader of the results should know, as data. Text is rendered at the edge."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

MAX_LISTED_SUBJECTS = 3


class Severity(IntEnum):
    """Orders diagnostics. From `WARNING` up, a result may be wrong or misleading."""

    INFO = 0
    NOTICE = 1
    WARNING = 2
    DATA_ERROR = 3
    CHANGED_REPEAT = 5
    STALE_DATA = 6
    BAD_FORECAST = 7
    RUIN = 8
    NOT_AUDITED = 9


@dataclass(frozen=True)
class Diagnostic:
    """One finding. Code decides by `code` and `values`, never by `message`.

    Attributes:
        code: "topic.kind", as in "data.possible_split".
        severity: A `Severity`.
        subject: The ticker, feature or strategy concerned.
        template: A `str.format` template over `values`. Users' text belongs in `values`.
        values: JSON values; dates are ISO strings.
    """

    code: str
    severity: int
    subject: str
    template: str = field(compare=False)
    values: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def topic(self) -> str:
        return self.code.partition(".")[0]

    @property
    def message(self) -> str:
        return self.template.format_map(self.values)

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. It includes the text, so that any later release can show it."""
        return {
            "topic": self.topic,
            "subject": self.subject,
            "message": self.message,
            "harm": int(self.severity),
            "code": self.code,
            "values": dict(self.values),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        template = stored["message"].replace("{", "{{").replace("}", "}}")
        return cls(stored["code"], stored["harm"], stored["subject"], template, stored["values"])


def render_warnings(diagnostics: Iterable[Diagnostic], max_line_count: int = 8) -> list[str]:
    """Return a line for each group of like diagnostics, the most severe first.

    Only lines below `Severity.WARNING` are cut at `max_line_count`. Joins of two sources, and
    assumptions below that severity, appear only in the report.
    """
    groups: dict[tuple[int, str, str], list[Diagnostic]] = {}
    for diagnostic in sorted(diagnostics, key=lambda diagnostic: -diagnostic.severity):
        is_minor = diagnostic.severity < Severity.WARNING
        if diagnostic.topic != "joined" and not (diagnostic.topic == "assumption" and is_minor):
            detail = "" if diagnostic.topic == "gap" else diagnostic.message
            groups.setdefault((diagnostic.severity, diagnostic.code, detail), []).append(diagnostic)
    lines = [f"{first}.{_list_other_subjects(first, others)}" for first, *others in groups.values()]
    shown_count = max(max_line_count, sum(severity >= Severity.WARNING for severity, *_ in groups))
    if (omitted_count := len(lines) - shown_count) > 0:
        return [*lines[:shown_count], f"and {omitted_count} less severe warnings."]
    return lines


def _list_other_subjects(first: Diagnostic, others: list[Diagnostic]) -> str:
    subjects = list(
        dict.fromkeys(other.subject for other in others if other.subject != first.subject)
    )
    if not subjects:
        return ""
    unlisted_count = len(subjects) - MAX_LISTED_SUBJECTS
    remainder = f" and {unlisted_count} more" if unlisted_count > 0 else ""
    return f" Likewise {', '.join(subjects[:MAX_LISTED_SUBJECTS])}{remainder}."
