"""Walk-forward learning: folds, features and labels in, date x target forecasts out."""
