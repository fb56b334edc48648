"""The rate that cash earns in a run."""

import pandas as pd

from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import Market
from gfbacktest.data.rates import compute_cash_rate
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import format_option

MAX_RATE_AGE = pd.Timedelta(days=100)  # more than a quarterly series' interval


def add_cash_rate(market: Market, settings: Settings) -> None:
    """Add the field `cash_rate`: effective percent a year, and zero before its series begins."""
    source = settings.risk_free
    rate = compute_cash_rate(market, source) if isinstance(source, str) else source
    frame = pd.DataFrame({"cash_rate": rate}, market.dates, dtype=float)
    market.add_field("cash_rate", frame.fillna(0))


def check_cash_rate(
    market: Market, dataset: Dataset, settings: Settings, first_test_row: int
) -> list[Diagnostic]:
    """Report a zero rate beside stored rates, or a rate that does not cover the test rows."""
    source, diagnostics = settings.risk_free, []
    subject = source if isinstance(source, str) else "risk-free rate"

    def report(code: str, template: str, **values: object) -> None:
        diagnostics.append(Diagnostic(code, Severity.WARNING, subject, template, values))

    if isinstance(source, str):
        if day_count := int(compute_cash_rate(market, source).iloc[first_test_row:].isna().sum()):
            template = "begins after the first {day_count} test days; their rate is taken as zero"
            report("rate.late_start", template, day_count=day_count)
        last_date = dataset.rates[source].dropna().index.max()
        if market.dates[-1] - last_date > MAX_RATE_AGE:
            template = "ends on {date}; its last value is carried forward from there"
            report("rate.stale", template, date=f"{last_date:%Y-%m-%d}")
    elif not source and len(names := dataset.rates.columns):
        template = "zero; {option} can name one of {names}"
        report("rate.zero", template, option=format_option("risk_free"), names=", ".join(names))
    return diagnostics
