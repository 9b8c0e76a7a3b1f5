"""The settings: who is trained on, probed and enrolled."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sketchrec.config import DataConfig
from sketchrec.data.datasets.eprip import SET_NAMES, read_eprip
from sketchrec.data.datasets.open_sets import (
    cavi_people_in_lfw,
    read_cavi,
    read_cuhk,
    read_fs2k,
    read_listed_lfw,
)
from sketchrec.data.datasets.uom_sgfs import read_uom_sgfs
from sketchrec.data.demo.people import demo_folder, draw_demo
from sketchrec.data.distractors import named_distractors, paper_distractors
from sketchrec.data.folders import Folders, read_folders
from sketchrec.data.folds import FOLD_NUMBERS, draw, final_fold, make_fold, random_folds, shuffled
from sketchrec.data.manifest import manifest_folds, orphans, read_manifest
from sketchrec.data.root import DataRoot
from sketchrec.data.samples import Counts, Sample, Setting, identities, sketches
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.plugins import register_dataset
from sketchrec.runtime.console import say

VIEWED = "Each sketch was drawn from its gallery photo, so matching edges is enough to score well."
MODEL_LABELLED = "FS2K's identities are model-labelled; a few repeated people may remain."
CELEBRITIES = (
    "The probes are caricatures of celebrities. A model that was trained elsewhere, "
    "on LFW for example, may have seen photos of them."
)


def _distractors(
    root: DataRoot, config: DataConfig, usual: Callable[[DataRoot], list[Sample]] = lambda _: []
) -> list[Sample]:
    return named_distractors(root, config.distractors) if config.distractors else usual(root)


def _uom_sgfs(name: str, set_name: str, root: DataRoot, config: DataConfig) -> Setting:
    samples = read_uom_sgfs(root, set_name)
    folds = random_folds(samples, _distractors(root, config, paper_distractors), 450 / 600, config)
    notes = [f"UoM-SGFSv2 {set_name}. The folds and distractors are this project's seeded choice."]
    return Setting(name, folds, root.folder, Counts(450, 150, 1671), from_paper=True, notes=notes)


@register_dataset("S1")
def _s1(root: DataRoot, config: DataConfig) -> Setting:
    return _uom_sgfs("S1", "Set A", root, config)


@register_dataset("S2")
def _s2(root: DataRoot, config: DataConfig) -> Setting:
    return _uom_sgfs("S2", "Set B", root, config)


@register_dataset("S3")
def _eprip(root: DataRoot, config: DataConfig) -> Setting:
    samples = read_eprip(root, config.composites)
    folds = random_folds(samples, _distractors(root, config), 48 / 123, config)
    notes = [f"e-PRIP's {SET_NAMES[config.composites]} set. The paper does not say which it used."]
    return Setting("S3", folds, root.folder, Counts(48, 75, 75), from_paper=True, notes=notes)


@register_dataset("fs2k")
def _fs2k(root: DataRoot, config: DataConfig) -> Setting:
    pairs, distractors = read_fs2k(root), _distractors(root, config, read_listed_lfw)
    samples = [s for s in pairs.samples if (s.drawn_from or s.path) in pairs.enrolled]
    folds = []
    for number in FOLD_NUMBERS:
        train, test = draw(identities(samples) - pairs.validation, 0.75, config.split_seed, number)
        scored = pairs.validation if config.validate else test
        folds.append(make_fold(number, samples, train, scored, distractors))
    if config.final:
        train = identities(samples) - pairs.validation
        folds = [make_fold(1, samples, train, pairs.validation, distractors)]
    return Setting(
        "fs2k", folds, root.folder, Counts(450, 150, 1671), notes=[VIEWED, MODEL_LABELLED]
    )


@register_dataset("fs2k-cross")
def _fs2k_cross(root: DataRoot, config: DataConfig) -> Setting:
    pairs, distractors = read_fs2k(root), _distractors(root, config, read_listed_lfw)
    # A test person's enrolled photo is never the one that their probes were drawn from.
    enrolled = [s for s in pairs.samples if s.path in pairs.enrolled]
    others = [s for s in sketches(pairs.samples) if s.drawn_from not in pairs.enrolled]
    several = identities(others) & identities(enrolled)
    folds = []
    for number in [1] if config.final else FOLD_NUMBERS:
        test = set(shuffled(several - pairs.validation, config.split_seed, number)[:60])
        scored = several & pairs.validation if config.validate else test
        unseen = test | pairs.validation
        if config.final:
            scored = unseen = pairs.validation
        fold = make_fold(number, others + enrolled, set(), scored, distractors)
        folds.append(replace(fold, train=[s for s in pairs.samples if s.identity not in unseen]))
    return Setting("fs2k-cross", folds, root.folder, notes=[MODEL_LABELLED])


@register_dataset("cuhk")
def _cuhk(root: DataRoot, config: DataConfig) -> Setting:
    samples = read_cuhk(root)
    folds = random_folds(samples, _distractors(root, config, read_listed_lfw), 88 / 188, config)
    return Setting("cuhk", folds, root.folder, Counts(88, 100, 1621), notes=[VIEWED])


@register_dataset("cuhk-all")
def _cuhk_all(root: DataRoot, config: DataConfig) -> Setting:
    if config.validate:
        raise SketchrecError("cuhk-all has no training half to take validation identities from.")
    samples, distractors = read_cuhk(root), _distractors(root, config, read_listed_lfw)
    fold = make_fold(1, samples, set(), identities(samples), distractors)
    if config.final:
        fold = final_fold(samples, distractors, config.split_seed)
    return Setting("cuhk-all", [fold], root.folder, Counts(0, 188, 1709), notes=[VIEWED])


@register_dataset("cavi")
def _cavi(root: DataRoot, config: DataConfig) -> Setting:
    listed = read_cavi(root)
    distractors = named_distractors(root, config.distractors, without=cavi_people_in_lfw())
    # With --allow-partial, a person whose gallery photo is missing cannot be tested.
    complete = identities(s for s in listed.samples if s.path in listed.enrolled)
    samples = [sample for sample in listed.samples if sample.identity in complete]
    folds = [
        replace(fold, enrolled=[photo for photo in fold.enrolled if photo.path in listed.enrolled])
        for fold in random_folds(samples, distractors, 0.5, config)
    ]
    return Setting("cavi", folds, root.folder, notes=[CELEBRITIES])


@register_dataset("open")
def _open(root: DataRoot, config: DataConfig) -> Setting:
    """FS2K, CUHK and CaVI together, as the ready-made models are trained. It has one fold.

    It keeps out FS2K's validation people, and a share of the first test half of the other two.
    """
    if config.validate or config.final:
        raise SketchrecError("open has one fixed split, and no --validate or --final.")
    pairs, cuhk, cavi = read_fs2k(root), read_cuhk(root), read_cavi(root)
    kept_out = set(pairs.validation)
    for samples, train_share, count in ((cuhk, 88 / 188, 40), (cavi.samples, 0.5, 34)):
        _, tested = draw(identities(samples), train_share, config.split_seed, 1)
        kept_out.update(shuffled(tested, config.split_seed, "open")[:count])
    enrolled = pairs.enrolled | cavi.enrolled | {sample.path for sample in cuhk}

    def with_kind(sketch: Sample) -> Sample:
        kind = "viewed" if sketch.drawn_from in enrolled else "from another photo"
        drawing = ("drawing", kind if sketch.drawn_from else "caricature")
        return replace(sketch, groups=(*sketch.groups, drawing))

    samples = pairs.samples + cuhk + cavi.samples
    distractors = named_distractors(root, config.distractors, without=cavi_people_in_lfw())
    fold = make_fold(1, samples, identities(samples) - kept_out, kept_out, distractors)
    gallery = [photo for photo in fold.enrolled if photo.path in enrolled]
    fold = replace(fold, probes=list(map(with_kind, fold.probes)), enrolled=gallery)
    return Setting("open", [fold], root.folder, notes=[MODEL_LABELLED])


@register_dataset("demo")
def _demo(root: DataRoot, config: DataConfig) -> Setting:
    samples, others = draw_demo()
    folds = random_folds(samples, _distractors(root, config, lambda _: others), 2 / 3, config)
    notes = ["The package drew these people itself. The figures mean nothing about real faces."]
    return Setting("demo", folds, demo_folder(), notes=notes, real_people=False)


def own_data(root: DataRoot, config: DataConfig) -> Setting:
    if config.manifest:
        return _from_manifest(config.manifest, root, config)
    assert config.sketches and config.photos
    return _from_folders(read_folders(config.sketches, config.photos), root, config)


def _from_manifest(path: Path, root: DataRoot, config: DataConfig) -> Setting:
    samples, roles = read_manifest(path)
    folds = manifest_folds(samples, roles, _distractors(root, config), config)
    unmatched = orphans(samples)
    heading = "Orphans: these identities have a sketch and no photo. Add one, or remove the rows:"
    problems = [itemize(heading, unmatched)] if unmatched else []
    return Setting(path.stem, folds, path.parent, problems=problems)


def _from_folders(found: Folders, root: DataRoot, config: DataConfig) -> Setting:
    def listed(heading: str, paths: list[Path]) -> str:
        return itemize(heading, [printable(str(path)) for path in paths])

    folds = random_folds(found.samples, _distractors(root, config), config.train_share, config)
    setting = Setting(found.name, folds, found.root)
    if found.orphan_sketches:
        heading = (
            "Orphans: no photo has the name of these sketches. Rename or remove them, "
            "give each person a subfolder, or list the images in a --manifest:"
        )
        setting.problems.append(listed(heading, found.orphan_sketches))
    if found.orphan_photos:
        heading = "Orphans: no sketch has the name of these photos, so they count as other people:"
        say(listed(f"warning: {heading}", found.orphan_photos))
    if found.loose_matches:
        sketch, photo = found.loose_matches[0]
        say(
            f"{len(found.loose_matches):,} people were paired by names that are not equal, "
            f"such as the sketch {sketch} with the photo {photo}."
        )
    return setting
