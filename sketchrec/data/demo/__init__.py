"""People that the package draws itself, so that it runs without a dataset."""
