"""`gfbacktest study`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.options import add_options, add_run_options
from gfbacktest.config import RUNTIME_OPTIONS

MAX_FEATURE_COUNT = 10_000
ETF_DEFAULTS = {  # for --help, where they differ from those of `run`
    "target": "SPY, or SP500 if only that is stored",
    "first_test": "2017-08-01 if the prices allow",
    "seeds": "20",
    "cost_bps": "0",
    "risk_free": "0",
}
TABULAR_OPTIONS = ["seeds", "seed", "trials", "space", *sorted(RUNTIME_OPTIONS)]
SIMULATION_DEFAULTS = {"seeds": 3, "seed": 1000}
FRED_MD_DEFAULTS = {"seeds": 1, "seed": 0}


class CommaSeparated(click.ParamType):
    """A comma-separated list of distinct values of `item_type`."""

    name = "list"

    def __init__(self, item_type: click.ParamType) -> None:
        self.item_type = item_type

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        items = (self.item_type.convert(item.strip(), param, ctx) for item in value.split(","))
        return list(dict.fromkeys(items))


@click.group(context_settings={"show_default": True})
def study() -> None:
    """Repeat one of the paper's studies. One that is stopped resumes from the cache."""


@study.command()
@click.argument("strategies", nargs=-1, metavar="[MODEL]...")
@partial(add_run_options, defaults=ETF_DEFAULTS)
@click.pass_obj
def etf(workspace: Path, /, **options: Any) -> None:
    """Trade the S&P 500 from its sectors (Tables 3 and 4).

    A run on the stored prices, with the paper's defaults: its seven models, 20 seeds, no costs, a
    rate of zero, and tests from 2017-08-01. Add `--space paper` for its networks' sizes.
    """
    from gfbacktest.cli.backtesting import (
        check_output_directory,
        format_command_line,
        open_backtest,
        publish_run,
        resolve_settings,
    )
    from gfbacktest.data.store.store import Store
    from gfbacktest.report.studies.etf import describe_best_models
    from gfbacktest.results.output import RESULTS_FILE
    from gfbacktest.studies import etf

    settings = etf.apply_paper_defaults(
        resolve_settings(options)[0], Store(workspace / "data").read_prices()
    )
    check_output_directory(workspace, settings.out, "etf")
    with open_backtest(workspace, settings) as backtest:
        run = backtest.run(format_command_line())
    results = etf.tabulate_results(run)
    click.echo(describe_best_models(results))
    publish_run(run, workspace, "study-etf", results)
    click.echo(f"Results: {run.directory and run.directory / RESULTS_FILE}")


@study.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option(
    "--p",
    "dimensions",
    type=CommaSeparated(click.IntRange(1, MAX_FEATURE_COUNT)),
    metavar="P,...",
    help="Numbers of features.  [default: 500,1500,3000; 500 if models are named]",
)
@click.option(
    "--observation",
    "observations",
    type=CommaSeparated(click.IntRange(1, 2)),
    default="1,2",
    metavar="1,2",
    help="Features load on the factors (1), or on their exponentials (2).",
)
@click.option(
    "--noise",
    type=click.Choice(["uniform", "normal"]),
    default="uniform",
    help="The features' own noise: the paper's, or normal with the same variance.",
)
@click.option(
    "--diagnostics/--no-diagnostics",
    default=None,
    help="Also study the PCA schedule and hyperparameters.  [default: unless models are named]",
)
@add_options(TABULAR_OPTIONS, SIMULATION_DEFAULTS)
@click.pass_obj
def simulation(
    workspace: Path,
    /,
    models: tuple[str, ...],
    dimensions: list[int] | None,
    observations: list[int],
    noise: str,
    diagnostics: bool | None,
    **options: Any,
) -> None:
    """Score models where the truth is known (Table 2; Figures 2 to 4 and 7 to 11).

    The default models are gfnn, the paper's and its ablations; the three slowest go past 500
    features only if --p says so. The paper's full size is
    `--space paper --seeds 20 --p 500,1000,1500,2000,2500,3000`.
    """
    from gfbacktest.cli.study_support import open_runner, parse_study_settings, publish_study
    from gfbacktest.report.studies.simulation import build_page
    from gfbacktest.studies.sensitivity import analyze_sensitivity
    from gfbacktest.studies.simulation import run_simulation, select_dimensions

    settings = parse_study_settings(SIMULATION_DEFAULTS, options)
    by_model, sensitivity = select_dimensions(models, dimensions or ()), None
    with open_runner(workspace, "simulation", settings) as (runner, seeds):
        results = run_simulation(by_model, observations, seeds, runner, noise)
        if diagnostics or (diagnostics is None and not models):
            p = int(results["p"].min())
            sensitivity = analyze_sensitivity(seeds[0], p, observations[0], runner, noise)
    page = build_page(results, sensitivity, noise)
    publish_study(results, page, workspace, "simulation", settings.out)


@study.command("fred-md")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option(
    "--series",
    type=CommaSeparated(click.STRING),
    metavar="A,B,...",
    help="The series to predict; by default all.",
)
@click.option(
    "--refit",
    is_flag=True,
    help="Fit each tuned model again on the training and validation months together.",
)
@add_options(TABULAR_OPTIONS, FRED_MD_DEFAULTS)
@click.pass_obj
def fred_md(
    workspace: Path,
    /,
    file: Path,
    models: tuple[str, ...],
    series: list[str] | None,
    refit: bool,
    **options: Any,
) -> None:
    """Predict each FRED-MD series from the others (Tables 5 and 6).

    FILE is a monthly CSV as the St. Louis Fed publishes it. The default models are gfnn and the
    paper's five. Each seed draws another split into training and validation months.
    """
    from gfbacktest.cli.study_support import open_runner, parse_study_settings, publish_study
    from gfbacktest.report.studies.fred_md import build_page
    from gfbacktest.studies.fred_md import MODELS, run_fred_md, tabulate_results
    from gfbacktest.studies.fred_md_data import read_fred_md

    settings, months = parse_study_settings(FRED_MD_DEFAULTS, options), read_fred_md(file)
    series = series or list(months.columns)
    with open_runner(workspace, "fred-md", settings) as (runner, seeds):
        r2 = run_fred_md(months, models or MODELS, series, seeds, runner, refit)
    page = build_page(r2, months, refit)
    publish_study(tabulate_results(r2), page, workspace, "fred-md", settings.out)
