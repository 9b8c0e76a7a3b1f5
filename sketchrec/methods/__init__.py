"""The methods. Each folder registers its own, exactly as a plug-in does."""

import importlib

# In the order of the tables.
FOLDERS = (
    "paper",
    "plus",
    "fusion",
)

for folder in FOLDERS:
    importlib.import_module(f"{__name__}.{folder}")
