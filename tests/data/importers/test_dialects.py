"""Prices written in a random dialect read back the same."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

DATE_FORMATS = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y",
    "%d %b %Y", "%b %d, %Y", "%d-%b-%y", "%A, %B %d, %Y", "%Y-%m-%d 00:00:00+09:00",
    "%d.%m.%Y 17:30",
]  # fmt: skip
NUMBER_MARKS = [
    ("", "."),
    (",", "."),
    ("'", "."),
    ("", ","),
    (".", ","),
    (" ", ","),
    ("\u202f", ","),
]


def generate_prices(choose, seed):
    start = pd.Timestamp("1975-01-01") + pd.Timedelta(days=choose(range(17_000)))
    days = pd.date_range(start, periods=choose(range(30, 90)), freq=choose(["B", "D", "W-FRI"]))
    tickers = ["SPY", "BRK.B", "^N225", "Société Générale"][: choose(range(1, 5))]
    steps = np.random.default_rng(seed).normal(0, 0.01, (len(days), len(tickers)))
    table = pd.DataFrame(choose([2, 995, 45_000]) * np.exp(steps.cumsum(0)), days, tickers)
    table.iloc[: choose([0, 5]), -1] = np.nan
    return table.round(choose([2, 4]))


def render_random_dialect(table, choose):
    date_format, (separator, decimal_mark) = choose(DATE_FORMATS), choose(NUMBER_MARKS)
    currency_format, missing = (
        choose(["{}", "${}", "{} €", " {} "]),
        choose(["", "null", "#N/A", "-"]),
    )
    change_case = choose([str, str.upper, str.lower])

    def format_number(value):
        text = f"{value:,.4f}".translate({ord(","): separator, ord("."): decimal_mark})
        return missing if np.isnan(value) else currency_format.format(text)

    days = [(day.strftime(date_format), row) for day, row in table.iterrows()][:: choose([1, -1])]
    if choose([True, False]):
        rows = [
            [change_case("Date"), *table],
            *([day, *map(format_number, row)] for day, row in days),
        ]
    else:
        rows = [[change_case(name) for name in ("Date", "Symbol", "Close", "Adj Close")]]
        rows += [[day, name, "1", format_number(row[name])] for day, row in days for name in table]
    column_step, trailing_cells = choose([1, -1]), choose([[], [""]])
    rows = [row[::column_step] + trailing_cells for row in rows]
    rows.insert(choose(range(1, len(rows))), choose([[], [" "], ["", ""]]))
    preamble = choose([[], [["Daily prices, in full"], []], [["Exported", "2025-03-18"]]])
    footer = choose([[], [[], ["Source: made up in 2025"]]])
    text = io.StringIO()
    quoting, line_end = choose([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), choose(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=choose(",;\t|"), quoting=quoting, lineterminator=line_end)
    writer.writerows(preamble + rows + footer)
    return choose(["", "\ufeff"]) + text.getvalue()


@pytest.mark.parametrize("seed", range(200))
def test_any_dialect_reads_back_the_same(seed, read_histories):
    choose = random.Random(seed).choice
    table = generate_prices(choose, seed)
    histories = read_histories(render_random_dialect(table, choose))
    assert {ticker: history.values.to_dict() for ticker, history in histories.items()} == {
        ticker: table[ticker].dropna().to_dict() for ticker in table
    }
