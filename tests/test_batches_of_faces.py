"""Aligning many images at once, and finding the copies among them."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from benchmarks.facenet_peer import create_facenet_mtcnn
from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.data.samples import Sample
from sketchrec.faces import batch, mtcnn, neighbours
from sketchrec.faces.align import TEMPLATE, place
from sketchrec.faces.batch import align_images, read_batches
from sketchrec.faces.copies import find_copies
from sketchrec.faces.detect import Search
from sketchrec.faces.face import Face
from sketchrec.faces.images import normalise_image
from sketchrec.faces.store import FaceStore
from tests.support import picture, read_rows, write_rows

PHOTO = picture(3, "photo")[0]


def assorted():
    page = Image.new("RGB", (900, 600), "white")
    page.paste(PHOTO.resize((100, 100)), (700, 80))
    return [
        PHOTO,
        picture(4, "sketch")[0],
        picture(5, "photo")[0].crop((15, 0, 145, 160)).resize((260, 320)),
        Image.new("RGB", (400, 40), "white"),
        picture(6, "photo")[0].rotate(90),
        page,
        picture(7, "photo")[0],
    ]


def test_a_face_does_not_depend_on_its_batch():
    images = assorted()
    together = list(align_images(images, 64, 0.1))
    assert {aligned.face.source for aligned in together} == {"detected", "recovered", "assumed"}
    for image, (face, crop) in zip(images, together, strict=True):
        ((alone, own_crop),) = align_images([image], 64, 0.1)
        assert (face.source, face.others) == (alone.source, alone.others)
        assert face.landmarks == pytest.approx(alone.landmarks, abs=0.02)
        assert np.abs(crop.astype(int) - own_crop).mean() < 0.1


def test_the_cascade_agrees_with_facenet_pytorchs():
    images = [picture(person, "photo")[0] for person in range(4)]
    found = mtcnn.detect([np.asarray(image) for image in images], 36, mtcnn.THOROUGH)
    for image, (landmarks, *_) in zip(images, found, strict=True):
        reference = create_facenet_mtcnn(min_face_size=36).detect(image, landmarks=True)[2][0]
        assert np.abs(landmarks - reference.astype(float)).mean() < 2  # of a 75 px face


def test_each_source_gets_its_own_result_or_error_and_nothing_is_cached(monkeypatch):
    monkeypatch.setenv("SKETCHREC_CACHE", "cache")
    monkeypatch.setattr(batch, "BATCH_IMAGES", 2)
    PHOTO.save("a.png")
    Path("empty.jpg").touch()
    filters = list(warnings.filters)
    sources = [Path("gone.jpg"), Path("empty.jpg"), Path("a.png"), PHOTO.resize((8, 8)), PHOTO]
    gone, empty, from_file, tiny, from_image = align_images(iter(sources), 64, 0)
    assert "gone.jpg: No such file" in str(gone)
    assert empty.cause == "the file is empty"
    assert "too small" in tiny.cause
    assert np.abs(from_file.crop.astype(int) - from_image.crop).mean() < 0.1
    assert warnings.filters == filters
    assert not Path("cache").exists()

    store = FaceStore(64, 0)
    samples = [Sample(path, "someone", "photo") for path in sources[:3]]
    assert list(store.fill(samples)) == samples[:2]
    assert np.abs(from_file.crop.astype(int) - store.crop(samples[2])).mean() < 0.1
    with pytest.raises(UnreadableImageError, match="empty"):
        store.crops(samples[:0:-1])


def test_large_pictures_come_a_few_at_a_time():
    large = Image.new("1", (6000, 6000))
    batches = list(read_batches(range(20), lambda _: large))
    assert [item for pairs in batches for item, _ in pairs] == list(range(20))
    assert max(map(len, batches)) <= 4


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_an_open_image_is_turned_upright_once(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.rotate(90).convert("RGBA").save(f"a.{suffix}", exif=exif)
    with Image.open(f"a.{suffix}") as image:
        for upright in normalise_image(image), normalise_image(normalise_image(image)):
            assert np.array_equal(upright, PHOTO)


def test_a_surer_bystander_does_not_displace_the_subject():
    search = Search(Image.new("RGB", (250, 250)), None)
    search.offer(subject := Face(place(TEMPLATE, 125 + 125j, 85), "detected", 0.95))
    search.offer(Face(place(TEMPLATE, 40 + 90j, 85), "recovered", 1.0))
    assert search.best is subject
    search.offer(surer := Face(place(TEMPLATE, 127 + 124j, 80), "recovered", 1.0))
    assert search.best is surer


@pytest.mark.parametrize("count", [1, 300, 9000])
def test_close_pairs_are_found_among_many(count):
    generator = torch.Generator().manual_seed(count)
    vectors = F.normalize(torch.randn(count, 128, generator=generator) + 0.5)
    originals, copies = torch.randperm(count, generator=generator)[: count // 20 * 2].view(2, -1)
    noise = F.normalize(torch.randn(len(copies), 128, generator=generator))
    vectors[copies] = F.normalize(vectors[originals] + 0.25 * noise)  # a product of 0.97
    alike, nearest = neighbours.nearest_later(vectors)
    found = {(row, int(nearest[row])) for row in (alike > 0.9).nonzero()[:, 0].tolist()}
    assert found == {tuple(sorted(pair)) for pair in torch.stack([originals, copies], 1).tolist()}


def test_a_resized_copy_is_found_whatever_way_up_it_is_stored():
    upright, exif = PHOTO.crop((15, 0, 145, 160)), Image.Exif()
    exif[0x0112] = 6
    upright.resize((390, 480)).rotate(90, expand=True).save("a.jpg", exif=exif, quality=95)
    picture(4, "photo")[0].save("b.png")
    upright.save("c.png")
    a, b, c = (Sample(Path(name), name, "photo") for name in ("a.jpg", "b.png", "c.png"))
    assert find_copies([a, b, c], FaceStore(96, 0.1)) == [(a, c)]


def test_grey_and_mirrored_copies_are_found():
    images = [picture(person, "photo")[0] for person in range(3, 7)]
    images += [ImageOps.grayscale(images[0]), ImageOps.mirror(images[1])]
    images.append(ImageOps.mirror(images[2]).convert("L").resize((240, 240)))
    samples = [Sample(Path(f"{n}.jpg"), str(n), "photo") for n in range(len(images))]
    for image, sample in zip(images, samples, strict=True):
        image.save(sample.path, quality=90)
    found = find_copies(samples, FaceStore(96, 0.1))
    assert {(a.identity, b.identity) for a, b in found} == {("0", "4"), ("1", "5"), ("2", "6")}


def test_a_model_knows_its_training_pictures_as_exported_crops(cli, manifest):
    data = ["--manifest", manifest, "--size", 64]
    cli("train", *data, "--method", "hog", "--folds", 1, "--device", "cpu")
    cli("prepare", *data, "--size", 112, "--crop-margin", 0.25, "--export", "crops")
    rows = [["path", "identity", "modality"]]
    for number, row in enumerate(read_rows(Path("crops/fold1.csv"))):
        copy = ImageOps.mirror(Image.open(Path("crops", row["path"])).convert("L"))
        copy.save(f"{number}.jpg", quality=90)
        rows.append([f"{number}.jpg", "new" + row["identity"], row["modality"]])
    evaluate = ["evaluate", "--model", "runs/faces/hog/fold1/model.safetensors", "--manifest"]
    refusal = cli(*evaluate, write_rows(Path("new.csv"), rows), status=1).err
    assert "a crop or copy of it" in refusal
    assert "label" not in refusal
