"""Task -> FitResult: standardise, tune, predict and cache. It knows nothing of finance."""
