"""Other shapes of signal for planted_panel.py, each scaled to a deviation of about one.

`trend(days)` is each asset's own move over that many days, in standard deviations. The pooled
model was developed on `DEVELOPMENT`; `HELD_OUT` was only measured.
"""

import numpy as np


def compute_steps(trend):
    month, week = trend(30), trend(4)
    return (
        np.sign(month) * (np.abs(month) > 1) - 1.2 * (week > 0.5) + 1.0 * (trend(200) > 0)
    ) / 0.9


def compute_look_backs(trend):
    return (-np.tanh(trend(2)) + np.sin(1.5 * trend(13)) + np.tanh(2 * trend(75))) / 1.15


def compute_gated(trend):
    calm, rising = np.abs(trend(10)) < 0.7, trend(60) > 0
    return (1.3 * calm * np.tanh(trend(120)) - rising * np.clip(trend(3), -2, 2)) / 0.9


def compute_regimes(trend):
    return np.where(trend(42) > 0.3, np.tanh(trend(7)), -np.tanh(trend(15))) / 0.63


def compute_crossover(trend):
    cross = np.sign(trend(10) / 10**0.5 - trend(50) / 50**0.5)
    return (0.7 * cross - 1.5 * np.maximum(trend(1) - 1, 0) + np.minimum(trend(160), 0)) / 1.0


def compute_linear(trend):
    return (trend(252) + trend(63) - trend(21) - trend(5) + 0.5 * trend(1)) / 1.7


def compute_corners(trend):
    both = (trend(8) < -0.5) & (trend(100) > 0.5)
    return (2.5 * both - 1.5 * (np.abs(trend(25)) > 1.5) + 0.5 * np.sign(trend(2))) / 0.85


def compute_three_way(trend):
    agree = (trend(5) > 0) & (trend(35) > 0) & (trend(150) > 0)
    return (1.5 * agree - np.tanh(trend(12)) * np.minimum(np.abs(trend(1)), 2)) / 0.75


def compute_waves(trend):
    return (np.cos(2 * trend(45)) + np.tanh(trend(6) * trend(80))) / 0.85


DEVELOPMENT = {
    shape.__name__.removeprefix("compute_"): shape
    for shape in (
        compute_steps,
        compute_look_backs,
        compute_gated,
        compute_regimes,
        compute_crossover,
        compute_linear,
    )
}
HELD_OUT = {
    shape.__name__.removeprefix("compute_"): shape
    for shape in (compute_corners, compute_three_way, compute_waves)
}
