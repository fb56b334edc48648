"""Models that need only numpy and scipy: linear ones, the spline additive model, and gfnn."""
