import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.score_files import read_scores
from sketchrec.evaluation.scores import Scores
from sketchrec.evaluation.summary import summarize
from tests.scored import HEADER, make_scores, messy_scores, pair_rows, write_pairs
from tests.support import snapshot, write_rows

CSV = Path("scores.csv")
SMALL = f"""{",".join(HEADER)}
s1,007,p1,007,0.9
s1,007,p2,Bo,0.25
s2,Bo,p1,007,-0.5
s2,Bo,p2,Bo,1e-3
"""


def figures(summary):
    return {key: summary[key] for key in ("probes", "rank", "dir", "val", "eer", "counts", "cmc")}


def test_shuffled_pairs_and_a_matrix_give_the_scores_own_results(cli):
    scores = messy_scores(0)
    rows = pair_rows(scores)
    np.random.default_rng(0).shuffle(rows)
    write_rows(CSV, [HEADER, *rows])
    sides = {name: getattr(scores, name).astype(int) for name in HEADER[1::2]}
    np.savez("scores.npz", scores=scores.scores, **sides)
    for path in (CSV, "scores.npz"):
        found = json.loads(cli("evaluate", "--scores", path, "--json").out)
        assert figures(found) == figures(summarize([scores]))
    strangers = np.isin(scores.probe_identity, scores.gallery_identity, invert=True).sum()
    assert f"not enrolled in the gallery: {strangers}." in cli("evaluate", "--scores", CSV).out


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace(",", ";").replace(".", ","),
        "\ufeffMy system\r\n\r\n" + SMALL.replace("\n", ",,\r\n,,,\r\n"),
        SMALL.replace("probe_identity", "Probe Identity").replace(",", "\t"),
        SMALL.replace("-0.5", "\N{MINUS SIGN}0.5").replace("007", '="007"'),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(SMALL.splitlines())),
    ],
)
def test_a_file_as_spreadsheets_save_it(text):
    CSV.write_text(text, "utf-8", newline="")
    found = read_scores(CSV)
    assert found.scores.tolist() == [[0.9, 0.25], [-0.5, 0.001]]
    assert found.probe_identity.tolist() == ["007", "Bo"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SMALL.replace("s1,007,p2,Bo,0.25\n", ""),
            "1 of its 2 x 2 pairs, such as probe s1 with p2",
        ),
        (SMALL + "s1,007,p1,007,0.9\n", "lines 2 and 6: probe s1 with p1 is scored twice"),
        (SMALL.replace("0.25", "NaN"), "line 3: 'NaN' is not a finite number"),
        (SMALL.replace("0.25", ""), "line 3: '' is not a finite number"),
        (SMALL.replace("0.25", "0,25"), "line 3: more cells"),
        (SMALL.replace("0.25", '"1,250"'), "line 3: the comma in '1,250'"),
        (SMALL.replace("s2,Bo,p2", "s2,Al,p2"), "probe s2 is Bo on line 4, but Al on line 5"),
        (SMALL.replace("s2,Bo", "s2,"), "line 4: probe_identity is empty"),
        (SMALL.replace("s1,007", "s1,7"), "'7' is not in the gallery, but '007' is"),
        (SMALL.replace("s2,Bo", "s2,bo"), "'bo' is not in the gallery, but 'Bo' is"),
        (SMALL.replace("s2,Bo", "s2,\uff22o"), "is not in the gallery, but 'Bo' is"),
        (SMALL.replace("s2,Bo", "s2,x").replace("s1,007", "s1,y"), "no probe_identity is also"),
        (SMALL.replace("score", "score,score"), "two columns named score"),
        (SMALL + "s1,007,p3,BO,0\ns2,Bo,p3,BO,1\n", "'BO' and the probe identity 'Bo'"),
        (SMALL.replace("score", "value"), "no header row"),
        (",".join(HEADER), "no scores"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(cli, text, message):
    CSV.write_text(text, "utf-8")
    assert message in cli("evaluate", "--scores", CSV, status=1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.ones((3, 2))}, "a row for each of the 2 probes"),
        ({"scores": np.full((2, 3), "a")}, "real numbers"),
        ({"scores": np.full((2, 3), np.inf)}, "NaN or infinity"),
        ({"probe_identity": np.array(["a", "b"], dtype=object)}, "no Python objects"),
    ],
)
def test_a_faulty_matrix_is_refused(cli, change, message):
    arrays = {"scores": np.eye(2, 3), "probe_identity": [*"ab"], "gallery_identity": [*"abc"]}
    np.savez("scores.npz", **arrays | change)
    assert message in cli("evaluate", "--scores", "scores.npz", status=1).err


def test_a_csv_over_the_limit_is_sent_to_the_matrix_form(cli):
    with CSV.open("wb") as file:
        file.truncate(301 << 20)
    assert "Save an .npz" in cli("evaluate", "--scores", CSV, status=1).err


def test_distances_are_noticed_and_a_guessing_system_is_not_refused():
    people = np.arange(30)
    noise = np.random.default_rng(0).random((30, 30))
    distances = make_scores(noise - np.eye(30), people, people)
    with pytest.raises(SketchrecError, match="--kind distance"):
        read_scores(write_pairs(CSV, distances))
    assert (read_scores(CSV, "distance").ranks() == 1).all()
    assert (read_scores(CSV, "similarity").ranks() == 30).all()
    write_rows(CSV, [[*HEADER[:4], "distance"], *pair_rows(distances)])
    assert (read_scores(CSV).ranks() == 1).all()
    assert (read_scores(write_pairs(CSV, make_scores(noise, people, people))).scores == noise).all()


@pytest.mark.parametrize("count", [2, 3, 8])
def test_distances_are_refused_in_a_small_file(count):
    people = np.arange(count)
    with pytest.raises(SketchrecError, match="--kind distance"):
        read_scores(write_pairs(CSV, make_scores(1 - np.eye(count), people, people)))


def test_a_weak_systems_distances_are_refused_in_a_large_file():
    people = np.arange(300)
    distances = np.random.default_rng(0).normal(size=(300, 300)) - 0.4 * np.eye(300)
    np.savez("scores.npz", scores=distances, probe_identity=people, gallery_identity=people)
    with pytest.raises(SketchrecError, match="--kind distance"):
        read_scores(Path("scores.npz"))


@pytest.mark.parametrize(
    "space", ["\xa0", "\u202f", "\u3000", "  ", " \u200b", "\ufeff ", " \u200d", "\u2028", "\v"]
)
def test_odd_spaces_do_not_take_a_probe_out_of_the_count(space):
    rows = [
        (f"s{p}", f"case{space if p == 2 else ' '}{p}", f"g{g}", f"case {g}", int(g == p % 2))
        for p in range(3)
        for g in range(3)
    ]
    summary = summarize([read_scores(write_rows(CSV, [HEADER, *rows]))])
    assert summary["rank"]["1"]["mean"] == pytest.approx(2 / 3)


def test_close_scores_in_a_csv_do_not_become_ties():
    assert read_scores(write_pairs(CSV, make_scores([[1 + 1e-12, 1]], [1], [1, 2]))).ranks() == [1]


def test_unmarked_saved_scores_open_and_newer_ones_are_refused():
    scores, path = messy_scores(0), Path("scores.npz")
    arrays = {name: array for name, array in vars(scores).items() if "ssim" not in name}
    np.savez(path, **arrays)
    assert summarize([Scores.load(path)]) == summarize([scores])
    replace(scores, ssim=np.full(40, 0.25), ssim_of_source=np.arange(40) < 30).save(path)
    found = summarize([Scores.load(path)])["ssim"]
    assert (found["mean"], found["against"]) == (0.25, {"source_photo": 30, "enrolled_mate": 10})
    np.savez(path, format="sketchrec scores", version=99, **arrays)
    with pytest.raises(SketchrecError, match="format version 99"):
        Scores.load(path)


def test_kept_results_are_never_replaced_by_others(cli):
    for seed in (0, 1):
        write_pairs(Path(f"{seed}.csv"), messy_scores(seed))
    keep = ["evaluate", "--out", "out", "--name", "mine", "--json", "--scores"]
    found = json.loads(cli(*keep, "0.csv", "1.csv", "--folds", 4, 2).out)
    assert found == json.loads(Path("out/mine/results.json").read_text())
    assert found["folds"] == [2, 4]
    assert found["eer"]["folds"][1] == summarize([messy_scores(0)])["eer"]["mean"]
    before = snapshot(Path("out"))
    assert "holds other results" in cli(*keep, "0.csv", "1.csv", "--folds", 2, 4, status=1).err
    assert "folder's name" in cli(*keep, "0.csv", "--name", "../up", status=1).err
    assert snapshot(Path("out")) == before
