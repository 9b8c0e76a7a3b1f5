"""Sketches as people hand them in give the clean sketch's crop. Other pictures are left alone."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from sketchrec.data.samples import Sample
from sketchrec.faces.align import align, paste_back
from sketchrec.faces.batch import align_by_landmarks, align_every_face, align_images
from sketchrec.faces.images import normalise_image, read_image
from sketchrec.faces.paper import on_plain_paper
from sketchrec.faces.store import FaceStore
from tests.support import picture
from tests.using import model  # noqa: F401

SKETCH, LANDMARKS = picture(4, "sketch")[0].convert("RGB"), np.array(picture(4, "sketch")[1])
PHOTO, PHOTO_LANDMARKS = picture(3, "photo")[0], np.array(picture(3, "photo")[1])


def difference(a, b):
    return np.abs(np.subtract(a, b, dtype=float)).mean()


def test_white_strokes_on_a_transparent_ground_do_not_vanish():
    strokes = Image.new("RGBA", SKETCH.size, "white")
    strokes.putalpha(ImageOps.invert(SKETCH.convert("L")))
    assert difference(on_plain_paper(normalise_image(strokes)), SKETCH) < 15


def ruled_paper(side, gap, squared=False, colour="white"):
    paper = Image.new("RGB", (side, side), colour)
    for at in range(4, side, gap):
        ImageDraw.Draw(paper).line([(0, at), (side, at)], (110, 140, 200), side // 160)
    return ImageChops.darker(paper, paper.rotate(90)) if squared else paper


@pytest.mark.parametrize(
    ("side", "gap", "squared", "colour", "angle"),
    [(160, 12, False, "white", 0), (160, 10, True, "white", 0), (640, 45, False, "khaki", 5)],
)
def test_ruled_lines_are_erased(side, gap, squared, colour, angle):
    def drawn_on(paper):
        page = ImageChops.multiply(SKETCH.resize(paper.size), paper)
        return page.rotate(angle, Image.Resampling.BICUBIC, fillcolor=colour)

    clean = drawn_on(Image.new("RGB", (side, side), colour))
    ruled = drawn_on(ruled_paper(side, gap, squared, colour))
    assert difference(on_plain_paper(ruled), clean) < difference(ruled, clean) / 3


@pytest.mark.parametrize(("chalk", "board"), [("white", "black"), ("lightyellow", "darkgreen")])
def test_light_strokes_on_a_dark_ground_are_inverted(chalk, board):
    grey = ImageOps.autocontrast(SKETCH.convert("L"))
    assert difference(on_plain_paper(ImageOps.colorize(grey, chalk, board)).convert("L"), grey) < 2


def test_ordinary_pictures_are_not_altered():
    dark_photo = PHOTO.convert("L").point(lambda value: 255 * (value / 255) ** 4).convert("RGB")
    height_chart = ruled_paper(160, 12)
    height_chart.paste(PHOTO.convert("L").crop((35, 15, 125, 160)), (35, 15))
    for image in (SKETCH, PHOTO, dark_photo, height_chart, Image.new("RGB", (40, 40))):
        assert on_plain_paper(image) is image
    [(face, crop)] = align_images([SKETCH], 64, 0.5)
    assert np.array_equal(crop, align(SKETCH, face.landmarks, 64, 0.5))


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp", "pcx"])
@pytest.mark.parametrize(("dpi", "stored"), [((204, 98), (333, 160)), ((200, 400), (160, 320))])
def test_oblong_pixels_are_made_square(suffix, dpi, stored):
    if suffix == "pcx":  # Pillow writes no resolution here
        SKETCH.resize(stored).save("a.pcx")
        content = Path("a.pcx").read_bytes()
        Path("a.pcx").write_bytes(content[:12] + np.array(dpi, "<u2").tobytes() + content[16:])
    else:
        SKETCH.resize(stored).save(f"a.{suffix}", dpi=dpi, quality=95)
    image = read_image(Path(f"a.{suffix}"))
    assert image.size == normalise_image(image).size == (max(stored),) * 2


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_points_in_a_turned_fax_count_in_its_own_upright_pixels(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.resize((320, 160)).rotate(90, expand=True).save(name, dpi=(100, 200), exif=exif)
    given = PHOTO_LANDMARKS * (2, 1)
    sample = Sample(Path(name), "someone", "photo", landmarks=tuple(map(tuple, given)))
    for crop in align_by_landmarks(Path(name), given, 64, 0).crop, FaceStore(64, 0).crop(sample):
        assert difference(crop, align(PHOTO, PHOTO_LANDMARKS, 64, 0)) < 4
    [[fax], [plain]] = align_every_face([Path(name), PHOTO], 64, 0)
    assert fax.box == pytest.approx(np.multiply(plain.box, (2, 1, 2, 1)), abs=8)


def test_a_tight_sketch_is_flagged_and_has_no_streaks():
    corner, end = (LANDMARKS.min(0) - 14).round(), (LANDMARKS.max(0) + 12).round()
    tight, landmarks = SKETCH.crop((*corner, *end)), LANDMARKS - corner
    face, crop = align_by_landmarks(tight, landmarks, 64, 0.1)
    streaked = align(tight, landmarks, 64, 0.1)
    assert face.doubt == "face cut off"
    assert np.ptp(crop[:, 0]) < 5 < np.ptp(streaked[:, 0])
    assert np.array_equal(crop[24:40, 24:40], streaked[24:40, 24:40])


@pytest.mark.parametrize("angle", [0, 0.5, 2])
def test_pasting_back_is_the_inverse_of_aligning(angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = (LANDMARKS - 80) @ turn + 80
    photo = PHOTO.filter(ImageFilter.GaussianBlur(1))  # resampling would blur its grain anyway
    crop = Image.fromarray(align(photo, landmarks, 128, 0.1))
    pasted = np.array(paste_back(crop, Image.new("RGB", PHOTO.size), landmarks, 0.1))
    assert difference(pasted[60:110, 55:105], np.array(photo)[60:110, 55:105]) < 1
    assert not pasted[:5, :5].any()


def test_synthesize_pastes_the_photo_into_the_sketchs_frame(cli, model):  # noqa: F811
    page = Image.new("RGB", (300, 200), "white")
    page.paste(SKETCH, (120, 20))
    page.save("a.png")
    cli("synthesize", "--model", model.path, "--out", "made", "--paste-back", "a.png")
    made = Image.open("made/a.png")
    assert np.array_equal(made, model.synthesize("a.png", paste_back=True))
    assert made.size == page.size
    left, top, right, bottom = ImageChops.difference(made, page).getbbox()
    assert 120 < left < 180 < 220 < right < 280 and 20 < top < 80 < 120 < bottom < 180
