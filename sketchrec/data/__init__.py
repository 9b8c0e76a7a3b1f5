"""Samples, datasets, settings and folds."""
