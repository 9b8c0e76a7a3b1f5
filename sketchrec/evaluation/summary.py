"""From scores to the figures of results.json: `measure` each fold, then `combine` the folds.

A figure is {"mean", "std", "folds", "interval"}. Its mean is None if it is not measurable.
`combine` also takes summaries that it made earlier, so saved results merge by the same code.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sketchrec.evaluation import bootstrap
from sketchrec.evaluation.bootstrap import Estimate
from sketchrec.evaluation.curves import Trials, open_set_trials, verification_trials
from sketchrec.evaluation.metrics import RANKS, cmc, within_rank
from sketchrec.evaluation.scores import Scores

DIR_FARS = (0.01, 0.1)
VAL_FARS = (0.001, 0.01)
CURVE_FARS = [float(f"{far:.3g}") for far in np.logspace(-6, 0, 61)[:-1]]

Summary = dict[str, Any]


def summarize(scores: Iterable[Scores]) -> Summary:
    """The figures of one method's folds. Only one fold's scores need be in memory at a time."""
    return combine(list(map(measure, scores)))


def is_measurable(k: int, gallery: Summary) -> bool:
    """Whether rank-k says anything: among k people or fewer, every method gets 100%."""
    return k < min(gallery["gallery_people_by_fold"] or gallery["gallery_by_fold"])


def measure(fold: Scores) -> Summary:
    """One fold, in the form that `combine` takes."""
    probes = fold.probe_identity
    weights = bootstrap.probe_weights(probes)
    whole = plain = _measure_gallery(fold, weights)
    if fold.distractor.any():
        plain = _measure_gallery(fold.without_distractors(), weights)

    order = np.lexsort((fold.probe_path, probes))  # the same for every method, so that they pair
    outcomes = {
        "fingerprints": fold.fingerprints(),
        "identity": probes[order].tolist(),
        "rank": _listed(whole["ranks"][order]),
        "rank_without_distractors": _listed(plain["ranks"][order]),
        "groups": dict(
            zip(fold.group_columns.tolist(), fold.probe_groups[order].T.tolist(), strict=True)
        ),
    }
    ssim = None
    if fold.ssim is not None:
        of_source = 0 if fold.ssim_of_source is None else int(fold.ssim_of_source.sum())
        against = {"source_photo": of_source, "enrolled_mate": len(probes) - of_source}
        ssim = _figure(bootstrap.weighted_mean(weights, fold.ssim)) | {"against": against}
    return whole | {"without_distractors": plain, "ssim": ssim, "outcomes": [outcomes]}


def _measure_gallery(fold: Scores, weights: np.ndarray) -> Summary:
    scores, probes, gallery = fold.scores, fold.probe_identity, fold.gallery_identity
    matches = fold.matches()
    open_set = _measure_trials(open_set_trials(matches), DIR_FARS, "dir", weights)
    pairs = _measure_trials(verification_trials(scores, probes, gallery), VAL_FARS, "val", weights)
    return {
        "ranks": matches.rank,
        "gallery_by_fold": [len(gallery)],
        "gallery_people_by_fold": [len(np.unique(gallery))],
        "dir": open_set["rates"],
        "val": pairs["rates"],
        "eer": pairs["eer"],
        "roc": pairs["curve"],
        "open_set_roc": open_set["curve"],
        "counts": {
            "enrolled_probes": [open_set["genuine"]],
            "unenrolled_probes": [len(probes) - open_set["genuine"]],
            "strangers": [open_set["impostors"]],
            "genuine_pairs": [pairs["genuine"]],
            "impostor_pairs": [pairs["impostors"]],
        },
    }


def _measure_trials(
    trials: Trials, targets: Sequence[float], rate: str, weights: np.ndarray
) -> Summary:
    """Each resample sets its own threshold, so the intervals cover the threshold's error too."""
    genuine, impostors = (int(np.count_nonzero(k)) for k in (trials.genuine, trials.impostor))
    measured, resampled = trials.curve(), trials.resampled(weights[1:])
    # N impostors cannot measure a false accept rate below 1/N.
    at = {
        far: float(measured.at(far))
        for far in (*CURVE_FARS, *targets)
        if impostors and far >= 1 / impostors
    }
    fars = [far for far in CURVE_FARS if far in at]
    return {
        "genuine": genuine,
        "impostors": impostors,
        "rates": {
            str(far): _figure(np.append(at.get(far, np.nan), resampled.at(far))) for far in targets
        },
        "curve": {"far": fars, rate: [at[far] for far in fars]},
        "eer": _figure(np.append(measured.equal_error_rate(), resampled.equal_error_rate())),
    }


def _figure(estimate: Estimate) -> Summary:
    return {"folds": [None if np.isnan(estimate[0]) else float(estimate[0])], "estimate": estimate}


def _listed(ranks: np.ndarray) -> list[int | None]:
    return [None if np.isnan(rank) else int(rank) for rank in ranks]


def combine(parts: Sequence[Summary]) -> Summary:
    """The figures over all the parts' folds. A part comes from `measure`, or from a saved result.

    A saved result keeps each probe's rank, but not its scores. So when several are combined, DIR,
    VAL, EER and SSIM have no interval.
    """
    outcomes = joined(parts, "outcomes")
    probes = [len(fold["identity"]) for fold in outcomes]
    whole = _combine_gallery(parts, outcomes, "rank")
    plain = _combine_gallery(
        _each(parts, "without_distractors"), outcomes, "rank_without_distractors"
    )
    rates = np.mean([cmc(np.array(fold["rank"], float), max(RANKS)) for fold in outcomes], axis=0)
    return {
        "probes": round(np.mean(probes)),
        "probes_by_fold": probes,
        "identities": len(set(joined(outcomes, "identity"))),
        **whole,
        "cmc": [r if is_measurable(k, whole) else None for k, r in enumerate(rates.tolist(), 1)],
        "roc": _combine_curves(parts, "roc", "val"),
        "open_set_roc": _combine_curves(parts, "open_set_roc", "dir"),
        "without_distractors": plain,
        "groups": _groups(outcomes, whole, plain),
        "ssim": _combine_ssim(_each(parts, "ssim")),
        "outcomes": outcomes,
    }


def _combine_gallery(parts: Sequence[Summary], outcomes: Sequence[Summary], key: str) -> Summary:
    """The figures of one gallery. `key` names its ranks in the outcomes."""
    photos = joined(parts, "gallery_by_fold")
    counted = all(_each(parts, "gallery_people_by_fold"))  # sketchrec 0.2.0 did not count people
    people = joined(parts, "gallery_people_by_fold") if counted else None
    sizes = {
        "gallery": round(np.mean(photos)),
        "gallery_by_fold": photos,
        "gallery_people": people and round(np.mean(people)),
        "gallery_people_by_fold": people,
    }
    rates = [_rank_rates(fold["identity"], fold[key], sizes) for fold in outcomes]
    return sizes | {
        "rank": _combine_each(rates),
        "dir": _combine_each(_each(parts, "dir")),
        "val": _combine_each(_each(parts, "val")),
        "eer": _combine_figure(_each(parts, "eer")),
        "counts": {name: joined(_each(parts, "counts"), name) for name in parts[0]["counts"]},
    }


def _rank_rates(people: Sequence[str], ranks: Sequence[int | None], gallery: Summary) -> Summary:
    weights = bootstrap.probe_weights(np.array(people))
    hits = {k: within_rank(np.array(ranks, float), k) for k in RANKS}
    return {
        str(k): _figure(bootstrap.weighted_mean(weights, hits[k]))
        if is_measurable(k, gallery)
        else {"folds": [None]}
        for k in RANKS
    }


def _combine_each(parts: Sequence[Summary]) -> Summary:
    return {key: _combine_figure(_each(parts, key)) for key in parts[0]}


def _combine_figure(parts: Sequence[Summary]) -> Summary:
    values = joined(parts, "folds")
    if None in values:
        return {"mean": None, "std": None, "folds": values, "interval": None}
    interval = parts[0].get("interval") if len(parts) == 1 else None
    if all("estimate" in part for part in parts):
        interval = bootstrap.interval(bootstrap.mean_over_folds(_each(parts, "estimate")))
    mean, std = float(np.mean(values)), float(np.std(values))
    return {"mean": mean, "std": std, "folds": values, "interval": interval}


def _combine_curves(parts: Sequence[Summary], curve: str, rate: str) -> Summary:
    """The mean at each FAR that every fold can measure. All curves end at the same FAR."""
    fars = min((part[curve]["far"] for part in parts), key=len)
    rates = [part[curve][rate][len(part[curve][rate]) - len(fars) :] for part in parts]
    folds = [len(part["outcomes"]) for part in parts]
    return {"far": fars, rate: (np.dot(folds, rates) / sum(folds)).round(6).tolist()}


def _combine_ssim(parts: Sequence[Summary]) -> Summary | None:
    if not all(parts):
        return None
    against = _each(parts, "against")
    counts = {photo: sum(_each(against, photo)) for photo in against[0]}
    return _combine_figure(parts) | {"against": counts}


def _groups(outcomes: Sequence[Summary], whole: Summary, plain: Summary) -> Summary:
    """Rates over the enrolled probes of all folds together, since a fold may lack a group."""
    if not all("groups" in fold for fold in outcomes):
        return {}
    pooled: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for fold in outcomes:
        sides = fold["identity"], fold["rank"], fold["rank_without_distractors"]
        for column, values in fold["groups"].items():
            for value, person, rank, plain_rank in zip(values, *sides, strict=True):
                if rank is not None:
                    pooled[column][value or "(blank)"].append((person, rank, plain_rank))

    def rates(people: Sequence[str], ranks: Sequence[int], gallery: Summary) -> Summary:
        figures = _combine_each([_rank_rates(people, ranks, gallery)])
        return {
            name: {k: figure[part] for k, figure in figures.items()}
            for name, part in (("rank", "mean"), ("interval", "interval"))
        }

    def group(probes: list[Any]) -> Summary:
        people, ranks, plain_ranks = zip(*probes, strict=True)
        return {
            "probes": len(probes),
            "identities": len(set(people)),
            **rates(people, ranks, whole),
            "without_distractors": rates(people, plain_ranks, plain),
        }

    return {
        column: {value: group(probes) for value, probes in sorted(values.items())}
        for column, values in sorted(pooled.items())
    }


def _each(parts: Sequence[Summary], key: str) -> list[Any]:
    return [part[key] for part in parts]


def joined(parts: Sequence[Summary], key: str) -> list[Any]:
    """The parts' lists under `key`, end to end."""
    return [item for part in parts for item in part[key]]
