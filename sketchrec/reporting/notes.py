"""The words around the tables: what was measured, and what a reader must know."""

import string
from collections import Counter
from collections.abc import Sequence

from sketchrec.evaluation.scores import Scores
from sketchrec.evaluation.summary import Summary, joined
from sketchrec.reporting.formats import Footnote, Name
from sketchrec.reporting.published import Published


def shared_setting(summaries: list[Summary]) -> Summary:
    """Scores from a file do not know their setting, so a model's results speak for them."""
    return min(summaries, key=lambda summary: summary["method"] == "scores")["setting"]


def heading(summaries: list[Summary]) -> str:
    setting = shared_setting(summaries)
    probes = f"{count_range(joined(summaries, 'probes_by_fold'))} probes"
    if any(summary["together"] for summary in summaries):
        probes += " (each person's sketches together)"
    title = f"{setting['name']}: {probes}, gallery of {gallery_size(summaries)}"
    title += plain_gallery_size(summaries)
    if setting["deviations"]:
        whose = "the paper's" if setting["from_paper"] else "the standard"
        return f"{title}. Not {whose} protocol ({'; '.join(setting['deviations'])})"
    return f"{title}. The paper's protocol" if setting["paper_protocol"] else title


def has_distractors(summary: Summary) -> bool:
    return summary["without_distractors"]["gallery"] != summary["gallery"]


def gallery_size(galleries: Sequence[Summary]) -> str:
    photos = f"{count_range(joined(galleries, 'gallery_by_fold'))} photos"
    people = [count for gallery in galleries for count in gallery["gallery_people_by_fold"] or ()]
    return f"{photos} of {count_range(people)} people" if people else photos


def plain_gallery_size(summaries: list[Summary]) -> str:
    """The size without distractors, in brackets. Empty if there are no distractors."""
    size = gallery_size([summary["without_distractors"] for summary in summaries])
    return f" ({size} without distractors)" if any(map(has_distractors, summaries)) else ""


def marked_names(summaries: list[Summary]) -> dict[str, Name]:
    """Each result's name, with a footnote for each of its notes. Equal notes share a mark."""
    texts = dict.fromkeys(joined(summaries, "notes"))
    marks = [*string.ascii_lowercase, *map(str, range(1, len(texts)))]
    footnotes = {t: Footnote(m, t[:1].upper() + t[1:]) for m, t in zip(marks, texts, strict=False)}
    own: dict[str, set[Footnote]] = {summary["name"]: set() for summary in summaries}
    for summary in summaries:
        own[summary["name"]].update(footnotes[text] for text in summary["notes"])
    return {name: Name(name, sorted(found)) for name, found in own.items()}


def mixture(summaries: list[Summary]) -> str:
    """A warning, if the runs come from different releases or versions of the face alignment."""
    sentences = []
    for key, what in (("releases", "releases"), ("alignment_versions", "alignment versions")):
        if len(versions := sorted(set(joined(summaries, key)))) > 1:
            names = (dict.fromkeys(s["name"] for s in summaries if v in s[key]) for v in versions)
            parts = (f"{v} ({', '.join(used)})" for v, used in zip(versions, names, strict=True))
            sentences.append(f"The runs come from different {what}: {'; '.join(parts)}.")
    return " ".join(sentences)


def unequal_splits(summaries: list[Summary]) -> str:
    """For a chart, which has no column of folds."""
    most = max(len(summary["folds"]) for summary in summaries)
    fewer = [f"{s['name']} ({len(s['folds'])})" for s in summaries if len(s["folds"]) < most]
    return f"Means over {most} splits, except for {', '.join(fewer)}." if fewer else ""


def count_range(counts: list[int]) -> str:
    return f"{counts[0]:,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"


def counted(results: Sequence[Summary], what: str) -> str:
    """The range of one of the `counts`, over the folds."""
    return count_range([count for result in results for count in result["counts"][what]])


def notes(summaries: list[Summary], published: Sequence[Published] = ()) -> list[str]:
    found = []
    if any(any(summary["counts"]["unenrolled_probes"]) for summary in summaries):
        found.append(
            f"Probes not enrolled in the gallery: {counted(summaries, 'unenrolled_probes')}. They "
            f"count towards the FPIR and the FAR; ranks are of the other "
            f"{counted(summaries, 'enrolled_probes')}."
        )
    if alignment := max((summary["alignment"] for summary in summaries), key=len):
        found.append(f"Face alignment. {describe_alignment(alignment)}")
    if len({tuple(summary["folds"]) for summary in summaries}) > 1:
        found.append("The methods ran on different folds, so their means are not comparable yet.")
    if len(devices := {device for summary in summaries for device in summary["devices"]}) > 1:
        found.append(f"The runs were made on different hardware: {'; '.join(sorted(devices))}.")
    if published:
        sources = "".join(f" {row.name}: {row.source}." for row in published if row.source)
        found.append(
            f"Published rows are quoted, not measured here: their folds and gallery may differ."
            f"{sources}"
        )
    return found + list(dict.fromkeys(n for s in summaries for n in s["setting"]["notes"]))


def describe_rank_1(scores: Scores) -> str:
    """One fold's headline figure, for the line that is printed when it ends."""

    def rate(fold: Scores) -> str:
        people = len(set(fold.gallery_identity.tolist()))
        return f"{(fold.ranks() == 1).mean():.1%}" if people > 1 else "not measurable"

    plain = f", or {rate(scores.without_distractors())} without distractors"
    return f"rank-1 {rate(scores)}{plain if scores.distractor.any() else ''}"


def describe_ssim(summaries: list[Summary]) -> str:
    against = [summary["ssim"]["against"] for summary in summaries if summary["ssim"]]
    source, mate = ([counts[key] for counts in against] for key in against[0])
    photos = {"the photo that the sketch was drawn from": source, "the enrolled mate": mate}
    used = [
        photo + (f" ({count_range(counts)} probes)" if any(source) and any(mate) else "")
        for photo, counts in photos.items()
        if any(counts)
    ]
    return f"SSIM is of the synthesized photo against {', or else '.join(used)}."


def describe_quality(summaries: list[Summary], measures: Sequence[str]) -> str:
    """How to read these measures of synthesized photos."""
    models = sorted({q["face_model"] for q in joined(summaries, "quality") if "face_model" in q})
    sentences = {
        "psnr": "PSNR is in dB.",
        "lpips": "LPIPS uses VGG16, and lower is better.",
        "frechet": "The distances are between DINOv2 (ViT-S/14) features, and lower is better. "
        "The Fréchet distance compares only between samples of one size.",
        "rank-1": f"Rank-1, in %, is of the synthesized photos among the real ones, by "
        f"{' or '.join(models)}. Face models are trained on photos of celebrities, who may "
        "include test people.",
    }
    first = [describe_ssim(summaries)] if any(summary["ssim"] for summary in summaries) else []
    return " ".join(first + [sentences[key] for key in measures if key in sentences])


def describe_alignment(folds: list[dict[str, dict[str, int]]]) -> str:
    """For several folds, the largest count in any one."""
    words = {
        "detected": "detected",
        "recovered": "found at a second attempt",
        "given": "from given landmarks",
        "assumed": "not found (the middle of the image is used)",
    }
    parts = []
    for modality, plural in (("sketch", "Sketches"), ("photo", "Photos")):
        most: Counter[str] = Counter()
        for fold in folds:
            most |= Counter(fold[modality])
        parts.append(f"{plural}: {', '.join(f'{n:,} {words[how]}' for how, n in most.items())}.")
    varies = any(fold != folds[0] for fold in folds)
    return " ".join(parts) + (" These are the most in any fold." if varies else "")
