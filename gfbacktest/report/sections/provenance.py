"""The Reproducibility section: the command, the look-ahead audit, settings and hashes."""

import shlex
from itertools import pairwise

from gfbacktest.config import RUNTIME_OPTIONS
from gfbacktest.formatting import format_count
from gfbacktest.report.blocks import Block, Code, Facts, Panel, Section
from gfbacktest.report.context import PageContext
from gfbacktest.report.differences import format_setting
from gfbacktest.results import Run
from gfbacktest.results.manifest import StrategyRecord
from gfbacktest.results.output import MANIFEST_FILE

HASH_LENGTH = 16
MAX_LISTED_SERIES = 30


def build_section(context: PageContext) -> Section:
    panels = [Panel(label, _build_blocks(run)) for label, run in context.comparison.runs.items()]
    return Section("Reproducibility", panels if len(panels) > 1 else panels[0].blocks)


def build_repeat_command(run: Run) -> str:
    """Return the run's command with `--end` at its last day and without `--out`."""
    command = run.manifest.command
    if not command.startswith("gfbacktest "):  # a Python call
        return command
    arguments = _remove_option(shlex.split(command), "--out")
    if _remove_option(arguments, "--workspace")[1:2] != ["run"]:
        return shlex.join(arguments)
    if run.directory and arguments != _remove_option(arguments, "--config"):  # it may set `out` too
        prefix = arguments[: arguments.index("run") + 1]
        return shlex.join([*prefix, "--config", str(run.directory.resolve() / MANIFEST_FILE)])
    return shlex.join([*_remove_option(arguments, "--end"), "--end", str(run.manifest.data.last)])


def _remove_option(arguments: list[str], flag: str) -> list[str]:
    pairs = pairwise(["", *arguments])
    return [current for previous, current in pairs if flag not in (previous, current.split("=")[0])]


def _build_blocks(run: Run) -> list[Block]:
    manifest, data = run.manifest, run.manifest.data
    settings = manifest.settings.to_dict(exclude=RUNTIME_OPTIONS)
    names_by_audit: dict[str, list[str]] = {}
    for record in manifest.strategies:
        if record.kind != "baseline":
            names_by_audit.setdefault(_describe_audit(run, record), []).append(record.name)
    hashes = [(name, digest[:HASH_LENGTH]) for name, digest in data.hashes.items()]
    joins = [(note.subject, note.message) for note in manifest.notes if note.topic == "joined"]
    details = [
        Facts("Settings", [(k.replace("_", "-"), format_setting(v)) for k, v in settings.items()]),
        Facts(
            "Data and libraries",
            [*_truncate_facts(hashes), *_truncate_facts(joins), *manifest.versions.items()],
            caption=f"{format_count(data.rows, 'row')} from {data.first} to {data.last}, "
            f"{data.periods_a_year} a year. Each series is listed with a hash of its values.",
        ),
    ]
    return [
        Code(
            f"Command, first run on {manifest.created:%Y-%m-%d at %H:%M %Z}",
            build_repeat_command(run),
            caption=f"gfbacktest run --config {MANIFEST_FILE}, with the run's own file, also pins "
            "the tickers and the first day, and warns of changed data, code or libraries.",
        ),
        Facts(
            "Look-ahead audit",
            [(", ".join(names), text) for text, names in names_by_audit.items()],
            caption="Each user function is called again on truncated histories, and must return "
            "the same past values. A failure stops the run.",
            wide=True,
        ),
        Facts(
            "Strategies", [(r.name, _describe_record(r)) for r in manifest.strategies], wide=True
        ),
        Panel("Settings, data and libraries", details),
    ]


def _truncate_facts(facts: list[tuple[str, str]]) -> list[tuple[str, str]]:
    omitted = len(facts) - MAX_LISTED_SERIES
    return facts[:MAX_LISTED_SERIES] + [(f"{omitted:,} more", f"in {MANIFEST_FILE}")] * (
        omitted > 0
    )


def _describe_audit(run: Run, record: StrategyRecord) -> str:
    sentences = [
        f"Its {check.role} {check.function} is not audited: {check.unaudited}."
        if check.unaudited
        else f"Its {check.role} {check.function} passed, truncated at {check.cuts:,} of "
        f"{format_count(check.days, 'day')}."
        for check in run.manifest.audit
        if check.strategy == record.name
    ] or ["Built-in functions only, which the package's tests audit."]
    if record.kind == "learned":
        sentences.append("Every fit passed a check that later rows do not change its forecasts.")
    return " ".join(dict.fromkeys(sentences))


def _describe_record(record: StrategyRecord) -> str:
    horizon = f" Horizon: {format_count(record.horizon, 'bar')}." * (record.kind == "learned")
    return (
        f"{record.description}{horizon} Source: {record.source}; hash {record.hash[:HASH_LENGTH]}."
    )
