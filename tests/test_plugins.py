"""A researcher's own methods, losses and datasets, used from outside the project."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import sketchrec
from sketchrec import plugins
from sketchrec.cli.train import _given_options
from sketchrec.matching.model_file import load_model
from sketchrec.methods.base import stored_method
from sketchrec.methods.matcher import synthesize
from sketchrec.runs.study import Study
from sketchrec.training.plan import make_plan
from tests.support import TINY, before_step, read_rows, scores_of
from tests.using import draw, draw_photos

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
QUICK = [*TINY, "--folds", 1, "--steps", 2]

# A method with a tiny encoder. Tests fill in the parts that go wrong.
PLUGIN = '''
import torch
from torch import nn

import sketchrec
from sketchrec.data.batches import PairBatches

POWER = 1


class Encoder(nn.Conv2d):
    gain = 0

    def forward(self, images):
        features = super().forward(images).flatten(1).float()
        return features.sign() * features.abs() ** (POWER + self.gain)


class Step(sketchrec.Trainer):
    def __init__(self, method, data, hardware):
        super().__init__(method, data, hardware)
        self.batches, self.encoder = PairBatches(data, 0), method.encoder()
        self.final_generator = method.generator()
        self.add_optimiser("all", self.encoder)
        # change

    def update(self, batch):
        losses = {"gap": (self.encoder(batch.sketches) - self.encoder(batch.mates)).abs().mean()}
        self.optimiser_step("all", self.weighted(losses))
        return losses


@sketchrec.register_method("mine")
class Mine(sketchrec.Method):
    size = 64
    channels: int = 2
    """How many filters it has."""

    def encoder(self):
        return Encoder(3, self.channels, 8, 8)

    def generator(self):
        return nn.Sequential(nn.Conv2d(3, 3, 1), nn.Tanh())

    def stages(self):
        return {"only": Step}
'''


ODD_OPTIONS = """
from __future__ import annotations

import enum
from dataclasses import field
from pathlib import Path

import sketchrec


class Mode(enum.Enum):
    fast = "f"
    slow = "s"


class Parent(sketchrec.Method):
    skip: bool = True


@sketchrec.register_method("odd")
class Odd(Parent):
    no_size: bool = False
    widths: list[int] = field(default_factory=lambda: [1, 2])
    weights: Path | None = None
    limit: int | None = 3
    mode: Mode = Mode.fast
"""


def plan_of(*arguments):
    return make_plan(_given_options(list(map(str, arguments))))


@pytest.fixture(autouse=True)
def unload(monkeypatch):
    """Gives a function that forgets the plug-ins which the test loaded, as a new process would."""
    registries = (plugins.METHODS, plugins.LOSSES, plugins.SETTINGS)
    before = [dict(registry._loaded()) for registry in registries]
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        plugins._files.clear()
        for registry, entries in zip(registries, before, strict=True):
            registry._entries = dict(entries)

    yield forget
    forget()


@pytest.fixture
def mine(manifest):
    Path("mine.py").write_text(PLUGIN)
    options = ["--preset", "demo", "--pairs", 4, "--folds", 1, "--steps", 2, "--device", "cpu"]
    return ["train", "--plugin", "mine.py", "--manifest", manifest, *options, "--method", "mine"]


def test_the_examples_work_with_the_installed_package(tmp_path):
    """One process, in which the package is a copy in another folder, runs all of the commands."""
    assert [len(path.read_text("utf-8").splitlines()) < 60 for path in EXAMPLES] == [True] * 4
    site = tmp_path / "site"
    shutil.copytree(ROOT / "sketchrec", site / "sketchrec")
    shutil.copytree(ROOT / "data_splits", site / "sketchrec" / "data_splits")
    # The loss comes as an installed package's entry point, and the dataset as a module.
    shutil.copy(ROOT / "examples/custom_loss.py", site)
    (site / "ring-1.dist-info").mkdir()
    (site / "ring-1.dist-info/METADATA").write_text("Name: ring\nVersion: 1\n")
    (site / "ring-1.dist-info/entry_points.txt").write_text("[sketchrec.plugins]\nr = custom_loss")
    for name in ("custom_dataset.py", "custom_generator.py", "frozen_adapter.py"):
        shutil.copy(ROOT / "examples" / name, name)
    for person in range(8):
        draw(f"data/MyFaces/sketches/{person}.png", person, "sketch")
    draw_photos("data/MyFaces/photos", range(8))

    files = {"custom-generator": "custom_generator.py", "frozen-adapter": "frozen_adapter.py"}
    train = "train --plugin custom_dataset --setting my-faces --preset demo --folds 1 --steps 2"
    commands = [
        f"{train} --pairs 4 --plugin custom_generator.py --plugin frozen_adapter.py "
        "--method custom-generator frozen-adapter hog --dilated-layers 2 --ring-weight 0.1"
    ]
    for name, file in files.items():
        model = f"--plugin {file} --model runs/my-faces/{name}/fold1/model.safetensors"
        commands.append(f"index {model} --out {name} data/MyFaces/photos")
        commands.append(f"search {model} --index {name} --json data/MyFaces/sketches/0.png")
    script = (
        "import sys, sketchrec.cli\n"
        "assert 'site' in sketchrec.cli.__file__.split(__import__('os').sep)\n"
        "sys.exit(max(sketchrec.cli.main(command.split()) for command in sys.argv[1:]))"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    ran = subprocess.run(
        [sys.executable, "-P", "-c", script, *commands],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    searches = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith("{")]
    assert [len(search["candidates"]) for search in searches] == [8, 8]
    table = read_rows(Path("runs/my-faces/tables/identification.csv"))
    assert {row["method"] for row in table} >= {"hog", *files}
    runs = {name: Path("runs/my-faces", name, "fold1") for name in ("hog", *files)}
    options = {
        n: json.loads((run / "config.json").read_text())["recipe"] for n, run in runs.items()
    }
    assert [recipe["size"] for recipe in options.values()] == [64, 64, 112]
    assert options["custom-generator"]["dilated_layers"] == 2
    assert '"ring"' in (runs["custom-generator"] / "log.jsonl").read_text()

    # The model is the plug-in's own network, and it opens without the loss that trained it.
    sketchrec.load_plugin("custom_generator.py")
    generator = load_model(runs["custom-generator"] / "model.safetensors").matcher.generator
    assert (type(generator).__name__, len(generator.blocks)) == ("DilatedGenerator", 2)


def test_a_model_names_its_plugin_and_never_imports_it(cli, mine, unload):
    cli(*mine)
    unload()
    Path("mine.py").write_text("open('sprung', 'w')")
    model, sketch = "runs/faces/mine/fold1/model.safetensors", draw("s.png", 0, "sketch")
    refusal = cli("synthesize", "--model", model, "--out", "out", sketch, status=1).err
    assert "'mine'" in refusal
    assert "--plugin mine.py" in refusal
    toml = "runs/faces/mine/fold1/config.toml"
    assert f"--plugin {Path('mine.py').resolve()}" in cli("train", "--config", toml, status=1).err
    assert "mine" in cli("evaluate", "runs/faces").out
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("old", "new"), [("POWER = 1", "POWER = 2"), ("self.channels, 8, 8", "self.channels, 4, 4")]
)
def test_a_model_whose_code_has_changed_is_refused(cli, mine, unload, old, new):
    cli(*mine)
    unload()
    Path("mine.py").write_text(PLUGIN.replace(old, new))
    sketchrec.load_plugin("mine.py")
    with pytest.raises(sketchrec.SketchrecError, match="code of its method has changed"):
        load_model(Path("runs/faces/mine/fold1/model.safetensors"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("self.encoder.gain = 1", "other embeddings"),
        ("self.final_generator[1] = nn.Sigmoid()", "the synthesized photos differ"),
        ("self.encoder.extra = nn.Linear(1, 1)", "encoder.extra.weight"),
    ],
)
def test_the_checkpoint_stays_unless_the_file_gives_back_the_model(cli, mine, change, cause):
    Path("mine.py").write_text(PLUGIN.replace("# change", change))
    assert cause in cli(*mine, status=1).err
    left = {path.name for path in Path("runs/faces/mine/fold1").iterdir()}
    assert "checkpoint.safetensors" in left
    assert not [name for name in left if "model" in name or "scores" in name]


def test_another_methods_checkpoint_is_named(cli, mine, monkeypatch):
    before_step(monkeypatch, 1, lambda _: os.kill(os.getpid(), 2))
    cli(*mine, status=130)
    cli(*mine, "--method", "baseline", "--name", "other", "--backbone", "resnet81", status=1)
    shutil.copy("runs/faces/mine/fold1/checkpoint.safetensors", "runs/faces/other/fold1")
    config = Path("runs/faces/other/fold1/config.json")
    config.write_text(config.read_text().replace("resnet81", "resnet18.tv_in1k"))
    refusal = cli(*mine, "--method", "baseline", "--name", "other", status=1).err
    assert "is a checkpoint of 'mine', not of baseline" in refusal


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no such file"),
        ("x = 1\nimport nothing_like_this", "mine.py, line 2"),
        ("def broken(", "SyntaxError"),
        (PLUGIN.replace('"mine"', '"HOG"'), "already a method named 'HOG'"),
        (PLUGIN.replace('("mine")', ""), "Register a method with a name"),
        (PLUGIN.replace("channels:", "out: int = 1\n    channels:"), "rename its option out"),
        (PLUGIN.replace("(sketchrec.Method)", ""), "must be a subclass of sketchrec.Method"),
        (PLUGIN + "sketchrec.register_method('twin')(Mine)", "already named 'mine'"),
        (PLUGIN.replace("size = 64", "presets = {'demo': {'sise': 64}}"), "name 'sise'"),
        (PLUGIN.replace("size = 64", "presets = {'tiny': {'size': 64}}"), "name 'tiny'"),
        (PLUGIN.replace(".flatten(1)", ""), "must give features (N, D)"),
    ],
    ids=range(11),
)
def test_a_faulty_plugin_gets_a_message(cli, mine, source, message):
    Path("mine.py").write_text(source) if source else Path("mine.py").unlink()
    assert message in cli(*mine, status=1).err


def test_a_method_and_its_loss_cannot_share_an_option():
    @sketchrec.register_method("dropping")
    class Dropping(plugins.METHODS["baseline"]):
        dropout: float = 0.1

    with pytest.raises(sketchrec.SketchrecError, match="softmax both have the option dropout"):
        plan_of("--method", "dropping")


def test_an_edited_plugin_is_loaded_again():
    for channels in (2, 3):
        Path("mine.py").write_text(PLUGIN.replace("int = 2", f"int = {channels}"))
        assert make_plan({"plugin": "mine.py", "method": "mine"}).rows["mine"].channels == channels


def test_options_of_any_type_come_back_from_flags_toml_and_records():
    Path("odd.py").write_text(ODD_OPTIONS)
    sketchrec.load_plugin("odd.py")
    default = plan_of("--method", "odd").rows["odd"]
    assert (default.skip, default.widths, default.limit) == (True, [1, 2], 3)
    flags = ["--no-skip", "--no-size", "--widths", 5, "--limit", "None", "--mode", "slow"]
    plan = plan_of("--method", "odd", *flags, "--weights", Path("w.pt").absolute())
    odd = plan.rows["odd"]
    assert (odd.skip, odd.no_size, odd.widths, odd.limit) == (False, True, [5], None)
    assert (odd.mode.name, odd.weights.name, odd.size) == ("slow", "w.pt", default.size)
    assert stored_method(json.loads(json.dumps(odd.describe())), Path()) == odd
    Path("config.toml").write_text(plan.as_toml("odd", odd, 1))
    assert plan_of("--config", "config.toml").rows["odd"] == odd
    undone = plan_of("--config", "config.toml", "--skip", "--no-no-size").rows["odd"]
    assert (undone.skip, undone.no_size) == (True, False)


def test_a_notebooks_method_can_move_into_a_file(monkeypatch, unload):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    for _ in range(2):  # a cell may run again
        exec(PLUGIN, vars(notebook))
    plan = make_plan({"method": "mine"})
    record = plan.rows["mine"].describe()
    Path("config.toml").write_text(plan.as_toml("mine", plan.rows["mine"], 1))
    assert make_plan({"config": "config.toml"}).rows == plan.rows
    unload()
    with pytest.raises(sketchrec.SketchrecError, match="--plugin FILE, with the code of the note"):
        stored_method(record, Path("model"))
    Path("mine.py").write_text(PLUGIN)
    sketchrec.load_plugin("mine.py")
    assert plan_of("--config", "config.toml").rows["mine"].record() == record["recipe"]


def test_a_runs_toml_finds_its_files_from_any_folder(monkeypatch):
    here = Path.cwd()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(here))
    Path("face.onnx").write_bytes(b"only its checksum is read")
    data = {"sketches": "s", "photos": "~/p", "distractors": ["lfw", "more"], "out": "~/runs"}
    plan = make_plan(data | {"method": "pretrained", "backbone": "face.onnx"})
    assert plan.run.out == here / "runs"
    Path("elsewhere").mkdir()
    Path("config.toml").write_text(plan.as_toml("pretrained", plan.rows["pretrained"], 1))
    monkeypatch.chdir("elsewhere")
    again = plan_of("--config", "../config.toml")
    assert (again.data.sketches, again.data.photos) == (here / "s", here / "p")
    assert again.data.distractors == ("lfw", str(here / "more"))
    assert again.rows["pretrained"].backbone == str(here / "face.onnx")

    # So the file also resumes its own run, although the path is now written in another way.
    first, second = (
        {"name": "pretrained", "data_fingerprint": "", **p.rows["pretrained"].describe()}
        for p in (plan, again)
    )
    study = Study(here / "runs")
    study.run("pretrained", 1).write_config(first)
    study.run("pretrained", 1).checkpoint.touch()
    study.require_compatible(second)


def test_a_sweep_runs_each_value_once_however_it_is_spelt():
    sweep = ["--validate", "--sweep", "learning-rate=1e-4,0.0001", "--sweep", "margin=1.0,2"]
    assert list(plan_of("--name", "x", *sweep).rows) == [
        "x+learning-rate=0.0001+margin=1",
        "x+learning-rate=0.0001+margin=2",
    ]
    several = plan_of("--method", "hog", "baseline", "--validate", "--sweep", "hog-bins=4,6")
    assert list(several.rows) == ["hog+hog-bins=4", "hog+hog-bins=6", "baseline"]
    assert len(plan_of("--validate", "--sweep", "loss=ArcFace,arcface").rows) == 1


def test_a_generator_may_overshoot_and_have_no_weights():
    crops = torch.tensor([0, 255], dtype=torch.uint8).expand(1, 3, 2, 2)
    assert torch.equal(synthesize(torch.nn.Hardtanh(1.5, 2), crops), torch.full_like(crops, 255))


def test_a_further_row_never_outlives_its_training(cli, mine):
    scoring = """
    def other_scorings(self):
        return {"both": (type(self).pick(self.record() | {"probe": "both"}), "by both views.")}
"""
    Path("mine.py").write_text(PLUGIN + scoring)
    assert "mine-both" in cli(*mine).out
    shutil.rmtree("runs/faces/mine")
    assert "fold1 scores an earlier training" in cli(*mine, status=1).err
    rival = "@sketchrec.register_method('mine-both')\nclass Rival(Mine): ..."
    Path("mine.py").write_text(PLUGIN + scoring + rival)
    assert "another method's name" in cli(*mine, "--out", "new", status=1).err


def test_the_examples_in_the_docs_work(cli, manifest):
    """Each command is planned as written. The methods then train for one step on a tiny encoder."""
    text = "".join((ROOT / f"docs/{n}.md").read_text("utf-8") for n in ("extending", "experiments"))
    idea, pixel, script = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    Path("my_idea.py").write_text(idea)
    Path("pixel.py").write_text(pixel)
    Path("study.toml").write_text(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)[-1])
    for file in ("my_idea.py", "pixel.py"):
        sketchrec.load_plugin(file)
    commands = re.findall(r"(?:sketchrec train|python train\.py) (--[^`\n]*)", text)
    commands = [re.sub(r"--plugin \S+", "", command) for command in commands]
    assert [len(plan_of(*shlex.split(command)).rows) for command in commands] == [2, 2, 2, 6]

    def encoder(self):
        network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 16, 16), torch.nn.Flatten())
        network.width = (self.size // 16) ** 2
        return network

    names = ["my-idea", "with-pixel-loss"]
    plugins.METHODS[names[0]].encoder = plugins.METHODS[names[1]].encoder = encoder
    plugins.METHODS[names[1]].size = 48  # beside the preset's 64
    options = ["--preset", "demo", "--pairs", 4, "--folds", 1, "--steps", 1, "--device", "cpu"]
    cli("train", "--manifest", manifest, *options, "--out", "runs/demo", "--method", *names)
    # With their own encoder, they have no -map row.
    assert [run.folder.parent.name for run in Study(Path("runs/demo")).runs()] == names
    assert '"pixel"' in Path("runs/demo/with-pixel-loss/fold1/log.jsonl").read_text()

    draw_photos("photos", range(2))
    draw("sketch.png", 0, "sketch")
    index, search = re.findall(r"^sketchrec ((?:index|search) .*)", text, re.MULTILINE)
    cli(*index.split())
    assert "0.png" in cli(*search.split()).out
    exec(script.replace('setting="demo"', "manifest=manifest, size=48"), {"manifest": manifest})
    assert Path("runs/x/hog/results.json").exists()


def test_help_lists_the_chosen_methods_own_options(mine, capsys):
    def options_of(*arguments):
        with pytest.raises(SystemExit):
            sketchrec.cli.main(["train", *arguments, "--help"])
        return capsys.readouterr().out

    own = options_of("--plugin", "mine.py", "--method", "mine")
    assert "--channels" in own
    assert "How many filters" in own
    assert "--travel-weight" not in own + options_of("--method", "hog")
    assert "--travel-weight" in options_of()
    assert "--channels" not in options_of()


def test_help_does_not_import_torch():
    script = (
        "import contextlib, sys\nfrom sketchrec import cli\n"
        "for command in cli.COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): cli.main([command, '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True)


def test_the_python_api_returns_results(manifest):
    options = {"manifest": manifest, "preset": "demo", "folds": range(1, 3)}
    results = sketchrec.train(method="hog", out="x", hog_bins=np.int64(6), **options)
    hits = [scores_of(Path(f"x/hog/fold{n}")).argmax(axis=1) == np.arange(4) for n in (1, 2)]
    assert results["hog"].rank(1) == np.mean(hits)
    assert sketchrec.evaluate("x")["hog"].summary == results["hog"].summary
    again = sketchrec.evaluate(model=results["hog"].models[0], manifest=manifest, folds=1)
    assert again["hog-transfer"].rank(1) == hits[0].mean()
    for wrong, message in [
        ({"sise": 64}, "No method has the option --sise"),
        ({"size": "large"}, "--size cannot be 'large'"),
        ({"probe": "photo"}, "--probe cannot be 'photo'"),
    ]:
        with pytest.raises(sketchrec.SketchrecError, match=message):
            sketchrec.train(**wrong)


def test_a_runs_toml_repeats_it_and_flags_win(cli, mine, monkeypatch):
    cli(*mine, "--channels", 3, "--learning-rate", 0.01)
    run = Path("runs/faces/mine/fold1").resolve()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    repeat = ["train", "--plugin", "../mine.py", "--config", run / "config.toml"]
    cli(*repeat, "--device", "cpu", "--out", "again")
    assert np.array_equal(scores_of(Path("again/mine/fold1")), scores_of(run))
    assert (
        "--channels was 3, and is now 1"
        in cli(*repeat, "--out", "again", "--channels", 1, status=1).err
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method = hog", "is not valid TOML"),
        ("learning_rte = 1", "No method has the option --learning-rte"),
        ("learning-rate = 1\nLearning_Rate = 2", "sets an option twice"),
        ("folds = 'all'", "--folds cannot be 'all'"),
    ],
)
def test_a_faulty_toml_gets_a_message(cli, text, message):
    Path("study.toml").write_text(text, encoding="utf-8-sig")
    assert message in cli("train", "--config", "study.toml", status=1).err


def test_a_sweep_runs_a_grid_on_validation_people_and_sorts_it(cli):
    sweep = ["train", "--method", "hog", "--folds", 1, "--sweep", "hog-cell=32,8"]
    assert "--sweep needs --validate" in cli(*sweep, status=1).err
    sweep += ["--validate", "--sweep", "hog_bins=2,9"]
    assert "No method has the option --bins" in cli(*sweep, "--sweep", "bins=1", status=1).err
    lines = [line.split() for line in cli(*sweep).out.splitlines()]
    assert ["method", "hog-cell", "hog-bins"] in [line[:3] for line in lines]
    rows = [line for line in lines if line[:1] == ["hog"]]
    assert sorted((row[1], row[2]) for row in rows) == [
        ("32", "2"),
        ("32", "9"),
        ("8", "2"),
        ("8", "9"),
    ]
    rates = [float(row[3]) for row in rows]
    assert rates == sorted(rates, reverse=True)
    assert rates[0] > rates[-1]
    best = sketchrec.evaluate(
        f"runs/demo-validation/hog+hog-cell={rows[0][1]}+hog-bins={rows[0][2]}"
    )
    assert [100 * r.rank(1, distractors=False) for r in best.values()] == pytest.approx(
        rates[:1], abs=0.05
    )


def test_the_papers_methods_work_without_the_other_methods_folders(manifest, tmp_path):
    package = shutil.copytree(ROOT / "sketchrec", tmp_path / "sketchrec")
    shutil.copytree(ROOT / "data_splits", package / "data_splits")
    listing = package / "methods/__init__.py"
    for folder in sketchrec.methods.FOLDERS[1:]:
        shutil.rmtree(package / "methods" / folder)
        listing.write_text(listing.read_text().replace(f'    "{folder}",\n', ""))
    command = [sys.executable, "-m", "sketchrec", "train", *QUICK, "--manifest", manifest]
    subprocess.run(list(map(str, command)), check=True, env=os.environ | {"PYTHONPATH": "."})
    assert Path("runs/faces/proposed/fold1/scores.npz").exists()
