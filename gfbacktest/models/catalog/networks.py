"""The networks: their blocks, parameters and search spaces."""

from typing import Any

from gfbacktest.learning.features.ohlcv import compute_ohlcv_features
from gfbacktest.learning.fitting.deferred import DeferredEstimator
from gfbacktest.learning.fitting.space import Choice, Int, Log, Space, Uniform
from gfbacktest.strategy import Learned

MODELS = {
    "gfnn-deep": Learned(
        DeferredEstimator(
            "gfbacktest.nets:CrossSectionalRegressor", {"random_state": None}, uses_gpu=True
        ),
        features=compute_ohlcv_features,
        trials=1,
        pooled=True,
        label="relative",
        warm_start=True,
    )
}
BLOCKS = {
    "pca-nn-pca-add": "pca dense pca additive",
    "spca-nn-spca-add": "spca dense spca additive",
    "pca-nn": "pca dense",
    "spca-nn": "spca dense",
    "nn-spca-nn": "dense spca dense",
    "pca-nn-pca": "pca dense pca",
    "spca-nn-spca": "spca dense spca",
    "pca-nn-add-pca": "pca dense bottleneck additive pca",
    "spca-nn-add-spca": "spca dense bottleneck additive spca",
    "gfann": "spca select dense",
    "far-nn": "pca dense",
    "fast-nn": "pca select dense",
    "vanilla-nn": "dense",
    "autoencoder": "dense bottleneck dense",
}

# A value fixes a parameter, and a range has it searched. In a network with additive
# layers, `inner_depth` stands for `depth`; entries under "select" hold for variable selection.
PAPER_SPACE: dict[str, Any] = {
    "trials": 20,
    "additive_width": Int(3, 20),
    "learning_rate": Log(1e-3, 1e-2),
    "penalty": Uniform(0, 20),
    "factors": 20,
    "width": 300,
    "depth": Int(2, 3),
    "inner_depth": 1,
    "schedule": range(1, 51),
    "tracking": True,
    "prune": "early",
    "select": {"sparsity": Log(1e-4, 1e-1)},
}
# On hundreds of features a Soft PCA layer initialized at random fits noise.
STUDY_SPACE = PAPER_SPACE | {"inner_depth": Int(0, 1), "warm_start": True, "prune": True}
# Chosen on the simulation and on FRED-MD's first 200 months, never on prices.
DEFAULT_SPACE: dict[str, Any] = {
    "trials": 30,
    "additive_width": Int(4, 12),
    "learning_rate": Log(5e-3, 3e-2),
    "weight_decay": Log(0.03, 0.5),
    "penalty": Log(0.1, 20),
    "factors": Choice(8, 16),
    "width": 48,
    "depth": Int(1, 3),
    "inner_depth": Int(0, 1),
    "epochs": 600,
    "patience": 80,
    "blend": 0.15,
    "warm_start": True,
    "freeze_after": 20,
    "select": {
        "sparsity": Log(1e-3, 0.2),
        "factors": Choice(1, 8),
        "selected": 4,
        "depth": Int(0, 1),
        "weight_decay": 0.0,
        "penalty": 1.0,
    },
}
# A panel's validation rows are too noisy to rank many trials, so a few run in full and are blended.
# Chosen on planted panels.
POOLED_OVERRIDES: dict[str, Any] = {
    "trials": 4,
    "epochs": 32,
    "anneal": True,
    "prune": False,
    "blend": 0.15,
}
POOLED_DEFAULT_OVERRIDES: dict[str, Any] = {
    "additive_width": 4,
    "learning_rate": Log(5e-3, 2e-2),
    "weight_decay": Log(0.1, 1),
    "penalty": Log(0.1, 2),
    "factors": 16,
    "width": 32,
    "depth": Int(1, 2),
    "inner_depth": 1,
    "schedule": (1, 3, 5, 7),
    "select": {"sparsity": Log(1e-6, 1e-4), "selected": 8},
}
FRED_MD_SPACE = STUDY_SPACE | {
    "trials": 150,
    "batch_size": 64,
    "factors": Int(4, 5),
    "width": 32,
    "select": {
        "depth": Int(0, 1),  # the paper's "2 or 3" counts the factor and output layers
        "selected": None,
        "sparsity": Log(1e-4, 0.5),
        "l1_penalty": Choice(0.0, 0.001, 0.003),
    },
}
SPACES = {
    "default": DEFAULT_SPACE,
    "paper": PAPER_SPACE,
    "paper-simulation": STUDY_SPACE | {"trials": 100, "batch_size": 64, "factors": 10},
    "paper-fred-md": FRED_MD_SPACE,
}
# A parameter is left out for a network with none of these blocks.
BLOCKS_BY_PARAMETER = {
    "additive_width": {"additive"},
    "penalty": {"spca"},
    "factors": {"pca", "spca", "bottleneck"},
}


def build_network_model(name: str, space: str, pooled: bool = False) -> Learned:
    """Build the named network; with `pooled`, use the search space for panels."""
    blocks, params = BLOCKS[name].split(), dict(SPACES[space])
    if pooled:
        params |= POOLED_OVERRIDES | (POOLED_DEFAULT_OVERRIDES if space == "default" else {})
    trials, inner_depth, selection = map(params.pop, ("trials", "inner_depth", "select"))
    if "select" in blocks:
        params |= selection
    if "additive" in blocks:
        params["depth"] = inner_depth
    elif "dense" in blocks[:-1]:  # at depth 0 it would be a linear model
        params["depth"] = 1
    for parameter, required_blocks in BLOCKS_BY_PARAMETER.items():
        if required_blocks.isdisjoint(blocks):
            del params[parameter]
    searched: Space = {key: v for key, v in params.items() if isinstance(v, Uniform | Choice)}
    fixed = {key: value for key, value in params.items() if key not in searched}
    factory = "gfbacktest.nets.regressor:build_named_network"
    estimator = DeferredEstimator(factory, fixed | {"blocks": BLOCKS[name]}, uses_gpu=True)
    return Learned(estimator, searched, trials=trials)
