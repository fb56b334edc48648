"""The built-in feature sets, and the volatility and factor models that they use."""
