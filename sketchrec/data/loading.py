"""Build a setting, and check that its counts are those of its protocol."""

from sketchrec.config import DataConfig
from sketchrec.data.distractors import PAPER_SETS
from sketchrec.data.root import DataRoot
from sketchrec.data.samples import Fold, Setting
from sketchrec.data.settings import own_data
from sketchrec.errors import SketchrecError, itemize
from sketchrec.plugins import SETTINGS

MAX_SCORES = 250_000_000  # probes x gallery: a gigabyte a fold


def load_setting(config: DataConfig) -> Setting:
    """Raises if a whole dataset is missing. Smaller faults go into the setting's `problems`."""
    if config.final and config.validate:
        raise SketchrecError(
            "Give --final or --validate, not both: tune first, then train for use."
        )
    build = own_data if config.is_own_data else SETTINGS.find(config.setting or "demo")
    root = DataRoot(config.data.expanduser())
    setting = build(root, config)
    if root.absent:
        raise SketchrecError(_missing(root))

    shortfall = _missing(root) if root.gaps else _miscount(setting, config)
    if shortfall and config.allow_partial:
        setting.deviations.append("the data is incomplete")
    elif shortfall:
        setting.problems.append(shortfall)
    setting.problems.extend(_unscorable(setting))
    if config.distractors:
        setting.deviations.append(f"distractors: {', '.join(config.distractors)}")
    if config.validate:
        setting.deviations.append("validation identities are scored")
    if config.final:
        setting.deviations.append("a final model: its calibration identities are scored")
    return setting


def select_folds(setting: Setting, numbers: tuple[int, ...]) -> list[Fold]:
    """The folds with these numbers, or all of them, provided that the setting is fit to run."""
    if setting.problems:
        raise SketchrecError("\n".join(setting.problems))
    known = [fold.number for fold in setting.folds]
    if unknown := sorted(set(numbers) - set(known)):
        raise SketchrecError(f"{setting.name} has no fold {unknown[0]}. Choose from {known}.")
    return [fold for fold in setting.folds if fold.number in (numbers or known)]


def _unscorable(setting: Setting) -> list[str]:
    for fold in setting.folds:
        if not fold.probes:
            return [f"Fold {fold.number} has no sketch to test on: too few people have one."]
        if fold.counts.probes * fold.counts.gallery > MAX_SCORES:
            return [
                f"Fold {fold.number} has {fold.counts}: over the limit of {MAX_SCORES:,} scores."
            ]
    return []


def _miscount(setting: Setting, config: DataConfig) -> str:
    """Distractors are counted as they are read, so only the pairs are left to check."""
    fold = setting.folds[0]
    if config.validate or not setting.protocol or setting.protocol[:2] == fold.counts[:2]:
        return ""
    if config.final and sum(fold.counts[:2]) >= sum(setting.protocol[:2]):
        return ""
    return (
        f"{setting.name} needs {setting.protocol}, and {setting.root} gives {fold.counts}. "
        "--allow-partial runs on these people, and the results say so."
    )


def _missing(root: DataRoot) -> str:
    ways = [
        "python train.py runs the demo, which needs no data",
        "--setting cavi, fs2k or cuhk runs on open data: sketchrec download helps to get it",
        "--sketches and --photos, or --manifest, run on your own data",
    ]
    if any(entry.source in root.gaps for entry in PAPER_SETS):
        ways.append(
            "--distractors names the sets or folders of photos that you have, or none; "
            "the results then state the real gallery and are not the paper's protocol"
        )
    if not root.absent:
        ways.append("--allow-partial runs on the people who are there, and the results say so")
    return f"{root.report()}\n{itemize('Meanwhile:', ways)}"
