"""One rule says which files are pictures, and every face on every page is found."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw, TiffImagePlugin

from sketchrec import Index
from sketchrec.data import image_formats
from sketchrec.data.distractors import named_distractors
from sketchrec.data.files import find_pictures
from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.data.root import DataRoot
from sketchrec.faces import crowd
from sketchrec.faces.align import TEMPLATE, place
from sketchrec.faces.batch import align_by_landmarks, align_every_face, align_images
from sketchrec.faces.face import Face
from sketchrec.faces.images import read_image
from sketchrec.matching.pictures import save_picture
from tests.support import picture
from tests.using import draw_group, model  # noqa: F401

PHOTOS = [picture(person, "photo")[0] for person in (3, 5, 7)]
PHOTO = PHOTOS[0]


def difference(a, b):
    return np.abs(np.subtract(a, b, dtype=float)).mean()


def faces_in(source):
    [found] = align_every_face([source], 64, 0)
    return found


@pytest.mark.parametrize("kind", ["JPEG2000", "AVIF", "HEIF", "QOI", "PCX", "SGI", "TGA", "JPEG"])
def test_any_safe_format_is_read_even_with_no_suffix(kind):
    if kind == "HEIF":
        pillow_heif.from_pillow(PHOTO).save("photo", quality=90)
    else:
        PHOTO.save("photo", kind, quality=95)
    assert find_pictures(Path()).paths == [Path("photo")]
    assert difference(read_image(Path("photo")), PHOTO) < 4


def run_without_modules(modules, *arguments):
    """Run a command in a new process, in which these modules are not installed."""
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({modules!r}));"
        "from sketchrec.cli import main; sys.exit(main())"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_without_the_heif_extra_a_heic_file_is_named_and_is_indexed_after_the_install(cli):
    Path("photos").mkdir()
    pillow_heif.from_pillow(PHOTOS[0]).save("photos/phone.heic")
    pillow_heif.from_pillow(PHOTOS[1]).save("photos/no-suffix")
    PHOTOS[2].save("photos/other.avif")
    arguments = ["index", "--model", "hog", "--out", "index", "photos"]
    process = run_without_modules(["pillow_heif"], *arguments)
    for name in ("phone.heic", "no-suffix"):
        assert f"{name}: a HEIC file, which needs the heif extra: pip install pillow-heif" in (
            process.stdout + process.stderr
        )
    assert len(Index("index").search(PHOTO).candidates) == 1
    cli(*arguments)
    assert len(Index("index").search(PHOTO).candidates) == 3

    change_model = ["index", "--out", "index", "--model", "plus", "--change-model"]
    error = run_without_modules(["pillow_heif"], *change_model).stderr
    assert "Nothing was changed" in error
    assert "pip install pillow-heif" in error
    assert len(Index("index").search(PHOTO).candidates) == 3


@pytest.fixture
def mixed():
    """A folder with two pictures, and the cause for which each other file is left out."""
    folder = Path("mixed")
    folder.mkdir()
    PHOTO.save(folder / "a.JFIF", "JPEG")
    PHOTO.save(folder / "no-suffix", "PNG")
    PHOTO.save(folder / "scan.pdf")
    PHOTO.save(folder / "camera.NEF", "TIFF")
    PHOTO.save(folder / "script", "EPS")
    (folder / "notes.txt").write_text("P1 was seen at noon")
    save_picture(folder / "invented.png", PHOTO, "")
    causes = {"scan.pdf": "a PDF file", "camera.NEF": "a camera's RAW", "script": "not an image"}
    return folder, causes | {"notes.txt": "", "invented.png": "sketchrec made"}


def test_every_command_names_the_files_that_it_leaves_out(mixed, cli, model, capsys):  # noqa: F811
    folder, causes = mixed
    distractors = named_distractors(DataRoot(Path()), (str(folder),))
    assert [sample.path.name for sample in distractors] == ["a.JFIF", "no-suffix"]
    warnings = [capsys.readouterr().err]
    warnings.append(cli("synthesize", "--model", model.path, "--out", "made", folder).err)
    assert {path.stem for path in Path("made").glob("*.png")} == {"a", "no-suffix", "grid"}
    cli("index", "--model", model.path, "--out", "index", folder / "a.JFIF")
    found = cli("search", "--model", model.path, "--index", "index", "--json", folder)
    assert len(found.out.splitlines()) == 2
    for printed in [*warnings, found.err]:
        assert all(f"{name}: {cause}" in printed for name, cause in causes.items())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_opened():
    os.mkfifo("pipe")
    assert find_pictures(Path()).left_out == {Path("pipe"): "not a regular file"}


def test_our_own_pictures_are_never_enrolled():
    save_picture(Path("invented.png"), PHOTO, "")
    assert "sketchrec made" in faces_in(Path("invented.png")).cause


def test_a_16_bit_white_is_zero_tiff_is_not_a_negative():
    grey = np.array(PHOTO.convert("L"))
    Image.fromarray((255 - grey).astype(np.uint16) * 257).save("a.tif", tiffinfo={262: 0})
    assert difference(read_image(Path("a.tif")).convert("L"), grey) == 0


def test_every_page_is_read_but_no_preview_or_animation(monkeypatch, cli, model):  # noqa: F811
    blank = Image.new("RGB", (64, 64), "white")
    with TiffImagePlugin.AppendingTiffWriter("a.tif", new=True) as file:
        for page, subfile_type in ((blank, 0), (PHOTOS[0], 0), (PHOTOS[1], 1), (PHOTOS[2], 0)):
            page.save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    found = faces_in(Path("a.tif"))
    assert [face.page for face in found] == [2, 3]
    for face, alone in zip(found, align_images(PHOTOS[::2], 64, 0), strict=True):
        assert difference(face.crop, alone.crop) < 0.1
    for name in ("a.gif", "a.mpo"):
        PHOTO.save(name, save_all=True, append_images=PHOTOS[1:])
        assert [face.page for face in faces_in(Path(name))] == [1]
    assert "has 3 pages" in cli("synthesize", "--model", model.path, "--out", "made", "a.tif").err

    os.truncate("a.tif", os.path.getsize("a.tif") - 9000)
    assert faces_in(Path("a.tif")).cause.startswith("page 3: truncated")
    monkeypatch.setattr(image_formats, "MAX_PAGES", 2)
    assert "too many pages" in faces_in(Path("a.tif")).cause


def test_the_subject_comes_first_and_small_bystanders_follow():
    group = Image.new("RGB", (900, 600), "grey")
    group.paste(PHOTOS[0].resize((400, 400)), (250, 100))
    group.paste(PHOTOS[1].resize((120, 120)), (20, 30))
    group.paste(PHOTOS[2].resize((120, 120)), (760, 450))
    subject, *others = faces_in(group)
    assert np.array_equal(subject.crop, next(align_images([group], 64, 0)).crop)
    middles = sorted(np.reshape(face.box, (2, 2)).mean(0).tolist() for face in others)
    assert np.abs(np.subtract(middles, [(80, 90), (820, 510)])).max() < 12
    assert len(faces_in(group.rotate(90, expand=True))) == 3


def test_a_clear_face_is_found_even_if_the_first_networks_are_unsure_of_it():
    assert len(faces_in(draw_group("two.png", 2, 1))) == 2


def test_a_patch_of_landscape_that_resembles_a_face_is_not_enrolled(monkeypatch):
    landscape = Image.new("RGB", (4000, 3000), "skyblue")
    ImageDraw.Draw(landscape).polygon([(0, 3000), (1500, 900), (4000, 3000)], "olive")
    patch = Face(place(TEMPLATE, 1500 + 1500j, 200), "recovered", 0.95)
    monkeypatch.setattr(crowd, "find_faces", lambda *_: [patch])
    assert [found.face.doubt for found in faces_in(landscape)] == ["no face found"]


def test_given_landmarks_replace_detection_and_are_checked():
    [detected] = align_images([PHOTO], 64, 0)
    given = align_by_landmarks(PHOTO, detected.face.landmarks.ravel().tolist(), 64, 0)
    assert given.face.source == "given"
    assert np.array_equal(given.crop, detected.crop)
    for wrong, cause in (([1, 2, 3], "five"), (np.full((5, 2), np.nan), "outside")):
        with pytest.raises(UnreadableImageError, match=cause):
            align_by_landmarks(PHOTO, wrong, 64, 0)


def test_finding_a_face_imports_no_slow_package():
    PHOTO.save("a.png")
    code = (
        "import sys, pathlib; from sketchrec.faces.batch import align_images\n"
        "assert next(align_images([pathlib.Path('a.png')], 64, 0)).face.source == 'detected'\n"
        "assert not {'torchvision', 'facenet_pytorch', 'torch._dynamo'} & sys.modules.keys()"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
