"""One reader a dataset, each for the layout that its publisher ships."""
