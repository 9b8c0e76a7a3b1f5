"""Folds as a pure function of the identities and a seed."""

from collections.abc import Collection, Iterable

from sketchrec.config import DataConfig
from sketchrec.data.samples import Fold, Sample, identities, photos, sketches
from sketchrec.runtime.storage import digest

FOLD_NUMBERS = range(1, 6)
VALIDATION_SHARE = 0.25
CALIBRATION_SHARE = 0.2


def shuffled(names: Iterable[str], *seed: object) -> list[str]:
    """A random order that is the same on any machine: sorted by the hash of seed and name."""
    return sorted(names, key=lambda name: digest(*seed, name))


def draw(people: Collection[str], share: float, *seed: object) -> tuple[set[str], set[str]]:
    """A random `share` of the people, and the rest."""
    order = shuffled(people, *seed)
    count = round(share * len(order))
    return set(order[:count]), set(order[count:])


def make_fold(
    number: int, samples: list[Sample], train: set[str], test: set[str], distractors: list[Sample]
) -> Fold:
    tested = [sample for sample in samples if sample.identity in test]
    trained = [sample for sample in samples if sample.identity in train]
    return Fold(number, trained, sketches(tested), photos(tested), distractors)


def hold_out(fold: Fold, seed: int) -> Fold:
    """The fold without its test half: some training identities are scored instead."""
    held, _ = draw(identities(sketches(fold.train)), VALIDATION_SHARE, seed, fold.number, "held")
    return make_fold(fold.number, fold.train, identities(fold.train) - held, held, fold.distractors)


def final_fold(
    samples: list[Sample], distractors: list[Sample], seed: int, always_train: Collection[str] = ()
) -> Fold:
    """Train on everyone but a few sketched people, whose scores calibrate the model."""
    drawn = identities(sketches(samples))
    count = max(2, round(CALIBRATION_SHARE * len(drawn)))  # impostor scores need two people
    kept = set(shuffled(drawn - set(always_train), seed, "final")[:count])
    return make_fold(1, samples, identities(samples) - kept, kept, distractors)


def random_folds(
    samples: list[Sample],
    distractors: list[Sample],
    share: float,
    config: DataConfig,
    always_train: Collection[str] = (),
) -> list[Fold]:
    """Five independent splits that train on `share` of the identities, or the final fold."""
    if config.final:
        return [final_fold(samples, distractors, config.split_seed, always_train)]
    free = identities(samples) - set(always_train)
    drawn = identities(sketches(samples)) & free
    folds = []
    for number in FOLD_NUMBERS:
        # People without a sketch are split on their own, so each fold probes as many people.
        train = set(always_train).union(
            *(draw(people, share, config.split_seed, number)[0] for people in (drawn, free - drawn))
        )
        folds.append(make_fold(number, samples, train, free - train, distractors))
    return [hold_out(fold, config.split_seed) for fold in folds] if config.validate else folds
