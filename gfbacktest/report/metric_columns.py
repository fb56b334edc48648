"""The label, format and definition of each metric that several tables show."""

from gfbacktest.formatting import (
    format_number,
    format_percent,
    format_precise,
    format_precise_percent,
    make_formatter,
    make_interval_formatter,
)
from gfbacktest.report.blocks import Column

_METRICS = {
    "annual_return": ("Return", format_percent, "Arithmetic mean, annualised."),
    "cagr": ("CAGR", format_percent, "Compound annual growth rate."),
    "volatility": ("Volatility", format_percent, "Standard deviation of returns, annualised."),
    "sharpe": ("Sharpe", format_number, "Annualised excess return over volatility."),
    "gross_sharpe": ("Gross Sharpe", format_number, "Sharpe ratio before costs."),
    "sortino": ("Sortino", format_number, "Annualised excess return over downside deviation."),
    "max_drawdown": ("Max drawdown", format_percent, "Largest peak-to-trough fall of equity."),
    "calmar": ("Calmar", format_number, "CAGR over maximum drawdown."),
    "alpha": ("Alpha", format_percent, "Annualised regression intercept on the benchmark."),
    "beta": ("Beta", format_number, "Regression slope on the benchmark."),
    "tracking_error": (
        "Tracking error",
        format_percent,
        "Annualised volatility of active returns.",
    ),
    "information_ratio": ("Information ratio", format_number, "Active return over tracking error."),
    "turnover": ("Turnover", format_percent, "Sum of absolute weight changes, per period."),
    "average_position": ("Gross leverage", make_formatter(2, unit="x"), "Mean over test days."),
    "directional_accuracy": (
        "Hit rate",
        format_percent,
        "Share of non-zero forecasts with the right sign.",
    ),
    "nonzero_share": ("Non-zero forecasts", format_percent, "As a share of all forecasts."),
    "up_days": (
        "Up days",
        format_percent,
        "Share of positive returns: the hit rate of always-long.",
    ),
    "ic": ("IC", format_precise, "Pearson correlation of forecasts with forward returns."),
    "rank_ic": ("Rank IC", format_precise, "Spearman correlation, which is robust to outliers."),
    "oos_r2": ("R²", format_precise_percent, "Out of sample, against the training mean."),
}
METRIC_COLUMNS = {key: Column(*fields) for key, fields in _METRICS.items()}
HEADLINE_METRICS = ("cagr", "volatility", "sharpe", "max_drawdown", "turnover")
format_ic_interval = make_interval_formatter(make_formatter(3, sign="+"))


def get_metric_columns(*keys: str) -> dict[str, Column]:
    return {key: METRIC_COLUMNS[key] for key in keys}
