"""The benchmarks' own machinery. Nothing here is timed."""

from pathlib import Path

import pytest

import reproduce
from benchmarks import gpu, published, train_step
from benchmarks.measure import COMPARED, Cost, compared
from sketchrec import SketchrecError
from sketchrec.reporting.formats import Table


def test_a_published_table_reaches_the_docs_with_its_method(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "FOLDER", tmp_path)
    assert reproduce.markdown("measured", "index", []) == "Not run yet.\n"
    row = compared("a photo", Cost(0.02, 1), "theirs", Cost(0.05))
    published.publish("index", published.with_method(Table("T", COMPARED, [row]), "index", True))
    text = reproduce.markdown("measured", "index", [])
    assert "| a photo | 20 ms, 1.00 GB | theirs | 50 ms | 2.5 |" in text
    assert "python -m benchmarks index" in text


def test_the_gpu_checks_need_a_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SketchrecError, match="needs an NVIDIA GPU"):
        gpu.main(Path("data"))


def test_the_gpu_checks_time_profile_and_train_on_any_device(manifest, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "measure", lambda timed, *arguments: Cost(timed(*arguments)))
    monkeypatch.setitem(train_step.CPU_STEPS, "demo", 1)
    table = gpu.check("demo", ("proposed",), manifest=manifest, steps=2, size=48, pairs=4)
    assert float(table.rows[0][-1]) > 0
    assert "convolution" in (gpu.OUT / "profile.txt").read_text()
    assert (gpu.OUT / "proposed" / "fold1" / "grid.png").exists()
    assert "proposed-map" in capsys.readouterr().out
