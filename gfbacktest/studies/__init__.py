"""The paper's three studies, as ordinary clients of the catalog, the fitter and the backtest."""
