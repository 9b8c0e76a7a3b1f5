"""Find the person in a face sketch among a gallery of photos."""

import importlib
from typing import TYPE_CHECKING, Any

from sketchrec.errors import SketchrecError

if TYPE_CHECKING:
    from sketchrec.indexing.index import Index
    from sketchrec.indexing.shortlist import Candidate, Shortlist
    from sketchrec.indexing.update import Report
    from sketchrec.losses import Loss
    from sketchrec.matching.calibration import StrangerRate
    from sketchrec.matching.model import Model
    from sketchrec.methods.base import Method
    from sketchrec.methods.matcher import Matcher
    from sketchrec.methods.trainer import Trainer
    from sketchrec.plugins import load_plugin, register_dataset, register_loss, register_method
    from sketchrec.runs.results import Result
    from sketchrec.training.api import evaluate, train

__version__ = "0.3.0"
__all__ = [
    "Candidate",
    "Index",
    "Loss",
    "Matcher",
    "Method",
    "Model",
    "Report",
    "Result",
    "Shortlist",
    "SketchrecError",
    "StrangerRate",
    "Trainer",
    "evaluate",
    "load_plugin",
    "register_dataset",
    "register_loss",
    "register_method",
    "train",
]

# Each name is imported on first use, so that the command line starts quickly.
_MODULES = {
    "Candidate": "indexing.shortlist",
    "Index": "indexing.index",
    "Loss": "losses",
    "Matcher": "methods.matcher",
    "Method": "methods.base",
    "Model": "matching.model",
    "Report": "indexing.update",
    "Result": "runs.results",
    "Shortlist": "indexing.shortlist",
    "StrangerRate": "matching.calibration",
    "Trainer": "methods.trainer",
    "evaluate": "training.api",
    "load_plugin": "plugins",
    "register_dataset": "plugins",
    "register_loss": "plugins",
    "register_method": "plugins",
    "train": "training.api",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
