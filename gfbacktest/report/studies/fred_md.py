"""The page of the FRED-MD study."""

import math

import pandas as pd

from gfbacktest.formatting import format_count, format_integer, format_number, format_precise
from gfbacktest.report.blocks import Block, Column, Section, Table
from gfbacktest.report.colors import assign_colors
from gfbacktest.report.plots import Line, Pane, Plot
from gfbacktest.report.studies.study_page import PAPER, StudyPage, compare_with_paper
from gfbacktest.studies import paper
from gfbacktest.studies.fred_md import BASELINE, average_over_seeds, rank_models
from gfbacktest.studies.fred_md_data import DEVELOPMENT_SHARE

RANKING_COLUMNS = {
    "rank": Column("Rank", format_number, "Mean over series of the rank by test R²; 1 is best."),
    "rank_of_five": Column("Among five", format_number, "The same among the paper's five models."),
    "paper_rank": Column("Paper's rank", format_number, "Among the same five, on all its series."),
    "wins": Column("Wins", format_integer, f"Series on which it beats the {BASELINE}."),
    "seed_wins": Column("Single seeds", definition="Minimum and maximum wins of one seed."),
    "paper_wins": Column("Paper's wins", format_integer, f"Of {paper.FRED_MD_SERIES} series."),
    "median": Column("Median R²", format_precise, "On the test months, against the training mean."),
}
WARNING = (
    "As in the paper, outliers are detected on the whole sample, test months included, and any "
    "month with an outlier or a gap is dropped."
)


def build_page(r2: pd.DataFrame, months: pd.DataFrame, refit: bool = False) -> StudyPage:
    means, dates = average_over_seeds(r2), months.dropna().index
    split = round(DEVELOPMENT_SHARE * len(dates))
    ranks, seed_count = rank_models(r2), len(r2.index.unique("seed"))
    ranking = _tabulate_ranking(ranks.copy(), len(means), seed_count)
    summary: list[Block] = [ranking]
    if BASELINE in means and len(means.columns) > 1:
        summary.append(_plot_error_ratios(means))
    columns = {name: Column(name, format_precise, shade_limit=1) for name in means.columns}
    all_series = Table("Test R² of every series", means.rename_axis("Series"), columns)
    introduction = (
        f"Section 5.2 of {PAPER}. Each series is predicted from the others in the same month. "
        "This tests regression with about as many features as rows; it is not a forecast."
    )
    facts = [
        ("Series", f"{len(means)} of {months.shape[1]}"),
        ("Training and validation", f"{format_count(split, 'month')} from {dates[0]:%Y-%m}"),
        ("Test", f"{format_count(len(dates) - split, 'month')} from {dates[split]:%Y-%m}"),
        ("Final fit", "On both, unlike the paper's" if refit else "On the training months"),
        ("Seeds", str(seed_count)),
    ]
    sections = [
        Section("Ranking", summary, introduction),
        Section("Series", [*_tabulate_published_series(means), all_series]),
    ]
    conclusion = _describe_best(ranks, len(means), refit)
    return StudyPage("The FRED-MD study", ranking, conclusion, sections, facts, [WARNING])


def _tabulate_ranking(frame: pd.DataFrame, series_count: int, seed_count: int) -> Table:
    """A published column is shown only next to one of ours that measures the same thing."""
    caption = "Run with --seeds to measure the variation between seeds."
    if "rank_of_five" in frame:
        frame["paper_rank"] = paper.FRED_MD_RANK
    if "wins" in frame and series_count == paper.FRED_MD_SERIES:
        frame["paper_wins"] = paper.FRED_MD_WINS
    if seed_count > 1:
        caption = "By each series' mean R² over seeds, as in results.csv."
        if "wins" in frame:
            bounds = frame[["fewest_wins", "most_wins"]].dropna().astype(int).astype(str)
            frame["seed_wins"] = bounds["fewest_wins"] + " to " + bounds["most_wins"]
    columns = {key: column for key, column in RANKING_COLUMNS.items() if key in frame}
    title = f"Ranking on {series_count:,} series" + ", with the paper's Table 6" * (
        "paper_rank" in frame
    )
    return Table(title, frame.rename_axis("Model"), columns, caption=caption, sortable=False)


def _describe_best(ranking: pd.DataFrame, series_count: int, refit: bool) -> str:
    """Compare by wins over the lasso, which unlike ranks do not depend on the other models."""
    published = paper.FRED_MD_RANK
    ranks, best, total = ranking["rank"], str(published.idxmin()), paper.FRED_MD_SERIES
    wins = ranking.reindex(columns=["wins"])["wins"].get(best, math.nan)
    obstacles = [f"{total} series"] * (series_count != total)
    obstacles += [f"both {best} and the {BASELINE}"] * pd.isna(wins)
    obstacles += ["no refit on the validation months"] * refit
    published_wins = paper.FRED_MD_WINS[best]
    binomial_error = math.sqrt(published_wins * (1 - published_wins / total))
    counts = (
        f"{best} beats the {BASELINE} on {wins:.0f} series, and on {published_wins} in the paper. "
    )
    return (
        f"Here {ranks.idxmin()}, with a mean rank of {format_number(ranks.min())} among "
        f"{format_count(len(ranks), 'model')}. In the paper {best}, with "
        f"{format_number(published.min())} among its {len(published)}. {counts * (not obstacles)}"
        + compare_with_paper(wins - published_wins, binomial_error, obstacles)
    )


def _plot_error_ratios(means: pd.DataFrame) -> Plot:
    errors = 1 - means
    ratios = errors.drop(columns=BASELINE).div(errors[BASELINE], axis=0).clip(1 / 8, 8)
    lines = [
        Line(name, color, ratios[name].sort_values().set_axis(range(1, len(ratios) + 1)))
        for name, color in zip(ratios.columns, assign_colors(ratios.columns), strict=True)
    ]
    return Plot(
        f"Test MSE relative to the {BASELINE}",
        [Pane("", lines, 220, log=True, guides=[0])],
        caption="Each model's series, sorted; below 1 is a win. Clipped to [1/8, 8].",
        x_label="Series",
    )


def _tabulate_published_series(means: pd.DataFrame) -> list[Table]:
    published = paper.FRED_MD_R2
    if not len(series := published.index.intersection(means.index)):
        return []
    columns = {}
    for name in means.columns:
        columns[name] = Column(name, format_precise)
        if name in published:
            columns[f"{name} paper"] = Column("paper", format_precise)
    frame = means.loc[series].join(published.add_suffix(" paper")).rename_axis("Series")
    caption = "Test R², so higher is better; the paper prints its negative."
    return [Table("The series of the paper's Table 5", frame, columns, caption=caption)]
