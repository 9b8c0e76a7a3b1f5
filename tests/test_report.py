import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from PIL import Image

import sketchrec
from sketchrec.data.samples import Fold, Sample
from sketchrec.errors import SketchrecError
from sketchrec.evaluation.metrics import ssim
from sketchrec.faces.store import FaceStore
from sketchrec.matching.scoring import score_fold
from sketchrec.reporting import figures, strips
from sketchrec.reporting.formats import Table, Value
from sketchrec.reporting.grids import read_grid
from sketchrec.reporting.notes import describe_rank_1
from sketchrec.reporting.published import read_published
from sketchrec.reporting.report import write_page
from sketchrec.reporting.tables import as_text
from sketchrec.runs.evaluated import UNKNOWN_SETTING
from sketchrec.runs.probes import misses, write_probes
from sketchrec.runs.results import Result, describe_results
from tests.scored import make_scores, messy_scores, with_hits, write_pairs
from tests.support import TINY, picture, read_rows, snapshot, write_people, write_rows

NASTY = "<b>&=1+1"
PUBLISHED = Path("published.csv")


def page(folder):
    return BeautifulSoup(Path(folder, "report.html").read_text("utf-8"), "html.parser")


def save_results(cli, name, *folds):
    files = [write_pairs(Path(f"fold{n}.csv"), fold) for n, fold in enumerate(folds)]
    path = Path(name, "results.json")
    path.parent.mkdir(parents=True)
    path.write_text(cli("evaluate", "--json", "--name", path.parent.name, "--scores", *files).out)
    return path


def test_a_study_is_reported_whole_without_its_data(cli):
    rows = [
        [row["path"], NASTY + row["identity"], row["modality"]]
        for row in read_rows(write_people(Path("people"), 12))
    ]
    manifest = write_rows(Path("people/faces.csv"), [["path", "identity", "modality"], *rows])
    data = ["--manifest", manifest, "--folds", 1, "--out", "out"]
    cli("train", *TINY, *data, "--steps", 1, "--method", "hog", "proposed")
    cli("evaluate", "--model", "out/proposed/fold1/model.safetensors", *data)
    trained, again = (
        json.loads(Path("out", name, "results.json").read_text())
        for name in ("proposed", "proposed-transfer")
    )
    assert (again["outcomes"], again["ssim"]) == (trained["outcomes"], trained["ssim"])
    assert trained["ssim"]["against"] == {"source_photo": 0, "enrolled_mate": 3}

    shutil.rmtree("people")
    assert "against the enrolled mate" in cli("evaluate", "out").out
    found = page("out")
    assert all(image["src"].startswith("data:image/") for image in found("img"))
    assert len(found.select(".strips img")) == 4
    assert all(NASTY in row.text for row in found.select(".strips li"))
    assert "licence" in found.text
    assert not found(["b", "script", "link"])
    missed = [r for r in read_rows(Path("out/proposed/fold1/probes.csv")) if r["rank"] != "1"]
    section = found.find("h2", string="proposed").find_next("details", "missed")
    pictured = BeautifulSoup(Path("out", section.a["href"]).read_text("utf-8"), "html.parser")
    assert len(missed) == len(section("tr")) - 1 == len(pictured("img"))
    assert all(row["alignment"] and row["identity"] in pictured.text for row in missed)
    assert not pictured("b")
    real, fake = (
        [np.asarray(Image.open(p)) for p in sorted(Path("out/proposed/fold1").glob(f"*/{side}/*g"))]
        for side in ("real", "fake")
    )
    assert np.mean(list(map(ssim, real, fake))) == pytest.approx(trained["ssim"]["mean"])
    assert np.array_equal(read_grid(Path("out/proposed/fold1/grid.png")).rows[:2], [real, fake])
    assert Image.open("out/generators.png").height == 2 + 4 * 50  # photos, two methods and sketches
    for name in ("cmc", "ranks", "roc", "generators", "proposed/losses", "proposed/fold1/grid"):
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")

    for file in Path("out").glob("*/fold1/strips.jpg"):
        file.unlink()
    table = cli("compare", "out").out
    assert "No ranked strips" in page("runs/comparison").text
    assert cli("compare", *sorted(Path("out").glob("*/results.json"))).out == table
    assert "study's own report" in cli("compare", "out", "--out", "out", status=1).err


def test_a_report_does_not_wait_for_torch():
    modules = "sys, sketchrec.reporting.report, sketchrec.runs.evaluated, sketchrec.runs.comparison"
    code = f"import {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])


def test_ssim_is_against_the_drawn_photo_where_there_is_one():
    def saved(name, person, modality):
        picture(person, modality)[0].save(name)
        return Sample(Path(name), "a", modality)

    sketch, mate = saved("s.png", 0, "sketch"), saved("mate.png", 1, "photo")
    source = saved("source.png", 0, "photo")
    probes = [replace(sketch, drawn_from=p) for p in (source.path, None, Path("gone.png"))]
    copier = torch.nn.Conv2d(3, 3, 1, bias=False)
    torch.nn.init.dirac_(copier.weight)
    matcher = SimpleNamespace(generator=copier, score=lambda *_: torch.ones(3, 1))
    store = FaceStore(48, 0.1)
    found = score_fold(matcher, matcher.generator, Fold(1, [], probes, [mate], []), Path(), store)
    drawn, *photos = store.crops([sketch, source, mate, mate]).permute(0, 2, 3, 1).numpy()
    assert found.ssim == pytest.approx([ssim(drawn, photo) for photo in photos])
    assert found.ssim_of_source.tolist() == [True, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_strips_show_the_extremes_and_frame_only_the_mate(seed):
    scores = messy_scores(seed)
    ranks, picked = scores.matches().rank, strips.pick_strips(scores)
    ordered = np.sort(ranks[~np.isnan(ranks)])
    assert [strip.rank for strip in picked] == [*ordered[:4], *ordered[-4:]]
    grey = np.full((48, 48, 3), 128, np.uint8)
    drawn = Image.open(io.BytesIO(strips.draw_strips(scores, lambda _: {}, lambda _: grey)))
    side = strips.SIDE + 2 * strips.FRAME
    for row, strip in zip(np.split(np.asarray(drawn), 8), picked, strict=True):
        own = scores.gallery_identity == scores.probe_identity[strip.probe]
        assert own[strip.mate]
        assert scores.scores[strip.probe, strip.mate] == scores.scores[strip.probe, own].max()
        framed = [row[1, strips.GAP + side // 2 + side * n, 0] < 60 for n in range(7)]
        assert framed == [rank == strip.rank for rank in range(1, 8)]


def test_text_stays_text_in_every_table_format():
    names = [NASTY, "=1+1", "[x](y)|*a*_`b`\\", "50% $x$ #{^~}\n\x1b[2J"]
    table = Table(NASTY, [NASTY, "gain"], [[name, Value(-1.5, None, [-2, 1])] for name in names])
    table.write(Path("t"))
    shown = MarkdownIt().enable("table").render(Path("t.md").read_text("utf-8"))
    rendered = BeautifulSoup(shown, "html.parser")
    assert [cell.text for cell in rendered("td")][:6:2] == names[:3]
    assert not rendered(["b", "a", "em", "code"])
    rows = read_rows(Path("t.csv"))
    assert rows[1] == {NASTY: "'=1+1", "gain": "-1.5", "gain low": "-2", "gain high": "1"}
    assert rows[0][NASTY] == NASTY
    latex = Path("t.tex").read_text("utf-8").splitlines()
    assert r"\textless{}b\textgreater{}\&=1+1 & -1.5 [-2.0, 1.0] \\" in latex
    assert any(line.startswith(r"{[}x](y)\textbar{}{*}a{*}\_") for line in latex)
    assert any(line.startswith(r"50\% \$x\$ \#\{\textasciicircum{}") for line in latex)
    assert "\x1b" not in str(table)
    assert {r"\toprule", r"\midrule", r"\bottomrule", r"\label{tab:t}"} <= set(latex)


def result(name, *folds, **record):
    base = {"name": name, "method": name, "setting": UNKNOWN_SETTING, "recipe": {}}
    records = [base | {"environments": [], "fold": n + 1} | record for n in range(len(folds))]
    return describe_results(records, folds)


def made_by(release, **more):
    return {"environments": [{"device": "cpu", "versions": {"sketchrec": release}} | more]}


def test_what_flatters_a_figure_stands_beside_it_in_every_format():
    order, extra = np.arange(20), "learns from 700 other people."
    summaries = [
        result("old", with_hits(order < 5), **made_by("0.1.0")),
        result("more", with_hits(order < 15), notes=[extra], **made_by("0.3.0", alignment=2)),
        result("face", with_hits(order < 10), recipe={"backbone": "/models/face.onnx"}),
    ]
    write_page(Path("out"), [Result([], summary) for summary in summaries])
    first, second, third = read_rows(Path("out/tables/identification.csv"))
    assert [float(second[f"rank-1{which}"]) for which in ("", " without distractors")] == [75, 100]
    assert [extra[1:] in row["notes"] for row in (first, second, third)] == [False, True, False]
    assert "face.onnx" in third["notes"] and first["rank-50"] == "n/m"
    gain = read_rows(Path("out/tables/paired.csv"))[0]
    assert [float(gain[f"rank-1{which}"]) for which in ("", " without distractors")] == [50, 0]

    texts = {"more [a]": as_text(summaries), "more<sup>a": Path("out/report.html").read_text()}
    for name in ("identification", "paired", "thresholds"):
        texts[r"more\textsuperscript{a}"] = Path(f"out/tables/{name}.tex").read_text()
        texts["more<sup>a</sup>"] = Path(f"out/tables/{name}.md").read_text()
        for mark, text in texts.items():
            assert mark in text and extra[1:] in text and "celebrities" in text
            assert "releases: 0.1.0 (old); 0.3.0 (more)" in text
            assert "alignment versions: 1 (old); 2 (more)" in text
    assert "21 photos of 21 people (20 photos of 20 people without" in as_text(summaries)
    assert "different" not in as_text(summaries[1:])
    assert describe_rank_1(with_hits(order < 5)) == "rank-1 25.0%, or 100.0% without distractors"


def test_charts_fit_their_curves_and_keep_each_methods_colour():
    names = ["hog", "proposed", "proposed-map", "mine", "mine-map"]
    summaries = [result(name, with_hits(np.arange(8) < 6)) for name in names]
    (axes,) = figures.cmc_figure(summaries).axes
    assert axes.lines[0].get_xdata().tolist() == list(range(1, 9))  # of nine people
    assert 70 < axes.get_ylim()[0] < 75
    colours = [line.get_color() for line in axes.lines]
    assert len(set(colours)) == 3 and colours[1] == colours[2] and colours[3] == colours[4]
    assert [line.get_linestyle() for line in axes.lines] == ["-", "-", "--", "-", "--"]
    (bars,) = figures.bar_figure(summaries[3:0:-2]).axes
    assert [bar.get_facecolor()[:3] for bar in bars.patches[:2]] == colours[3:0:-2]
    assert len(bars.texts) == 4  # rank-1 with and without distractors, and no higher rank
    for label, error_bar in zip(bars.texts, bars.lines, strict=True):
        assert label.get_position()[1] > max(error_bar.get_ydata())


@pytest.mark.parametrize("seed", range(3))
def test_probes_csv_agrees_with_sorting_each_row(seed):
    scores = messy_scores(seed)
    write_probes(Path("probes.csv"), scores)
    rows = read_rows(Path("probes.csv"))
    for row, values, person in zip(rows, scores.scores, scores.probe_identity, strict=True):
        own = scores.gallery_identity == person
        best = sorted(zip(-values, own, scores.gallery_identity, strict=True))
        order = list(dict.fromkeys(identity for _, _, identity in best))
        assert row["rank"] == (str(order.index(person) + 1) if own.any() else "")
        assert (row["first_identity"] == person) == (order[0] == person)
        assert float(row["first_score"]) == pytest.approx(values.max())
        assert not own.any() or float(row["mate_score"]) == pytest.approx(values[own].max())
    assert len(misses(scores)) == sum(row["rank"] not in ("", "1") for row in rows)


def test_sketches_together_are_labelled_and_leave_the_study_as_it_is(cli):
    matrix = [[5, 1], [2, 3], [1, 5], [3, 2]]  # each person's second sketch misses
    file = write_pairs(Path("s.csv"), make_scores(matrix, [*"aabb"], [*"ab"]))
    assert sketchrec.evaluate(scores=[file], out="out")["s"].rank(1) == 0.5
    assert sketchrec.evaluate(scores=[file], together=True)["s"].rank(1) == 1
    files = snapshot(Path("out"))
    assert "2 probes (each person's sketches together)" in cli("evaluate", "out", "--together").out
    assert "together" in Path("out/together/tables/identification.tex").read_text()
    assert snapshot(Path("out")).items() > files.items()


def test_compare_pairs_results_and_marks_published_rows(cli):
    order = np.arange(60)
    for name, hits in (("a/baseline", 30), (f"a/{NASTY}", 45), ("b/baseline", 31)):
        save_results(cli, name, with_hits(order < hits), with_hits(order < hits - 6))
    PUBLISHED.write_text(f"method,rank-1,rank-50,source\n{NASTY},12.5,,Made up\n")
    printed = cli("compare", "a", "b/baseline/results.json", "--published", PUBLISHED).out
    assert f"{NASTY} (published)" in printed
    last = read_rows(Path("runs/comparison/tables/identification.csv"))[-1]
    assert (last["method"], last["rank-1"], last["rank-50"]) == (f"{NASTY} (published)", "12.5", "")
    pairs = read_rows(Path("runs/comparison/tables/paired.csv"))
    assert [(r["method"], r["over"], float(r["rank-1"]), r["at 1"]) for r in pairs[:2]] == [
        (NASTY, "baseline (a)", 25, "better"),
        ("baseline (b)", "baseline (a)", pytest.approx(100 / 60, abs=1e-3), "unclear"),
    ]
    assert not page("runs/comparison")("b")


def test_compare_refuses_other_folds_probes_and_galleries(cli):
    fold = with_hits(np.arange(10) < 7)
    first = save_results(cli, "first", fold)
    others = {
        "folds [1] and [1, 2]": [fold, fold],
        "their probes": [replace(fold, probe_path=np.char.add("x", fold.probe_path))],
        "their gallery photos": [replace(fold, gallery_identity=np.append(range(10), "new"))],
    }
    for number, (message, folds) in enumerate(others.items()):
        other = save_results(cli, f"other{number}", *folds)
        assert message in cli("compare", first, other, status=1).err
    first.write_text(first.read_text().replace('"cmc"', '"gone"'))
    assert "lacks cmc" in cli("compare", first, status=1).err
    first.write_text(json.dumps({"format": "sketchrec results", "version": 1, "probes": 10}))
    assert "sketchrec evaluate" in cli("compare", first, status=1).err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "text",
    [
        "method,rank-1,rank-10,rank-50\nA,0.5,40,-\n",
        "method,rank-1,rank-10\nA,0.005,0.4\n",
        "Table 2\n\nMethod;Rank 1 (%);Rank 10 (%)\nA;0,5;40\n",
        "setting,method,rank1,rank10\nS2,A,1%,2%\ns1,A,0.5%,40 %\n",
    ],
)
def test_published_rows_as_people_write_them(text):
    PUBLISHED.write_text(text)
    assert read_published(PUBLISHED, "S1") == [("A", {1: 0.005, 10: 0.4}, "")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,30,60\nB,0.3,0.6", "line 3: these look like fractions"),
        ("A,60,30", "do not fall"),
        ("A,30,160", "from 0 to 100%"),
        ("A,30,60\nA,31,61", "line 3: each row needs a method of its own"),
        ("A,about 30,60", "'about 30' is not a finite number"),
        ("", "no row for S1"),
    ],
)
def test_doubtful_published_rows_are_refused(rows, message):
    PUBLISHED.write_text(f"method,rank-1,rank-10\n{rows}\n")
    with pytest.raises(SketchrecError, match=message):
        read_published(PUBLISHED, "S1")
