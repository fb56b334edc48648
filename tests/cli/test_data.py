import csv
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from gfbacktest.cli import main
from gfbacktest.data.store.store import Store

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="vendors' files are not distributed")
posix_only = pytest.mark.skipif(os.name != "posix", reason="the fault is made with a POSIX call")


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "mon café"


@pytest.fixture
def run_data(workspace):
    def invoke_command(*arguments, workspace_path=workspace):
        arguments = ["--workspace", workspace_path, "data", *arguments]
        return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)

    return invoke_command


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="prices.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_text


def start_process(workspace, *arguments, before="pass"):
    """Start the command in a subprocess, after executing `before`."""
    code = f"from gfbacktest.cli import main; {before}; main()"
    command = [sys.executable, "-c", code, "--workspace", workspace, "data", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def generate_prices(tickers, rows=300):
    steps = np.random.default_rng(0).normal(0, 0.01, (rows, len(tickers)))
    days = pd.bdate_range("2000-01-03", periods=rows, name="Date")
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), days, tickers)


def test_import_and_list_describe_the_series(run_data, write_file):
    path = write_file("Date,Close,Adj Close\n2024-01-15,100,98\n2024-01-16,98,98\n")
    read = "X prices Adj Close 2024-01-15 2024-01-16 2 daily"
    assert " ".join(run_data("import", path, "--ticker", "X").stdout.split()).endswith(
        f"{read} new"
    )
    assert " ".join(run_data("list").stdout.split()).endswith(f"{read} prices.csv")
    assert run_data("export").stdout == "Date,X\n2024-01-15,98\n2024-01-16,98\n"


def test_a_likely_split_is_flagged_by_import_and_list(run_data, write_file):
    result = run_data("import", write_file("Date,Close\n2024-01-15,100\n2024-01-16,50\n", "X.csv"))
    assert result.exit_code == 0
    assert "X: possible unadjusted split on 2024-01-16" in result.stderr
    assert "X: possible unadjusted split on 2024-01-16" in run_data("list").stdout


def test_import_of_several_files_is_atomic(run_data, write_file):
    early, late = (write_file(f"Date,A\n2024-01-{day},{day}\n", f"{day}.csv") for day in (15, 16))
    result = run_data("import", early, late, write_file("Date,B\n2024-01-15,0\n", "bad.csv"))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "bad.csv, line 2: B is 0" in result.stderr
    assert "empty" in run_data("list").stdout
    assert run_data("export").exit_code == 1
    run_data("import", late, early)
    assert run_data("export").stdout == "Date,A\n2024-01-15,15\n2024-01-16,16\n"


def test_rates_are_exported_by_name_or_when_alone(run_data, write_file):
    run_data("import", write_file("Date,R\n2024-01-15,5\n"), "--kind", "rate")
    assert run_data("export").stdout == "Date,R\n2024-01-15,5\n"
    run_data("import", write_file("Date,A\n2024-01-16,9\n"))
    assert run_data("export").stdout == "Date,A\n2024-01-16,9\n"
    assert run_data("export", "R", "A").stdout == "Date,R,A\n2024-01-15,5,\n2024-01-16,,9\n"


def test_remove_and_restore(run_data, write_file):
    run_data("import", write_file("Date,A,B\n2024-01-15,1,2\n"))
    run_data("remove", "A")
    assert "`data restore`: A" in run_data("list").stdout
    assert run_data("export", "A").exit_code == 1
    run_data("restore", "A")
    assert run_data("export", "A").stdout == "Date,A\n2024-01-15,1\n"


@pytest.mark.parametrize("option", ["--encoding", "--timezone", "--kind", "--column"])
def test_a_bad_option_is_named(option, run_data, write_file):
    result = run_data("import", write_file("Date,A\n2024-01-15,1\n"), option, "rot13")
    assert result.exit_code != 0
    assert "'rot13'" in result.stderr


def test_any_name_stays_text_and_survives_export_and_import(
    run_data, write_file, tmp_path, workspace
):
    names = [
        "<script>",
        "=1+1",
        "-x",
        "../x",
        "BRK/B",
        "^GSPC",
        "spy",
        "SPY",
        'a,"b"',
        "[red]",
        "日経",
    ]
    prices = generate_prices(names)
    prices.iloc[:7, 2] = np.nan
    run_data("import", write_file(prices.to_csv()))
    assert {path.name for path in tmp_path.rglob("*")} - {".lock"} == {
        "prices.csv", workspace.name, "data", "series.parquet"
    }  # fmt: skip
    assert all(name in run_data("list").stdout for name in names)
    read_export = run_data("export").stdout
    assert next(csv.reader(io.StringIO(read_export)))[1:4] == ["<script>", "'=1+1", "'-x"]
    run_data("import", write_file(read_export), workspace_path=tmp_path / "other")
    copy = Store(tmp_path / "other" / "data").read_prices()
    assert list(copy) == names
    np.testing.assert_array_equal(copy, prices)


def test_list_does_not_import_pandas(run_data, write_file, workspace):
    run_data("import", write_file("Date,A\n2024-01-15,1\n"))
    process = start_process(workspace, "list", before="import sys; sys.modules['pandas'] = None")
    assert "prices.csv" in process.communicate()[0]


def test_concurrent_imports_are_all_stored(write_file, workspace):
    slow_fsync = "import os, time; os.fsync = lambda file: time.sleep(0.5)"  # so that they overlap
    paths = [write_file(generate_prices([name]).to_csv(), f"{name}.csv") for name in "ABC"]
    for process in [start_process(workspace, "import", path, before=slow_fsync) for path in paths]:
        assert process.communicate()[1] == ""
    assert sorted(Store(workspace / "data").list_tickers()) == ["A", "B", "C"]


def test_a_kill_while_writing_changes_nothing_and_leaves_no_lock(run_data, write_file, workspace):
    run_data("import", write_file("Date,A\n2024-01-15,1\n"))
    before, path = run_data("export").stdout, write_file(generate_prices(["B"]).to_csv())
    process = start_process(
        workspace, "import", path, before="import os, time; os.fsync = lambda file: time.sleep(60)"
    )
    while process.poll() is None and not any(workspace.rglob("*.partial")):
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert run_data("export").stdout == before
    assert run_data("import", path).exit_code == 0
    assert not any(workspace.rglob("*.partial"))


@posix_only
def test_failed_write_changes_nothing(run_data, write_file, workspace):
    run_data("import", write_file("Date,A\n2024-01-15,1\n"))
    before = run_data("export").stdout, run_data("list").stdout
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"
    path = write_file(generate_prices(list("ABCDEFGH")).to_csv())
    process = start_process(workspace, "import", path, "--replace", before=limit_file_size)
    assert process.communicate()[1].startswith("Error: File too large")
    assert (run_data("export").stdout, run_data("list").stdout) == before


def test_a_damaged_store_is_named_and_never_overwritten(run_data, write_file, workspace):
    run_data("import", path := write_file("Date,A\n2024-01-15,1\n"))
    (workspace / "data" / "series.parquet").write_bytes(b"PAR1 and no more")
    for command in (["list"], ["export"], ["import", path]):
        assert "series.parquet is damaged" in run_data(*command).stderr


@needs_shared
def test_vendors_files(run_data, tmp_path):
    for case in pd.read_csv(SHARED / "vendor" / "expected.csv").fillna("").itertuples():
        workspace_path = tmp_path / case.file
        run_data(
            "import",
            SHARED / "vendor" / case.file,
            *case.options.split(),
            workspace_path=workspace_path,
        )
        _, *rows = csv.reader(
            io.StringIO(run_data("export", case.ticker, workspace_path=workspace_path).stdout)
        )
        assert (len(rows), rows[0][0], rows[-1][0]) == (case.rows, case.first_date, case.last_date)
        ends = [float(rows[0][1]), float(rows[-1][1])]
        assert ends == pytest.approx([case.first_value, case.last_value], rel=1e-14)
    shifted = run_data("import", SHARED / "vendor" / "yfinance_3row_shifted_columns.csv")
    assert "the header has 6 fields but this row has 7" in shifted.stderr


@needs_shared
@pytest.mark.parametrize(
    ("name", "kind", "unit", "read_options"),
    [
        ("sp500_sector_index_returns.csv", "returns", 1, {}),
        ("vendor/french_factors_daily.csv", "percent-returns", 100, {"skiprows": 4}),
    ],
)
def test_real_returns_are_all_recovered(name, kind, unit, read_options, run_data, workspace):
    run_data("import", SHARED / name, "--kind", kind)
    given = pd.read_csv(SHARED / name, index_col=0, **read_options).dropna() / unit
    recovered = Store(workspace / "data").read_prices().pct_change().iloc[1:]
    np.testing.assert_allclose(
        recovered, given.drop(columns="RF", errors="ignore"), rtol=0, atol=1e-15
    )


def read_export(run_data, *arguments):
    return pd.read_csv(io.StringIO(run_data("export", *arguments).stdout), index_col=0)


def insert_split(prices, ratio, row=100):
    return prices.mul(np.where(np.arange(len(prices)) < row, ratio, 1), axis=0)


def test_resolved_splits_persist_across_imports(run_data, write_file, workspace):
    expected = generate_prices(["A", "B", "C"])
    unadjusted = pd.concat(
        [insert_split(expected[t], r) for t, r in {"A": 4, "B": 0.1, "C": 3}.items()],
        axis=1,
        keys=list(expected),
    )
    day = f"{expected.index[100]:%Y-%m-%d}"
    run_data("import", write_file(unadjusted[:200].to_csv()))
    assert f"data split A {day} 4 B {day} 0.1 C {day} 3" in run_data("split").stdout
    assert run_data("split", "A", day, "4", "B", day, "1:10", "--real").exit_code == 0
    assert "No suspected split" in run_data("split").stdout
    assert "split" not in run_data("list").stdout
    expected["C"] = unadjusted["C"]
    for options in ([], ["--replace"]):
        assert run_data("import", write_file(unadjusted.to_csv()), *options).stderr == ""
        np.testing.assert_allclose(read_export(run_data), expected)
    run_data("split", "C", day, "3")  # a second ratio replaces the first
    np.testing.assert_allclose(read_export(run_data), generate_prices(["A", "B", "C"]))
    assert Store(workspace / "data").read_dataset().instruments["A"].splits == {day: 4}


def test_a_split_adjusts_every_field_and_can_be_undone(run_data, write_file):
    run_data(
        "import",
        write_file("Date,Open,Close,Volume\n2024-01-12,96,100,10\n2024-01-15,25,26,50\n", "A.csv"),
    )
    for _ in range(2):
        assert "the return is +4.0%" in run_data("split", "A", "2024-01-13", "4").stdout
    fields = {
        name: list(read_export(run_data, "--field", name)["A"])
        for name in ("open", "close", "volume")
    }
    assert fields == {"open": [24, 25], "close": [25, 26], "volume": [40, 50]}
    assert "A has no high" in run_data("export", "A", "--field", "high").stderr
    run_data("restore", "A")
    assert list(read_export(run_data)["A"]) == [100, 26]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("A 2024-01-15", "Give TICKER DATE RATIO"),
        ("A 15.1.24 4", "not a date"),
        ("A 2024-01-15 0", "not a ratio"),
        ("A 2024-01-15 nan", "not a ratio"),
        ("A 2024-01-15 0.25", "would make that -94%"),
        ("A 9999-01-15 4", "none to compare"),
        ("A 2024-01-15 4 B 2024-01-15 4", "Unknown ticker 'B'"),
    ],
)
def test_invalid_split_changes_nothing(arguments, cause, run_data, write_file):
    run_data("import", write_file("Date,A\n2024-01-12,100\n2024-01-15,26\n"))
    assert cause in run_data("split", *arguments.split()).stderr
    assert list(read_export(run_data)["A"]) == [100, 26]


def test_a_table_for_each_field(run_data, write_file):
    close = generate_prices(["A", "B"])
    run_data("import", write_file(close.to_csv()))
    assert (
        "far from its stored close"
        in run_data("import", write_file((close * 2).to_csv()), "--field", "open").stderr
    )
    assert (
        "added open"
        in run_data("import", write_file((close * 0.999).to_csv()), "--field", "open").stdout
    )
    np.testing.assert_allclose(read_export(run_data, "--field", "open"), close * 0.999)


@pytest.mark.parametrize(
    ("field", "values", "options", "expected"),
    [
        ("open", (96, 25), [], [24, 25]),
        ("open", (24, 25), [], [24, 25]),
        ("volume", (10, 50), [], [40, 50]),
        ("volume", (40, 50), ["--volume", "adjusted"], [40, 50]),
    ],
)
def test_a_resolved_split_applies_to_a_later_field_table(
    field, values, options, expected, run_data, write_file
):
    template = "Date,A\n2024-01-12,{}\n2024-01-15,{}\n"
    run_data("import", write_file(template.format(100, 26)))
    run_data("split", "A", "2024-01-15", "4")
    result = run_data("import", write_file(template.format(*values)), "--field", field, *options)
    assert result.exit_code == 0, result.stderr
    assert list(read_export(run_data, "--field", field)["A"]) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--delay 0", "only for --kind indicator"),
        ("--kind members", "--name"),
        ("--max-age 3", "--max-age is only for --kind field"),
        ("--ticker A --ticker B", "takes one value"),
        ("--kind fx", "'A' is not a currency pair"),
        ("--closes 3pm", "15:00 Asia/Tokyo"),
        ("--kind rate --excess", "only for --kind returns"),
    ],
)
def test_option_for_another_kind_is_refused(options, cause, run_data, write_file):
    assert (
        cause in run_data("import", write_file("Date,A\n2024-01-15,1\n"), *options.split()).stderr
    )


def test_members_are_listed_and_exported_and_those_without_prices_named(run_data, write_file):
    run_data("import", write_file("Date,A\n2024-01-15,1\n"))
    text = (
        "ticker,start,end\nA,2020-01-15,\nGONE,2020-01-15,2024-06-03\nOLD,2001-01-15,2002-01-15\n"
    )
    result = run_data("import", write_file(text), "--kind", "members", "--name", "IDX")
    assert result.stderr.endswith("omits them: GONE\n")
    assert "Members of IDX: 3 tickers" in run_data("list").stdout
    assert run_data("export", "--members", "IDX").stdout == text


def test_many_warnings_are_grouped_without_hiding_severe_ones(run_data, write_file):
    prices = generate_prices([f"T{n}" for n in range(80)])
    prices.iloc[50:60, :30] = np.nan
    prices.iloc[:100, 65:] *= 4
    result = run_data("import", write_file(prices.to_csv()))
    assert len(result.output.splitlines()) < 20
    assert all(ticker in result.stderr.splitlines()[0] for ticker in prices.columns[65:])
    assert "T29: gap" in run_data("list", "T29").stdout


def test_ticker_outside_the_terminal_encoding(write_file, workspace, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = start_process(workspace, "import", write_file("Date,日経\n2024-01-15,1\n"))
    assert "new" in process.communicate()[0]
    assert process.returncode == 0


def test_pyarrow_never_gets_a_file_that_python_owns(run_data, write_file, tmp_path, monkeypatch):
    """Its threads would release it during the interpreter's exit, and abort the process."""
    given = []

    def record_argument(module, name, position):
        original = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, **k: given.append(a[position]) or original(*a, **k)
        )

    record_argument(pyarrow.parquet, "ParquetFile", 0)
    record_argument(pyarrow.csv, "read_csv", 0)
    record_argument(pyarrow.csv, "write_csv", 1)
    bars = generate_prices(["Close"], 700).eval("Open = Close * 0.999")
    bars.to_parquet(tmp_path / "B.parquet")
    run_data("import", write_file(bars.to_csv()), tmp_path / "B.parquet")
    assert read_export(run_data, "--field", "open").shape == (700, 2)
    assert {type(source).__name__ for source in given} == {
        "OSFile",
        "NativeFile",
        "BufferOutputStream",
    }


@needs_shared
def test_real_panel_imports_with_short_output_and_no_suspected_split(run_data):
    result = run_data("import", SHARED / "panels" / "sp500_members_ohlcv.parquet")
    assert (result.exit_code, len(result.output.splitlines()) < 20) == (0, True)
    assert "No suspected split" in run_data("split").stdout


@pytest.mark.parametrize(
    ("options", "name", "text", "summary"),
    [
        ("--kind instruments", "instruments", "ticker,sector\nA,'=Oil\n", "Instruments: 1 tickers"),
        ("--kind field --name x --max-age 5", "x", "Date,A\n2024-01-15,-2\n", "maximum age 5 days"),
        ("--kind fx", "EURUSD", "Date,EURUSD\n2024-01-15,1.1\n", "EURUSD  fx"),
    ],
)
def test_other_kinds_are_listed_exported_removed_and_restored(
    options, name, text, summary, run_data, write_file
):
    assert summary in run_data("import", write_file(text), *options.split()).stdout
    assert summary in run_data("list").stdout
    run_data("remove", name)
    assert run_data("export", name).exit_code == 1
    assert summary in run_data("restore", name).stdout
    assert run_data("export", name).stdout == text


def test_futures_and_their_fields_are_stored_together_or_not_at_all(run_data, write_file):
    text = "date,ticker,back_adjusted,price,carry\n2024-01-15,CL,-1,50,3\n2024-01-16,CL,1,52,4\n"
    assert run_data(
        "import", write_file(text.replace("carry", "fx")), "--kind", "futures"
    ).exit_code
    assert "empty" in run_data("list").stdout
    assert "Field carry" in run_data("import", write_file(text), "--kind", "futures").stdout
    assert list(read_export(run_data, "--field", "back_adjusted")["CL"]) == [-1, 1]
    assert list(read_export(run_data, "CL", "--field", "carry")["CL"]) == [3, 4]
