"""From forecasts to weights, trades, costs and returns."""
