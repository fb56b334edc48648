"""Statistics of a parameter sweep."""

import pandas as pd


def compute_sharpe_surface(
    variants: pd.DataFrame, parameters: list[str]
) -> pd.Series | pd.DataFrame:
    """Return Sharpe by the one or two `parameters` that affect it most, averaged over the rest."""
    varied = [name for name in parameters if variants[name].nunique() > 1] or parameters[:1]
    effects = pd.Series({name: variants.groupby(name)["sharpe"].mean().std() for name in varied})
    strongest = effects.fillna(0).nlargest(2).index
    axes = [name for name in varied if name in strongest]
    means = variants.groupby(axes)["sharpe"].mean()
    return means.unstack() if len(axes) == 2 else means
