"""`gfbacktest track`."""

from pathlib import Path

import click

from gfbacktest.cli.options import JSON_OPTION, add_options


@click.command()
@click.argument("strategy", required=False)
@JSON_OPTION
@add_options(["jobs"])
@click.pass_obj
def track(workspace: Path, /, strategy: str | None, as_json: bool, jobs: str | None) -> None:
    """Show what the logged signals have earned, and where a backtest now disagrees.

    `signal` and `orders` log what they give. Each signal is held until the next, at the costs and
    lag that it was given with.
    """
    from gfbacktest.cli.backtesting import open_backtest, print_warnings
    from gfbacktest.cli.signal import print_json, print_table, to_records
    from gfbacktest.config import parse_settings
    from gfbacktest.live.signal_log import read_signal_log
    from gfbacktest.live.tracking import track_accounts

    names = [strategy] if strategy else []
    accounts, log_diagnostics = read_signal_log(workspace, names, stored=True)
    # The baseline is a placeholder: each account looks up its own strategy.
    settings = parse_settings({"strategies": "buy-and-hold", "jobs": jobs})
    with open_backtest(workspace, settings) as base:
        record, diagnostics = track_accounts(accounts, base, workspace)
    print_warnings(log_diagnostics + diagnostics)
    disagreements = record.disagreements
    by_account = dict(list(disagreements.groupby(["strategy", "options"], sort=False)))
    if as_json:
        rows = to_records(record.summary)
        for row in rows:
            account = by_account.get((row["strategy"], row["options"]), disagreements[:0])
            row["days"] = to_records(account.drop(columns=["strategy", "options"]))
        print_json(rows)
        return
    summary = record.summary
    for column in ("options", "backdated"):
        summary = summary if summary[column].astype(bool).any() else summary.drop(columns=column)
    print_table(summary, {"earned": "{:+.2%}", "backtest": "{:+.2%}"})
    for (name, options), account in by_account.items():
        click.echo(f"\nA backtest now disagrees with {f'{name} {options}'.strip()}:")
        for cause, group in account.groupby("cause", sort=False):
            click.echo(f"  Cause: {cause}.")
            for day in group.itertuples():
                weights = f"signal {day.signal:+.4g}, backtest {day.backtest:+.4g}"
                click.echo(f"    {day.date:%Y-%m-%d}  {day.target}: {weights}")
    if disagreements.empty and record.summary["disagreements"].notna().all():
        click.echo("A backtest made now agrees with every signal.")
