import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import reproduce
from reproduce import Options, Part
from sketchrec.data.folds import random_folds
from sketchrec.data.manifest import read_manifest
from sketchrec.data.samples import Setting
from sketchrec.errors import SketchrecError
from sketchrec.methods.paper import Proposed
from sketchrec.plugins import METHODS, SETTINGS
from sketchrec.reporting.figures import cmc_figure
from sketchrec.runs.comparison import gather
from sketchrec.runs.evaluated import UNKNOWN_SETTING
from sketchrec.runs.results import describe_results, encode_results, read_results
from tests.scored import messy_scores
from tests.support import TINY, snapshot, write_people


@pytest.mark.skipif("plus" not in METHODS, reason="needs plus")
def test_the_docs_hold_the_tables_that_the_results_give():
    for path, text in reproduce.pages().items():
        assert path.read_text("utf-8") == text, "run python reproduce.py"


def described(*folds):
    record = {"name": "m", "setting": UNKNOWN_SETTING, **Proposed.create().describe()}
    records = [record | {"fold": fold, "environments": []} for fold in folds]
    scores = [messy_scores(fold, probes=30 * fold) for fold in folds]
    scores = [replace(s, ssim=s.scores[:, 0] / s.scores.max()) for s in scores]
    style = {"group_columns": np.array(["style"])}
    scores = [replace(s, **style, probe_groups=(s.scores[:, :1] > 1).astype(str)) for s in scores]
    return json.loads(json.dumps(describe_results(records, scores)))


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in items for p, leaf in leaves(item, f"{path}/{key}").items()}


def merged(*parts):
    paths = [Path(f"part{number}.json") for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        path.write_bytes(encode_results(part))
    (result,) = gather(paths)
    return result.summary


def test_saved_folds_merge_into_what_their_scores_give_together():
    found, together = leaves(merged(described(4), described(1, 2))), leaves(described(1, 2, 4))
    needs_scores = re.compile("/(dir|val|eer|ssim)/.*interval")
    found, together = (
        {path: value for path, value in figures.items() if not needs_scores.search(path)}
        for figures in (found, together)
    )
    assert found == pytest.approx(together, abs=2e-6)
    assert any("/groups/style" in path for path in found)


def test_a_new_option_leaves_old_folds_valid_unless_it_is_used():
    old, new = described(1), described(2)
    del old["recipe"]["betas"]
    assert merged(old, new)["folds"] == [1, 2]
    new["recipe"]["betas"] = [0.9, 0.99]
    with pytest.raises(SketchrecError, match="differ in --betas"):
        merged(old, new)


def test_a_chart_says_which_curves_have_fewer_splits():
    def words(*summaries):
        return " ".join(text.get_text() for text in cmc_figure(list(summaries)).texts)

    short = described(1) | {"name": "short"}
    assert "Means over 2 splits, except for short (1)." in words(described(1, 2), short)
    assert "except" not in words(described(1), short)


def test_results_of_0_2_0_open_with_their_figures():
    path = Path(__file__).with_name("results_version1.json")
    old, new = json.loads(path.read_text()), read_results(path)
    assert (old["version"], new["version"], new["releases"]) == (1, 2, ["0.2.0"])
    old["without_distractors"]["rank"].pop("50")
    assert new["without_distractors"]["rank"].pop("50")["mean"] is None  # among 40 photos
    old, new = leaves(old | {"version": 2}), leaves(new)
    assert {path: new[path] for path in old} == pytest.approx(old, abs=2e-6)


def test_the_study_is_run_again_beside_ours_and_can_be_published(
    tmp_path, monkeypatch, capsys, cli
):
    train = f"train {' '.join(TINY)} --method hog"
    variants = {
        "wide": f"{train} --crop-margin 0.3 --name wide",
        "face": "evaluate --model a/gone/fold1/model.safetensors",
    }
    study = {"a": Part("few", (1, 2), {"hog": train}), "b": Part("few", (1,), variants, "a/hog")}
    monkeypatch.setattr(reproduce, "STUDY", study)
    monkeypatch.setattr(reproduce, "ROOT", tmp_path)
    monkeypatch.setitem(SETTINGS._loaded(), "few", ("few", few_people))
    page = tmp_path / "README.md"
    marks = ("a mates", "a identification", "b paired", "a,b overview wide hog")
    page.write_text("".join(f"Words.\n<!-- {mark} -->\nold\n<!-- end -->\n" for mark in marks))
    assert [job.fold for job in reproduce.chosen_jobs(Options())] == [1, 1, 1, 2]

    reproduce.reproduce(Options(Path("data"), Path("ours"), folds=(1,)))
    printed = capsys.readouterr()
    assert "b/face, fold 1 is left out: it needs ours" in printed.err
    assert "not published" in printed.out and not Path("results").exists()
    reproduce.reproduce(Options(publish=(Path("ours/a"), Path("ours/b"))))
    text = page.read_text("utf-8")
    assert "| hog | 1 |" in text and text.count("Words.\n") == 4 and "| wide | hog |" in text
    assert "| method | a, 4 photos | b, 4 photos |" in text and "\nold\n" not in text

    ours = snapshot(Path("results"))
    reproduce.reproduce(Options(Path("data"), parts=("a",)))
    first, second = (row.split() for row in capsys.readouterr().out.splitlines()[-2:])
    assert first[:2] == ["a/hog", "1"] and first[2] == first[3] and first[-1] == "yes"
    assert second[-2:] == ["not", "published"]
    assert len(list(Path("runs/reproduce/a/hog").glob("*/scores.npz"))) == 2
    assert (snapshot(Path("results")), page.read_text("utf-8")) == (ours, text)

    reproduce.reproduce(Options(publish=(Path("runs/reproduce/a"),)))
    assert "| hog | 1, 2 |" in page.read_text("utf-8")
    assert "1, 2" in cli("compare", "results/a", "--full").out
    assert not any(str(tmp_path) in path.read_text() for path in Path("results").rglob("*.json"))
    Path("results/a/cmc.png").write_bytes(b"my own")
    with pytest.raises(SketchrecError, match="did not make"):
        reproduce.reproduce(Options())
    with pytest.raises(SketchrecError, match="No 'c'"):
        reproduce.chosen_jobs(Options(parts=("c",)))


def few_people(root, config):
    samples, _ = read_manifest(write_people(Path("people"), 8))
    return Setting("few", random_folds(samples, [], 0.5, config), Path("people"))
