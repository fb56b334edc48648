"""Pages in headless Chromium and Firefox, on screen and in print."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.models.statistical.linear import Lasso
from gfbacktest.report.index import update_index

from .firefox import FirefoxTab, launch_firefox

NAMES = ["</script><script>window.broken=1</script>", "$x$", "_a", "<b>a&amp;b</b>", "%{y} 指数"]
PREPARE_LAYOUT = """() => {
  const wideFont = "* { font-family: 'DejaVu Sans', Verdana !important }";
  document.head.append(createElement("style", {}, wideFont));
  document.querySelectorAll("details").forEach((panel) => (panel.open = true));
}"""
AWAIT_FRAMES = "() => new Promise((end) => requestAnimationFrame(() => requestAnimationFrame(end)))"
A4_WIDTH = 703  # CSS pixels between the margins
# Applies the print rules in place of the screen's, which Firefox cannot be told to emulate.
EMULATE_PRINT = """() => {
  for (const { media } of document.styleSheets[0].cssRules) {
    if (!media) continue;
    media.mediaText =
      { print: "all" }[media.mediaText] ?? media.mediaText.replace(/screen.*/, "not all");
  }
  dispatchEvent(new Event("beforeprint"));
}"""
MEASURE_SMALLEST_FONT = """() => Math.min(...[...document.querySelectorAll("body *")].map(
  (element) => 0.75 * parseFloat(getComputedStyle(element).fontSize) * element.currentCSSZoom
))"""  # in points
# Texts that leave their cell, their block or the page, or that lie on top of one another.
FIND_LAYOUT_PROBLEMS = """() => {
  const problems = [], page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) problems.push("the page scrolls sideways");
  for (const box of document.querySelectorAll(".scroll:has(table)")) {
    if (box.scrollWidth > box.clientWidth + 1) problems.push(box.innerText.slice(0, 40));
  }
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1;
  const apart = (a, b) =>
    a.right <= b.left + 0.5 || b.right <= a.left + 0.5 ||
    a.bottom <= b.top + 2 || b.bottom <= a.top + 2;
  const groups = "tr, .verdict, .x-axis, .y-axis, .positions li, figcaption, .legend, .facts";
  for (const group of document.querySelectorAll(groups)) {
    const seen = [], texts = document.createTreeWalker(group, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const text = texts.currentNode, parent = text.parentElement;
      if (!text.data.trim() || getComputedStyle(parent).clipPath !== "none") continue;
      const range = document.createRange();
      range.selectNode(text);
      const cell = parent.closest("td, th, .verdict > *, li, dt, dd, html");
      const holder = cell.getBoundingClientRect();
      const boxes = [...range.getClientRects()].filter((box) => box.width);
      if (boxes.some((box) => !inside(box, holder))) problems.push(`clipped: ${text.data}`);
      const crossing = boxes.some((box) => seen.some((old) => !apart(box, old)));
      if (crossing) problems.push(`overlaps: ${text.data}`);
      seen.push(...boxes);
    }
  }
  return problems;
}"""


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    with launch_firefox(executable, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def open_in_chromium(chromium):
    """Opens a page, which must log no error and make no request."""
    problems, contexts = [], []

    def open_tab(page, width=1366, **options):
        size = {"width": width, "height": 800}
        contexts.append(chromium.new_context(viewport=size, offline=True, **options))
        tab, url = contexts[-1].new_page(), page.path.as_uri()
        tab.on("console", lambda line: line.type in ("error", "warning") and problems.append(line))
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("request", lambda request: request.url != url and problems.append(request.url))
        tab.goto(url)
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def open_in_firefox(firefox):
    def open_tab(page):
        firefox.errors.clear()
        firefox.set_viewport_size({"width": 1366, "height": 800})
        firefox.goto(page.path.as_uri())
        return firefox

    yield open_tab
    assert firefox.errors == []


@pytest.fixture(params=["chromium", "firefox"])
def open_page(request):
    return request.getfixturevalue(f"open_in_{request.param}")


@pytest.fixture(scope="module")
def special_names_page(backtest, make_prices, make_sign_strategy, render_page):
    prices = make_prices(tickers=("A", "<i>", "$y$", "SPY"))
    learned = gf.Strategy(gf.Learned(Lasso(0.01)))
    strategies = dict.fromkeys(NAMES, learned) | {
        "long" * 30: make_sign_strategy("A"),
        "cash": make_sign_strategy("A", 0),
    }
    return render_page(backtest(prices, strategies))


@pytest.fixture(scope="module")
def comparison_page(render_page, run, portfolio_run):
    return render_page(run, portfolio_run)


@pytest.fixture(scope="module")
def short_run_page(backtest, make_prices, make_sign_strategy, render_page):
    """Its axes have whole dates, the widest labels."""
    return render_page(backtest(make_prices(rows=249), {"rule": make_sign_strategy("A")}))


def read_texts(tab, selector):
    elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return tab.evaluate(f"() => {elements}.map((element) => element.textContent.trim())")


def locate_point(tab, selector, x=0.5, y=0.5, text=""):
    """Scroll to the first match that contains `text`; return the point at fractions `x`, `y`."""
    return tab.evaluate(
        f"""() => {{
          const element = [...document.querySelectorAll({json.dumps(selector)})]
            .find(({{ textContent }}) => textContent.includes({json.dumps(text)}));
          element.scrollIntoView({{ block: "center" }});
          const {{ left, top, width, height }} = element.getBoundingClientRect();
          return [left + {x} * width, top + {y} * height];
        }}"""
    )


def click_element(tab, selector, **options):
    tab.mouse.click(*locate_point(tab, selector, **options))


def wait_for_text(tab, selector, text):
    tab.evaluate(
        f"""async () => {{
          const getText = () => document.querySelector({json.dumps(selector)}).textContent.trim();
          for (let n = 0; n < 500 && getText() !== {json.dumps(text)}; n++) {{
            await new Promise((end) => setTimeout(end, 20));
          }}
        }}"""
    )
    assert read_texts(tab, selector)[0] == text


def test_sorting_is_by_value_with_undefined_figures_last(open_page, special_names_page):
    tab = open_page(special_names_page)
    for is_descending in (True, False):
        click_element(tab, "#section-1 th button", text="Sharpe")
        *sharpes, cash = read_texts(tab, "#section-1 tbody td:nth-child(4)")
        assert sharpes == sorted(sharpes, key=float, reverse=is_descending)
        assert cash == "n/a"


def test_limit_that_is_exceeded_sorts_as_the_largest_number(open_in_chromium, page):
    table = open_in_chromium(page).locator(".block", has_text="Sharpe by trading cost")
    table.get_by_role("button", name="Break-even", exact=False).first.click()
    first, second, *_ = table.locator("tbody td:nth-last-child(2)").all_inner_texts()
    assert first == "over 1,000 bp"
    assert second.endswith(" bp")


def test_zoom_rescales_the_y_axis(open_page, page):
    tab, equity = open_page(page), page.read_plot("Equity and drawdown")[0]

    def assert_fitted(names):
        left, right, low, high = tab.evaluate(
            """() => {
              const { plot } = document.querySelector(".plot");
              const [{ svg, step }] = plot.panes, { y, height } = svg.viewBox.baseVal;
              return [...plot.range, -(y + height) * step, -y * step];
            }"""
        )
        visible = np.log(equity.loc[slice(*pd.to_datetime([left, right], unit="D")), names])
        assert low < visible.min(axis=None) < visible.max(axis=None) < high
        assert high - low < 1.3 * np.ptp(visible.to_numpy())
        assert len(read_texts(tab, "#section-1 .pane:first-of-type .y-axis span")) >= 2
        assert len(read_texts(tab, "#section-1 .x-axis span")) >= 2
        return right - left

    names, spans = list(equity), []
    for title in ("Show all dates", "Zoom in", "Zoom in", "Earlier", "Zoom out"):
        click_element(tab, f'[title="{title}"]')
        spans.append(assert_fitted(names))
    assert np.divide(spans[0], spans).tolist() == [1, 2, 4, 4, 2]
    for name in ("right", "wrong", "learner"):
        click_element(tab, ".legend button", text=name)
        names.remove(name)
    assert_fitted(names)
    assert len(read_texts(tab, "#section-1 .pane:first-of-type g:not(.off)")) == 3


def test_touch_zooms_and_its_tooltip_follows_and_closes(open_in_chromium, page):
    tab = open_in_chromium(page, width=390, has_touch=True, is_mobile=True)
    plot = tab.locator(".plot").first
    pane, tooltip, cursor = (plot.locator(name).first for name in (".pane", ".tooltip", ".cursor"))
    plot.scroll_into_view_if_needed()
    box, ticks = pane.bounding_box(), read_texts(tab, "#section-1 .x-axis span")
    screen = tab.context.new_cdp_session(tab)
    for kind, x in [("Start", 60), ("Move", 90), ("Move", 140), ("End", None)]:
        points = [{"x": box["x"] + x, "y": box["y"] + 50}] if x else []
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert read_texts(tab, "#section-1 .x-axis span") != ticks
    pane.tap(position={"x": 40, "y": 50})
    day = tooltip.locator("> b").inner_text()
    value = tooltip.locator("p", has_text="random").locator("b").first.inner_text()
    assert float(value) == pytest.approx(
        page.read_plot("Equity and drawdown")[0]["random"][day], 1e-3
    )
    area = plot.locator(".panes").bounding_box()
    assert tooltip.bounding_box()["y"] >= area["y"] + area["height"] - 1  # it covers no line
    position = cursor.bounding_box()["x"]
    plot.get_by_role("button", name="Zoom out").tap()
    assert tooltip.locator("> b").inner_text() == day
    assert cursor.bounding_box()["x"] > position + 20
    tooltip.tap()
    assert tooltip.is_hidden()
    pane.tap()
    assert tooltip.is_visible()
    tab.locator("h1").tap()
    assert tooltip.is_hidden()


def test_positions_by_date_and_weight_by_target(open_page, portfolio_run, portfolio_page):
    tab, held = open_page(portfolio_page), portfolio_run.compute_ledger("momentum").held

    def assert_positions(day):
        wait_for_text(tab, ".portfolio .date", day)
        rows = [row.split() for row in read_texts(tab, ".positions li")]
        weights = pd.Series({name: float(weight[:-1]) / 100 for name, weight in rows})
        np.testing.assert_allclose(
            weights.reindex(held.columns).fillna(0), held.loc[day], atol=6e-5
        )

    def set_value(selector, value, event):
        control = f"Object.assign(document.querySelector('{selector}'), {{ value: '{value}' }})"
        tab.evaluate(f"() => {control}.dispatchEvent(new Event('{event}'))")

    set_value(".portfolio input", "2016-07-10", "input")  # a Sunday
    assert_positions("2016-07-08")
    set_value(".portfolio select", "S07", "change")
    wait_for_text(tab, ".portfolio .legend button:last-of-type", "S07")
    click_element(tab, ".portfolio .pane", x=0.7)
    (day,) = read_texts(tab, ".portfolio .plot .tooltip > b")
    weight = read_texts(tab, ".portfolio .plot .tooltip p:last-child b")[0]
    assert float(weight[:-1]) == pytest.approx(100 * held["S07"][day], abs=0.06)
    assert_positions(day)
    tops = tab.evaluate(
        "() => [...document.querySelectorAll('.positions li')].map((li) => li.offsetTop)"
    )
    assert len(set(tops)) == len(tops)  # one position per row


def test_quantile_and_delay_plots_show_values(open_page, portfolio_run, portfolio_page):
    tab = open_page(portfolio_page)
    (skill,) = RunAnalysis([portfolio_run]).skills.values()
    for index, x, heading, interval, scale in (
        (0, 0.95, "Forecast quantile 5", skill.compute_quantile_intervals().iloc[-1], 100),
        (1, 0.03, "Delay 0", skill.ic_by_delay.iloc[0], 1),
    ):
        selector = f"[data-x]:nth-of-type({index + 1})"
        tab.mouse.move(*locate_point(tab, f"{selector} .pane", x=x))
        assert read_texts(tab, f"{selector} .tooltip > b") == [heading]
        (text,) = read_texts(tab, f"{selector} .tooltip p b")
        values = [float(number) for number in re.findall(r"-?[\d.]+", text)]
        assert values == pytest.approx(scale * interval.to_numpy(), abs=scale * 6e-4)


def test_sweep_heat_map_marks_its_best_cell_and_shows_values(open_page, sweep_run, sweep_page):
    tab, variants = open_page(sweep_page), gf.Result(sweep_run).sweep("trend")
    best = variants.loc[variants["sharpe"].idxmax()]
    tab.mouse.move(*locate_point(tab, ".maximum"))
    expected = [f"{best['sharpe']:.2f}", f"rows {best['rows']}, ticker {best['ticker']}"]
    assert read_texts(tab, ".cells .tooltip > *") == expected


def test_names_are_escaped(open_page, special_names_page):
    tab = open_page(special_names_page)
    tab.mouse.move(*locate_point(tab, ".pane"))
    assert tab.evaluate("() => window.broken") is None
    assert read_texts(tab, "#section-1 tbody th")[:5] == NAMES
    assert read_texts(tab, "#section-1 .tooltip span")[:5] == NAMES
    assert {"<i>_1", "$y$_1"} <= set(read_texts(tab, ".row-labels span"))


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("special_names_page", (360, 620, 780, 920, 1024, 1120, 1280, 1920)),
        ("comparison_page", (360, 620, 780, 920, 1024, 1120, 1280, 1920)),
        ("short_run_page", (360, 620, 780, 920, 1024, 1120, 1280, 1920)),
        ("simulation_page", (360, 1024)),
        ("fred_md_page", (360, 1024)),
    ],
)
def test_no_text_is_clipped_or_overlaps_on_screen_or_on_a4(open_page, request, name, widths):
    tab = open_page(request.getfixturevalue(name))
    tab.evaluate(PREPARE_LAYOUT)
    for width in widths[::3] if isinstance(tab, FirefoxTab) else widths:  # Firefox is slower
        tab.set_viewport_size({"width": width, "height": 800})
        tab.evaluate(AWAIT_FRAMES)
        assert tab.evaluate(FIND_LAYOUT_PROBLEMS) == [], width
    tab.set_viewport_size({"width": A4_WIDTH + 20, "height": 1000})  # with room for a scroll bar
    tab.evaluate(EMULATE_PRINT)
    assert tab.evaluate(FIND_LAYOUT_PROBLEMS) == []
    assert tab.evaluate(MEASURE_SMALLEST_FONT) >= 8


def test_printing_expands_panels_and_restores_them(open_page, portfolio_page):
    tab = open_page(portfolio_page)
    count_collapsed = "() => document.querySelectorAll('details:not([open])').length"
    collapsed_count = tab.evaluate(count_collapsed)
    tab.evaluate(
        f"() => addEventListener('beforeprint', () => (window.printed = ({count_collapsed})()))"
    )
    assert tab.pdf(format="A4").startswith(b"%PDF")
    assert (
        tab.evaluate("() => window.printed") == 0 < collapsed_count == tab.evaluate(count_collapsed)
    )


def test_layout_check_detects_clipping_and_overlap(open_in_chromium, page):
    tab = open_in_chromium(page)
    tab.add_style_tag(content=".verdict { grid-template-columns: repeat(5, 60px) }")
    kinds = {problem.split(":")[0] for problem in tab.evaluate(FIND_LAYOUT_PROBLEMS)}
    assert kinds >= {"clipped", "overlaps"}


def test_plots_and_positions_render_without_javascript(open_in_chromium, portfolio_page):
    tab = open_in_chromium(portfolio_page, java_script_enabled=False)
    assert tab.locator(".pane path.solid").first.bounding_box()["width"] > 400
    assert tab.locator(".positions li").count() == 39


def test_index_sorts_and_links_to_each_run(chromium, run, portfolio_run, tmp_path):
    for name, saved in {"rules #1": run, "<b>book": portfolio_run}.items():
        gf.Result(replace(saved)).save(tmp_path / name)
    update_index(tmp_path)
    tab = chromium.new_page(viewport={"width": 360, "height": 800})
    tab.goto((tmp_path / "index.html").as_uri())
    assert tab.evaluate(FIND_LAYOUT_PROBLEMS) == []
    tab.get_by_role("button", name="Best Sharpe").click()
    assert tab.locator("tbody th").all_inner_texts() == ["rules #1", "<b>book"]
    tab.get_by_role("link", name="rules #1").click()
    tab.wait_for_url("**/report.html")
    assert read_texts(tab, "h1") == ["Walk-forward backtest on SPY"]
    tab.close()
