"""The measures of synthesized photos agree with other libraries, or with their formulas."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import piq
import pytest
import torch
from PIL import Image, ImageFilter
from scipy.linalg import sqrtm
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from sketchrec.errors import SketchrecError
from sketchrec.evaluation import quality
from sketchrec.evaluation.quality import QualityMeter, distances, pair_files
from sketchrec.runtime.pinned_weights import load_pinned_weights
from tests.support import TINY, picture, read_rows


def folders(count=3, order=None):
    """Drawn photos, and blurred copies of them in this order."""
    for side in ("real", "fake"):
        Path(side).mkdir(exist_ok=True)
    for number, other in enumerate(order or range(count)):
        picture(number, "photo")[0].resize((64, 64)).save(f"real/{number}.png")
        blurred = picture(other, "photo")[0].resize((64, 64)).filter(ImageFilter.BoxBlur(0.5))
        blurred.save(f"fake/{number}.bmp")
    return pair_files(Path("real"), Path("fake"))


def pixels(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def tensor(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def test_a_studys_measures_are_those_of_its_folders_and_join_its_report(manifest, cli):
    cli("train", *TINY, "--manifest", manifest, "--folds", 1, "--steps", 1, "--out", "out")
    assert "PSNR" in cli("quality", "out", "--measures", "psnr", "ssim", "fsim").out
    run = Path("out/proposed/fold1")
    sides = [run / "synthesized" / side for side in ("real", "fake")]
    real, fake = (pixels(sorted(side.glob("*.png"))) for side in sides)
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    expected = {
        "pairs": len(read_rows(run / "probes.csv")),
        "psnr": np.mean(list(map(peak_signal_noise_ratio, real, fake))),
        "ssim": np.mean([structural_similarity(*p, **wang) for p in zip(real, fake, strict=True)]),
        "fsim": float(piq.fsim(tensor(fake), tensor(real))),
    }
    results = json.loads(Path("out/proposed/results.json").read_text())
    assert results["quality"] == [pytest.approx(expected, abs=1e-4)]
    assert results["ssim"]["mean"] == pytest.approx(expected["ssim"])
    (row,) = read_rows(Path("out/tables/synthesis.csv"))
    assert float(row["PSNR"]) == pytest.approx(expected["psnr"], abs=1e-3)
    assert int(row["pairs in a fold"]) == expected["pairs"]

    printed = cli("quality", "--real", sides[0], "--fake", sides[1], "--measures", "psnr").out
    assert json.loads(printed)["psnr"] == results["quality"][0]["psnr"]
    for side in sides:
        (side / "00001.png").unlink()
    assert "3 photos for 4 probes" in cli("quality", "out", "--measures", "psnr", status=1).err


def test_the_distances_follow_their_formulas():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 6)), rng.normal(0.5, 2, size=(40, 6))
    a, b = np.cov(x.T), np.cov(y.T)
    frechet = ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b - 2 * sqrtm(a @ b).real)
    xx, yy, xy = ((p @ q.T / 6 + 1) ** 3 for p, q in ((x, x), (y, y), (x, y)))
    apart = ~np.eye(40, dtype=bool)
    kernel = xx[apart].mean() + yy[apart].mean() - 2 * xy.mean()
    found = distances(torch.tensor(x), torch.tensor(y))
    assert found == pytest.approx({"frechet": frechet, "kernel": kernel})


def test_dinov2_sees_what_timms_own_transform_gives_it(monkeypatch):
    import timm

    create = timm.create_model  # with one block and no weights, so that nothing is downloaded
    monkeypatch.setattr(timm, "create_model", lambda n, pretrained, **k: create(n, depth=1, **k))
    pairs, meter = folders(order=[3, 4, 5]), QualityMeter(["distances"])
    found = meter.measure(pairs)
    config = timm.data.resolve_model_data_config(meter._dinov2, {"input_size": (3, 224, 224)})
    transform = timm.data.create_transform(**config)
    with torch.no_grad():
        real, fake = (
            meter._dinov2(torch.stack([transform(Image.open(path)) for path in side]))
            for side in zip(*pairs, strict=True)
        )
    assert found == pytest.approx({"pairs": 3} | distances(real, fake), rel=1e-3, abs=1e-7)


def test_lpips_agrees_with_torchmetrics_on_the_same_vgg16(monkeypatch):
    from torchmetrics.functional.image import learned_perceptual_image_patch_similarity as theirs
    from torchvision.models.vgg import cfgs, make_layers

    def vgg16(*_, **__):  # with random weights, so that nothing is downloaded
        return SimpleNamespace(features=make_layers(cfgs["D"]))

    weights, pairs = vgg16(), folders(order=[2, 3])
    monkeypatch.setattr(quality, "_pretrained", lambda _: weights)
    monkeypatch.setattr("torchvision.models.vgg16", vgg16)
    found = QualityMeter(["lpips"]).measure(pairs)["lpips"]
    monkeypatch.setattr("torchvision.models.vgg16", lambda **_: weights)
    # torchmetrics ships the same linear layers, in a legacy file that torch.load refuses.
    linear_layers = load_pinned_weights("lpips", "weights/v0.1/vgg.pth")
    monkeypatch.setattr("torch.load", lambda *_, **__: linear_layers)
    real, fake = (tensor(pixels(side)) for side in zip(*pairs, strict=True))
    assert found == pytest.approx(float(theirs(fake, real, "vgg", normalize=True)), rel=1e-3)


def test_rank_1_by_a_face_model_counts_photos_that_show_their_own_person(monkeypatch):
    monkeypatch.setattr(quality, "load_backbone", lambda _: torch.nn.Flatten())
    meter, pairs = QualityMeter([], "sface"), folders(order=[0, 1, 3, 2])
    assert meter.measure(pairs, margin=0.1) == {"pairs": 4, "rank-1": 0.5, "face_model": "sface"}
    assert meter.measure(pairs, [*"abcc"], margin=0.1)["rank-1"] == 1


def test_folders_that_do_not_pair_up_are_refused():
    pairs = folders()
    Image.open(pairs[0].fake).resize((48, 48)).save(pairs[0].fake)
    with pytest.raises(SketchrecError, match="differ in size"):
        QualityMeter(["psnr"]).measure(pairs)
    pairs[1].fake.unlink()
    with pytest.raises(SketchrecError, match=r"1\.png"):
        pair_files(Path("real"), Path("fake"))
