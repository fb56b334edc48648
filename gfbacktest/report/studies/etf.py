"""The section that compares a run with the paper's Tables 3 and 4."""

from collections.abc import Iterator, Sequence

import pandas as pd

from gfbacktest.formatting import format_list, format_number
from gfbacktest.report.blocks import Block, Facts, Section, Table, Text
from gfbacktest.report.metric_columns import get_metric_columns
from gfbacktest.report.studies.study_page import PAPER, StripPlot, compare_with_paper
from gfbacktest.results import ALWAYS_LONG, BASELINES, CASH, ENSEMBLE, RULES, Run
from gfbacktest.results.output import identify_study
from gfbacktest.studies import etf, paper
from gfbacktest.studies.etf import FIRST_TEST, LAST_TEST

# The paper's value of each option that changes what is fitted or traded.
PAPER_OPTIONS = {
    "train": 504,
    "valid": 60,
    "test": 252,
    "seeds": 20,
    "smooth": 20,
    "vol_target": 0.2,
    "cap": 2,
    "rebalance": "daily",
    "fill": "close",
    "lag": 0,
    **dict.fromkeys(("cost_bps", "sell_cost_bps", "borrow_bps", "financing_bps"), 0),
    **dict.fromkeys(("impact", "risk_free"), 0),
    **dict.fromkeys(("expanding", "pooled", "members", "band", "price_limit"), False),
    **dict.fromkeys(("top", "bottom", "long_only", "market_neutral"), False),
    **dict.fromkeys(("max_weight", "neutral", "max_turnover"), False),
    "trials": 20,
    "sizing": "paper",
}
TITLE = "The ETF study"
SHARPE_STANDARD_ERROR = 0.38
RULE_TABLES = {
    "scaled": ("Table 3", "the peak-scaled forecast"),
    "position": ("Table 4", "the smoothed position"),
}


def build_section(run: Run, results: pd.DataFrame) -> Section:
    blocks = [_compare_rule(rule, results[results["rule"] == rule]) for rule in RULES]
    plots, tables = zip(*blocks, strict=True)
    return Section(
        "Comparison with the paper",
        [
            Text(f"{describe_best_models(results)} {_compare_with_paper(run, results)}"),
            Facts("Trading rules", list(_describe_trading(run)), wide=True),
            Facts("Departures from the paper", list(_list_departures(run)), wide=True),
            *plots,
            *tables,
        ],
        f"Our figures and those of {PAPER}. The standard error of a seven-year Sharpe ratio is "
        f"about {SHARPE_STANDARD_ERROR}.",
    )


def rebuild_sections(runs: Sequence[Run]) -> tuple[list[Section], str]:
    """Return the extra sections and the title for the page of a saved ETF study; else neither."""
    if len(runs) == 1 and runs[0].directory and identify_study(runs[0].directory) == "etf":
        return [build_section(runs[0], etf.tabulate_results(runs[0]))], TITLE
    return [], ""


def describe_best_models(results: pd.DataFrame) -> str:
    """Compare our best model under each rule with the paper's best and with always-long."""
    sentences = []
    for rule in RULES:
        rows = results[(results["rule"] == rule) & (results["seed"] == ENSEMBLE)]
        sharpes, published = rows.set_index("model")["sharpe"].dropna(), paper.ETF["sharpe"][rule]
        models = sharpes.drop([*BASELINES, CASH], errors="ignore")
        clauses = [f"here {models.idxmax()}, {format_number(models.max())}"] if len(models) else []
        clauses.append(f"in the paper {published.idxmax()}, {format_number(published.max())}")
        if ALWAYS_LONG in sharpes:
            clauses.append(f"{ALWAYS_LONG}, {format_number(sharpes[ALWAYS_LONG])}")
        sentences.append(f"Best Sharpe ratio of {RULE_TABLES[rule][1]}: {'; '.join(clauses)}.")
    return " ".join([*sentences, "Both are selected in hindsight."])


def _compare_with_paper(run: Run, results: pd.DataFrame) -> str:
    """Compare the best Sharpe ratios of the smoothed position."""
    rows = results[(results["rule"] == "position") & (results["seed"] == ENSEMBLE)]
    best = rows.loc[~rows["model"].isin([*BASELINES, CASH]), "sharpe"].max()
    departures = dict(_list_departures(run))
    texts = {"Test period": "another test period", "Options": "other options"}
    obstacles = [text for name, text in texts.items() if name in departures]
    obstacles += ["a model with a Sharpe ratio"] * pd.isna(best)
    gain = best - paper.ETF["sharpe"]["position"].max()
    return compare_with_paper(gain, SHARPE_STANDARD_ERROR, obstacles)


def _compare_rule(rule: str, results: pd.DataFrame) -> tuple[Block, Block]:
    source, signal = RULE_TABLES[rule]
    published, keys = paper.ETF.loc[rule], [*paper.ETF.columns, "up_days"]
    columns = get_metric_columns(*keys)
    ensembles = results[results["seed"] == ENSEMBLE].set_index("model")[keys]
    singles = results[results["seed"] != ENSEMBLE]
    by_seed = {name: singles.loc[singles["model"] == name, keys] for name in ensembles.index}
    rows = {}
    for name, seeds in by_seed.items():
        rows[name] = ensembles.loc[name]
        if len(seeds) > 1:
            moments = {key: seeds[key].agg(["mean", "std"]).dropna() for key in keys}
            texts = {key: " ± ".join(map(columns[key].format, moments[key])) for key in keys}
            rows[f"{name}: single seeds"] = pd.Series({k: v or None for k, v in texts.items()})
        if name in published.index:
            rows[f"{name}: the paper"] = published.loc[name]
    plot = StripPlot(
        f"Sharpe ratio of {signal}",
        {name: seeds["sharpe"] for name, seeds in by_seed.items()},
        {"ensemble": ensembles["sharpe"], "the paper": published["sharpe"]},
        caption=f"The paper's figures are from its {source}.",
    )
    table = Table(
        f"Trading {signal}, with the paper's {source}",
        pd.DataFrame(rows).T.rename_axis("Model"),
        columns,
        caption="The ensemble, then the mean ± standard deviation over single seeds. Hit rate and "
        f"IC are those of {signal}.",
        sortable=False,
        has_glossary=rule == RULES[0],
    )
    return plot, table


def _describe_trading(run: Run) -> Iterator[tuple[str, str]]:
    settings = run.manifest.settings
    records = [record for record in run.strategies.values() if record.kind != "baseline"]
    targets = list(dict.fromkeys(target for record in records for target in record.targets))
    yield "Targets", f"{format_list(targets or settings.target)}. Costs: {run.costs}."
    yield "Features", f"The moving-average returns of {format_list(settings.universe, 12)}."
    yield "Peak-scaled forecast", "The forecast over 1.2 times its training peak, within [-1, 1]."
    for steps in dict.fromkeys(tuple(record.sizing) for record in records):
        names = [record.name for record in records if tuple(record.sizing) == steps]
        yield "Smoothed position", f"{format_list(names)}: {', '.join(steps) or 'as stated'}."


def _list_departures(run: Run) -> Iterator[tuple[str, str]]:
    settings, folds = run.manifest.settings, run.manifest.folds
    yield (
        "Data",
        f"Features from {len(settings.universe):,} stored series. The paper uses S&P's price "
        "returns of the index and its 11 sectors, from 2014-08-01.",
    )
    if (span := (folds[0].test[0], folds[-1].test[1])) != (FIRST_TEST, LAST_TEST):
        yield "Test period", f"{span[0]} to {span[1]}; the paper's is {FIRST_TEST} to {LAST_TEST}."
    changed = [
        f"--{key.replace('_', '-')}"
        + ("" if value is True else f" {','.join(value) if key == 'neutral' else value}")
        + ("" if published is False else f" (the paper: {published})")
        for key, published in PAPER_OPTIONS.items()
        if (value := getattr(settings, key)) not in (None, (), published)
    ]
    if changed:
        yield "Options", ", ".join(changed) + "."
    if settings.space == "paper":
        yield "Network sizes", "As in the authors' code, with 20 factors; the paper says 11 to 22."
    else:
        yield "Network sizes", "Smaller, and the best trials are averaged. See --space paper."
    yield "Scaling", "Features and labels are standardised; in the authors' code they are not."
    yield "Search", "Trials are proposed in batches of ten, and weak ones are pruned."
    yield "PCA layers", "Recomputed axes are matched to the previous ones in order and sign."
    yield "Seeds", "A model's first row trades the mean of its seeds' forecasts."
    yield "Drawdown", "Returns are compounded; the authors' code sums them."
