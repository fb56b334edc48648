"""Summaries of a trained network as JSON-compatible values, for the report."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gfbacktest.nets.cross_section import find_cross_sectional_layers
from gfbacktest.nets.factors import PCA, Selection, SoftPCA
from gfbacktest.nets.layers import Additive, Layer, Leaky, Sum
from gfbacktest.nets.member import StackMember

CURVE_POINT_COUNT = 25
LARGEST_LOADING_COUNT = 5
MIN_SELECTED_WEIGHT = 0.002  # dropped weights approach zero but do not reach it


def describe_network(member: StackMember, x: np.ndarray) -> dict[str, Any]:
    modules = list(member.network.modules())
    curves = {"train": member.training_errors, "validation": member.validation_errors}
    details: dict[str, Any] = {
        "curves": {name: _replace_non_finite(errors) for name, errors in curves.items()}
        | {"best_epoch": member.best_epoch}
    }
    records = [module.explained_variance for module in modules if isinstance(module, PCA)]
    if records:
        details["explained_variance"] = [
            {"layer": f"PCA {number}", "epochs": list(record), "shares": list(record.values())}
            for number, record in enumerate(records, 1)
        ]
    for module in modules:
        if isinstance(module, PCA | SoftPCA) and module.loadings.shape[2] == x.shape[1]:
            details.setdefault("loadings", module.loadings[0].tolist())
        if isinstance(module, Selection):
            magnitudes = module.weight[0].abs().amax(0)
            details["kept"] = (magnitudes * (magnitudes > MIN_SELECTED_WEIGHT)).tolist()
    with torch.no_grad():
        if components := _compute_additive_components(member.layers, torch.tensor(x.T[None])):
            details["components"] = components
    return details


def _compute_additive_components(layers: list[Layer], x: Tensor) -> list[dict[str, Any]]:
    """Each factor's centred contribution to the forecast, if the last layers are additive."""
    if not layers or not isinstance(output_layer := layers[-1], Sum):
        return []
    segments = output_layer.weight.shape[2]
    additive_layers: list[Layer] = []
    for layer in layers[:-1]:
        is_additive = isinstance(layer, Additive) and layer.weight.shape[1] == segments
        if is_additive or (additive_layers and isinstance(layer, Leaky)):
            additive_layers.append(layer)
        else:
            for earlier in (*additive_layers, layer):
                x = earlier.transform(x, False)
            additive_layers = []
    if x.shape[1] != segments:
        return []
    grid = x[0].quantile(torch.linspace(0.02, 0.98, CURVE_POINT_COUNT, dtype=x.dtype), dim=1).T
    values = grid[None].clone()
    for layer in additive_layers:
        values = layer.transform(values, False)
    values = values.view(segments, -1, CURVE_POINT_COUNT)
    curves = (output_layer.weight[0, 0, :, :, None] * values).sum(1)
    curves -= curves.mean(1, keepdim=True)
    return [
        {"name": f"Factor {number}", "x": points.tolist(), "y": curve.tolist()}
        for number, (points, curve) in enumerate(zip(grid, curves, strict=True), 1)
    ]


def _replace_non_finite(values: list[float]) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values]


def describe_importance(
    predict: Callable[[Tensor], Tensor], dates: list[Tensor], names: list[str]
) -> dict[str, Any]:
    """Each feature's and family's share of the squared change in forecasts if it is shuffled.

    The change is a first-order estimate, for replacing its values by those of random rows. A
    feature's family is the part of its name before "/".

    Args:
        predict: Maps one date's assets x features to forecasts.
        dates: The features of several dates.
        names: The names of the features.
    """
    generator, changes = torch.Generator().manual_seed(0), []
    all_rows = torch.cat(dates)
    for x in dates:
        inputs = x.clone().requires_grad_()
        with torch.enable_grad():
            forecast = predict(inputs)
            # Random signs keep the terms from cancelling: a date's forecasts sum to zero.
            signs = torch.randint(2, forecast.shape, generator=generator) * 2.0 - 1
            (gradient,) = torch.autograd.grad(forecast @ signs, inputs)
        donors = all_rows[torch.randint(len(all_rows), (len(x),), generator=generator)]
        changes.append(gradient * (donors - x))
    by_feature = pd.DataFrame(torch.cat(changes).T.double().numpy(), names)
    by_family = by_feature.groupby([name.partition("/")[0] for name in names], sort=False).sum()
    tables = {"importance": by_feature, "family_importance": by_family}
    squares = {key: (table**2).sum(axis=1) for key, table in tables.items()}
    return {key: (sums / (sums.sum() or 1)).to_dict() for key, sums in squares.items()}


def describe_factors(
    network: nn.Module, dates: list[Tensor], names: list[str], assets: list[str]
) -> dict[str, Any]:
    """Describe the factors of a network's first cross-sectional layer, the largest first.

    Returns:
        `factors`: for each, its mean loading as `share`, the `assets` with the largest loadings on
        `dates[0]`, and the `features` that correlate most with its loadings.
    """
    if not (layers := find_cross_sectional_layers(network)):
        return {}
    by_date = []
    for x in dates:
        with torch.no_grad():
            network(x)
        by_date.append(layers[0].last_loadings[0])
    loadings, features = torch.cat(by_date, 1), torch.cat(dates).T
    correlations = torch.corrcoef(torch.cat([loadings, features])).nan_to_num(0)
    factors = []
    for index in loadings.mean(1).argsort(descending=True).tolist():
        latest, row = by_date[0][index], correlations[index, len(loadings) :]
        top_assets = latest.argsort(descending=True)[:LARGEST_LOADING_COUNT].tolist()
        top_features = row.abs().argsort(descending=True)[:LARGEST_LOADING_COUNT].tolist()
        factors.append(
            {
                "share": loadings[index].mean().item(),
                "assets": {assets[asset]: latest[asset].item() for asset in top_assets},
                "features": {names[feature]: row[feature].item() for feature in top_features},
            }
        )
    return {"factors": factors}
