"""A gallery of photos on disk: keep it up to date, and search it."""
