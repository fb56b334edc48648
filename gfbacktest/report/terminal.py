"""The first screen as plain text, within `WIDTH` columns unless a name is longer."""

import textwrap
from collections.abc import Iterator
from functools import partial

import pandas as pd

from gfbacktest.analysis.inference import Interval, Outcome
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.formatting import NOT_AVAILABLE, format_precise
from gfbacktest.report import captions
from gfbacktest.report.differences import find_differences
from gfbacktest.report.metric_columns import HEADLINE_METRICS, get_metric_columns
from gfbacktest.results import ALWAYS_LONG

WIDTH = 80


def render_summary(analysis: RunAnalysis) -> str:
    comparison, verdicts = analysis.comparison, analysis.verdicts
    period, *settings = (f"{name}: {text}" for name, text in captions.describe_settings(comparison))
    lines = [*_render_run_comparison(analysis), wrap_text(period), *_pack_phrases(settings, ". ")]
    always_long = [result for result in comparison.baselines if result.record.name == ALWAYS_LONG]
    for names, description in captions.describe_strategies(comparison.strategies + always_long):
        lines.append(wrap_text(f"{names}: {description}"))
    lines += [_render_metrics(analysis), "", wrap_text(captions.build_headline(verdicts))]
    for verdict in verdicts:
        if len(verdicts) > 1 or verdict.outcome is Outcome.UNDEFINED:  # else it is the headline
            lines.append(wrap_text(f"{verdict.result.name}: {verdict.reason.message}"))
        differences = [
            f"{pair.benchmark.record.name} {captions.format_difference(pair.difference)}"
            for pair in map(partial(captions.mask_difference, analysis), verdict.comparisons)
        ]
        lines += _pack_phrases(differences, ", ", "  Sharpe vs ")
        lines += [wrap_text(caveat, "  ") for caveat in captions.list_caveats(verdict)]
    return "\n".join(lines)


def _render_run_comparison(analysis: RunAnalysis) -> Iterator[str]:
    if len(analysis.comparison.runs) == 1:
        return
    differences = find_differences(analysis.comparison.runs)
    yield "Differences:" if differences else "These runs have the same options, code and data."
    for name, by_run in differences.items():
        values = "; ".join(f"{value} ({label})" for label, value in by_run.items())
        yield wrap_text(f"{name}: {values}", "  ")
    yield wrap_text(captions.build_comparison_headline(analysis))
    for pair in (pair for _, pairs in analysis.run_pairs for pair in pairs):
        names = f"{pair.result.name} vs {pair.benchmark.name}"
        difference = captions.format_difference(captions.mask_difference(analysis, pair).difference)
        outcome = pair.outcome if pair.outcome is Outcome.BETTER else captions.describe_pair(pair)
        yield wrap_text(f"{names}: Sharpe {difference}, {outcome}", "  ")
    yield from filter(None, [wrap_text(captions.describe_unpaired(analysis), "  ")])
    yield ""


def _render_metrics(analysis: RunAnalysis) -> str:
    columns, rows = get_metric_columns(*HEADLINE_METRICS), {}
    labels = {key: column.label for key, column in columns.items()} | {
        "volatility": "Vol",
        "max_drawdown": "Max DD",
        "turnover": f"Turnover/{analysis.comparison.period_name}",
    }
    for result in analysis.comparison.results:
        metrics = captions.get_headline_metrics(analysis, result)
        row = {labels[key]: column.format(metrics.get(key)) for key, column in columns.items()}
        ic = analysis.skills[result].rank_ic if result in analysis.skills else Interval()
        text = f"{format_precise(ic.estimate)} +/- {format_precise(ic.high - ic.estimate)}"
        rows[result.name] = row | {"Rank IC (95%)": text if ic.is_defined else NOT_AVAILABLE}
    return pd.DataFrame.from_dict(rows, "index").to_string()


def _pack_phrases(phrases: list[str], separator: str, prefix: str = "") -> list[str]:
    """Join as many whole phrases per line as fit in `WIDTH`. Each line starts with `prefix`."""
    lines = [prefix + phrases[0]]
    for phrase in phrases[1:]:
        joined = lines[-1] + separator + phrase
        lines[-1:] = [joined] if len(joined) <= WIDTH else [lines[-1], prefix + phrase]
    return list(map(wrap_text, lines))


def wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text` with a hanging indent, without breaking any word."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
