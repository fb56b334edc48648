"""The figures in Guo, Cucuringu and Shestopaloff (arXiv:2502.11310), under our models' names."""

import pandas as pd

# Table 2: test MSE at p = 500, by observation.
SIMULATION_P = 500
SIMULATION = pd.DataFrame.from_dict(
    {
        "pca-nn-pca-add": (0.052, 0.065),
        "spca-nn-spca-add": (0.038, 0.078),
        "oracle-nn": (0.080, 0.080),
        "far-nn": (0.089, 0.103),
        "spca-nn": (0.093, None),
        "nn-spca-nn": (None, 0.151),
        "autoencoder": (0.230, 0.455),
        "vanilla-nn": (0.539, 0.722),
        "lasso": (1.507, 1.444),
        "pcr": (2.138, 1.511),
    },
    orient="index",
    columns=[1, 2],
)

# Tables 3 and 4, by sizing rule and model.
ETF = pd.DataFrame.from_dict(
    {
        ("scaled", "pcr"): (0.061, 0.528, -0.150, 0.232, 0.509, 0.045, 0.327),
        ("scaled", "lasso"): (0.082, 0.436, -0.234, 0.057, 0.534, 0.017, 0.919),
        ("scaled", "vanilla-nn"): (0.041, 0.284, -0.289, 0.226, 0.534, 0.014, 0.348),
        ("scaled", "autoencoder"): (0.034, 0.263, -0.204, 0.312, 0.514, 0.023, 0.374),
        ("scaled", "far-nn"): (0.073, 0.523, -0.185, 0.320, 0.521, 0.059, 0.445),
        ("scaled", "pca-nn-pca-add"): (0.080, 0.767, -0.159, 0.150, 0.539, 0.057, 0.286),
        ("scaled", "spca-nn-spca-add"): (0.139, 1.244, -0.099, 0.133, 0.543, 0.071, 0.495),
        ("position", "pcr"): (0.097, 0.505, -0.311, 0.150, 0.507, 0.024, 1.248),
        ("position", "lasso"): (0.155, 0.805, -0.168, 0.052, 0.525, 0.027, 1.407),
        ("position", "vanilla-nn"): (0.124, 0.652, -0.330, 0.116, 0.531, 0.041, 1.238),
        ("position", "autoencoder"): (0.062, 0.318, -0.414, 0.151, 0.510, -0.012, 1.266),
        ("position", "far-nn"): (0.152, 0.779, -0.229, 0.114, 0.527, 0.034, 1.276),
        ("position", "pca-nn-pca-add"): (0.247, 1.276, -0.170, 0.102, 0.545, 0.067, 1.285),
        ("position", "spca-nn-spca-add"): (0.196, 1.005, -0.176, 0.050, 0.546, 0.031, 1.401),
    },
    orient="index",
    columns=[
        "annual_return",
        "sharpe",
        "max_drawdown",
        "turnover",
        "directional_accuracy",
        "ic",
        "average_position",
    ],
)
ETF.index = pd.MultiIndex.from_tuples(ETF.index)

# Table 5, as R2 (the paper prints its negative); Table 6; and the wins of section 5.2.
FRED_MD_SERIES = 127
FRED_MD_RANK = pd.Series(
    {"lasso": 1.961, "pcr": 4.378, "vanilla-nn": 4.0, "fast-nn": 2.89, "gfann": 1.772}
)
FRED_MD_WINS = pd.Series({"fast-nn": 30, "gfann": 77})
FRED_MD_R2 = -pd.DataFrame.from_dict(
    {
        "CP3Mx": (-0.581, 0.623, 0.194, 1.170, -0.629),
        "USWTRADE": (-0.026, -0.028, 0.189, 0.690, -0.136),
        "FEDFUNDS": (-0.377, 0.396, 1.847, 0.250, -0.471),
        "CES2000000008": (-0.782, 0.030, -0.006, -0.162, -0.776),
        "CUSR0000SAS": (-0.812, 0.265, 0.475, -0.273, -0.875),
        "EXUSUKx": (-0.474, 0.053, -0.030, 0.149, -0.431),
        "UEMP5TO14": (-0.428, 0.075, 0.045, 0.078, -0.415),
        "TOTRESNS": (-0.767, 0.013, -0.164, -0.300, -0.773),
        "ACOGNO": (-0.418, -0.241, -0.227, 0.043, -0.426),
        "EXJPUSx": (-0.321, 0.190, 0.073, 0.277, -0.156),
    },
    orient="index",
    columns=list(FRED_MD_RANK.index),
)
