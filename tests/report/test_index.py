import re
from dataclasses import replace
from urllib.parse import unquote

import gfbacktest as gf
from gfbacktest.report import write_report
from gfbacktest.report.index import get_index_url, update_index
from gfbacktest.report.page import write_page


def test_index_lists_comparisons_and_studies_and_drops_deleted_pages(run, tmp_path):
    reports, outside = tmp_path / "reports", tmp_path / "outside.html"
    (reports / "study").mkdir(parents=True)
    write_report([run, replace(run)], reports / "comparison.html")
    write_page(reports / "study" / "report.html", "A <study>", [], summary='It "matches".')
    write_page(outside, "Outside", [])
    (reports / "notes.html").write_text("<title>The user's own</title>")
    rows = update_index(reports, page=outside)
    assert set(rows) == {"comparison.html", "study", str(outside)}
    assert (rows["study"]["title"], rows["study"]["verdict"]) == ("A <study>", 'It "matches".')
    assert rows["comparison.html"]["verdict"].startswith("No run is shown to be better")
    links = re.findall(r'<a href="(.*?)"', (reports / "index.html").read_text("utf-8"))
    assert sorted(links) == sorted(["comparison.html", "study/report.html", outside.as_uri()])
    outside.unlink()
    assert set(update_index(reports)) == {"comparison.html", "study"}


def test_error_is_dropped_once_the_run_is_repaired(run, tmp_path):
    metrics = gf.Result(replace(run)).save(tmp_path / "run") / "metrics.csv"
    content = metrics.read_bytes()
    metrics.write_bytes(b"damaged")
    assert update_index(tmp_path)["run"]["verdict"].startswith("Cannot be opened")
    metrics.write_bytes(content)
    assert "beat being long" in update_index(tmp_path)["run"]["verdict"]


def test_page_links_back_to_the_index(tmp_path):
    reports = tmp_path / "reports"
    assert get_index_url(reports, reports) == "index.html"
    assert get_index_url(reports, reports / "run") == "../index.html"
    write_page(tmp_path / "page.html", "Page", [], index_url=get_index_url(reports, tmp_path))
    (url,) = re.findall(
        r'<a href="file://(.*?)">All reports', (tmp_path / "page.html").read_text("utf-8")
    )
    assert unquote(url) == str(reports / "index.html")


def test_index_lists_constraints_and_bands(backtest, stocks, momentum, tmp_path):
    options = {"target": "all", "max_weight": 0.2, "band": 0.05}
    gf.Result(backtest(stocks.iloc[:300, :5], {"rule": momentum}, **options)).save(tmp_path / "run")
    terms = update_index(tmp_path)["run"]["terms"]
    assert "max-weight 0.2" in terms
    assert "band 0.05" in terms
