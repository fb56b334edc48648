"""The estimator of `gfnn-pooled`: one additive model with interactions for all assets."""
