"""Images as people have them give the same face as a clean copy."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from sketchrec.data.demo import people
from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.data.samples import Sample
from sketchrec.faces.align import TEMPLATE, align, fit_frame
from sketchrec.faces.images import read_image
from sketchrec.faces.store import FaceStore
from tests.support import find_face, picture
from tests.trees import save

COLOUR, TRUE_LANDMARKS = picture(3, "photo")
GREY = COLOUR.convert("L")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Landmarks that another test found in a larger batch differ by rounding."""
    monkeypatch.setenv("SKETCHREC_CACHE", str(tmp_path / "cache"))


def crop_of(path):
    return FaceStore(64, 0).crop(Sample(Path(path), "someone", "photo")).astype(float)


def assert_same_face(path, clean, tolerance):
    clean.save("clean.png")
    assert np.abs(crop_of(path) - crop_of("clean.png")).mean() <= tolerance


def cut_out(image, mode):
    """Its top rows are transparent, with black underneath. Returns it, and it on white."""
    hidden, shown = np.array(image.convert(mode)), np.array(image)
    hidden[:40], shown[:40] = 0, 255
    return Image.fromarray(hidden), Image.fromarray(shown)


@pytest.mark.parametrize(
    "name",
    ["a.bmp", "a.tif", "a.TIFF", "a.webp", "a.ppm", "a.PNG", "Zoë 张.png", "a.ppm.bz2"],
)
def test_lossless_formats_and_any_name(name):
    if name.endswith("webp"):
        COLOUR.save(name, lossless=True)
    else:
        save(COLOUR, Path(name))
    assert_same_face(name, COLOUR, 0)


def test_content_decides_the_format_not_the_suffix():
    COLOUR.save("a.jpg", "PNG")
    assert_same_face("a.jpg", COLOUR, 0)


@pytest.mark.parametrize("suffix", ["png", "tif", "JPG", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_orientation(orientation, stored, suffix):
    upright, exif = COLOUR.crop((10, 0, 150, 160)), Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 98} if suffix in ("JPG", "webp") else {}
    upright.transpose(Image.Transpose[stored]).save(f"a.{suffix}", exif=exif, **options)
    assert np.abs(np.subtract(read_image(Path(f"a.{suffix}")), upright, dtype=float)).mean() < 2
    assert_same_face(f"a.{suffix}", upright, 3 if options else 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("scale", [257, 16])
def test_16_bit_grey_with_16_or_12_bits_in_use(name, scale):
    Image.fromarray(np.array(GREY).astype(np.uint16) * scale).save(name)
    assert_same_face(name, GREY.convert("RGB"), 0)


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [
        ("L", "a.png", 0),
        ("P", "a.png", 0),
        ("P", "a.gif", 0),
        ("CMYK", "a.tif", 0),
        ("CMYK", "a.jpg", 4),
    ],
)
def test_grey_palette_and_cmyk(mode, name, tolerance):
    image = COLOUR.quantize() if mode == "P" else COLOUR.convert(mode)
    image.save(name)
    assert_same_face(name, COLOUR if mode == "CMYK" else image.convert("RGB"), tolerance)


@pytest.mark.parametrize(("image", "mode"), [(COLOUR, "RGBA"), (GREY, "LA")])
def test_a_transparent_background_is_white(image, mode):
    hidden, on_white = cut_out(image, mode)
    hidden.save("a.png")
    assert_same_face("a.png", on_white, 0)


def test_a_transparent_palette_entry_is_white():
    hidden, on_white = cut_out(GREY, "L")
    hidden.convert("P").save("a.png", transparency=0)
    assert_same_face("a.png", on_white, 0)


def test_ars_planar_raw():
    save(COLOUR, Path("m-001-1.raw"))
    assert_same_face("m-001-1.raw", ImageOps.pad(COLOUR, (768, 576), color="white"), 0)


def assert_found(image, scale, offset):
    face = find_face(image)
    error = (face.landmarks - offset) / scale - find_face(COLOUR).landmarks
    assert np.abs(error).max() < 2  # of a face that is 75 px wide
    return face


def test_a_50_megapixel_scan():
    page = Image.new("RGB", (6000, 8400), "white")
    page.paste(COLOUR.resize((4800, 4800)), (600, 1500))
    page.save("scan.jpg")
    assert_found(read_image(Path("scan.jpg")), 30, (600, 1500))
    assert_same_face("scan.jpg", COLOUR, 6)


def test_a_small_face_on_a_large_page():
    page = Image.new("RGB", (2480, 3508), "white")
    page.paste(COLOUR, (1900, 300))
    assert_found(page, 1, (1900, 300))


def test_of_several_faces_the_central_one_is_the_subject():
    group = Image.new("RGB", (480, 200), "grey")
    group.paste(picture(5, "photo")[0].resize((180, 180)), (-15, 10))
    group.paste(COLOUR, (165, 20))
    assert assert_found(group, 1, (165, 20)).doubt == "several faces"


def test_a_sideways_photo_without_exif():
    COLOUR.rotate(90).save("a.png")
    assert_same_face("a.png", COLOUR, 4)


def test_detection_is_near_the_true_landmarks():
    assert np.abs(find_face(COLOUR).landmarks - TRUE_LANDMARKS).mean() < 3


def test_without_a_face_the_known_landmarks_or_the_middle_are_used():
    blank = Image.new("RGB", (200, 100), "white")
    face = find_face(blank)
    assert (face.source, face.doubt) == ("assumed", "no face found")
    assert fit_frame(face.landmarks) == pytest.approx((100 + 50j, 70))
    assert find_face(blank, np.array(TRUE_LANDMARKS)).source == "given"


@pytest.mark.parametrize("seed", range(5))
def test_alignment_puts_the_landmarks_on_the_template(seed):
    rng = np.random.default_rng(seed)
    angle, width = rng.uniform(-np.pi, np.pi), rng.uniform(80, 300)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = (TEMPLATE - 0.5) @ turn * width + 250
    rows, columns = np.mgrid[:500, :500] + 0.5
    spot = np.exp(-((columns - landmarks[3, 0]) ** 2 + (rows - landmarks[3, 1]) ** 2) / 50)
    crop = align(Image.fromarray((255 * spot).astype(np.uint8)).convert("RGB"), landmarks, 112, 0)
    centre = [np.average(axis + 0.5, weights=crop[..., 0]) for axis in np.mgrid[:112, :112][::-1]]
    assert centre == pytest.approx([41.55, 92.37], abs=0.2)


def huge_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    chunks = (header, b"IDAT")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.jpg", b"", "empty"),
        ("page.jpg", b"<html>Not found</html>", "not an image"),
        ("script.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 99 99\n", "not an image"),
        ("tiny.ppm", b"P5 8 8 255 " + bytes(64), "8x8 px is too small"),
        ("large.png", huge_png(13_000), "too large"),
        ("huge.png", huge_png(90_000), "too large"),
        ("m-001-1.raw", bytes(1000), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(UnreadableImageError, match=f"{name}: .*{cause}"):
        read_image(Path(name))


@pytest.mark.parametrize(
    "name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.webp", "a.ppm", "a.ppm.bz2"]
)
def test_truncated_files_are_refused(name):
    save(COLOUR, Path(name))
    os.truncate(name, os.path.getsize(name) // 2)
    with pytest.raises(UnreadableImageError, match=f"{name}: .*truncated"):
        read_image(Path(name))


def test_the_cache_follows_content_not_names(monkeypatch):
    COLOUR.save("a.png")
    first = crop_of("a.png")
    Path("a.png").rename("b.png")
    picture(4, "photo")[0].save("a.png")
    assert not np.array_equal(crop_of("a.png"), first)
    monkeypatch.delattr("sketchrec.faces.store.read_picture")
    assert np.array_equal(crop_of("b.png"), first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        lambda content: content.replace(b"1", b"2"),
    ],
)
def test_a_damaged_cache_is_rebuilt(damage):
    COLOUR.save("a.png")
    first = crop_of("a.png")
    for entry in Path("cache").glob("*/*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(crop_of("a.png"), first)


def test_a_damaged_demo_is_drawn_again(monkeypatch):
    monkeypatch.setattr(people, "DRAWN", 1)
    monkeypatch.setattr(people, "BYSTANDERS", 0)
    (sketch, photo), _ = first = people.draw_demo()
    whole = photo.path.read_bytes()
    os.truncate(sketch.path.with_suffix(".json"), 20)
    os.truncate(photo.path, 2000)
    assert people.draw_demo() == first
    assert photo.path.read_bytes() == whole


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("neighbour", "mode"), [("demo-1", 0o700), ("another-program", 0o755)])
def test_an_existing_cache_becomes_owner_only(neighbour, mode):
    for folder in ("cache", "cache/faces-v2", f"cache/{neighbour}"):
        Path(folder).mkdir()
        Path(folder).chmod(0o755)
    FaceStore(64, 0)
    assert [path.stat().st_mode & 0o777 for path in Path("cache").glob("faces-*")] == [0o700] * 2
    assert Path("cache").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(
    ("landmarks", "cause"),
    [
        (np.array(TRUE_LANDMARKS) * 3, "outside the 160x160"),
        (np.array(TRUE_LANDMARKS) / 160, "do not form a face"),
        (np.array(TRUE_LANDMARKS)[[1, 0, 2, 4, 3]], "do not form a face"),
        (np.zeros((5, 2)), "do not form a face"),
    ],
)
def test_impossible_landmarks_are_refused(landmarks, cause):
    COLOUR.save("a.png")
    sample = Sample(Path("a.png"), "someone", "photo", landmarks=tuple(map(tuple, landmarks)))
    with pytest.raises(UnreadableImageError, match=cause):
        FaceStore(64, 0).crop(sample)


def test_exif_orientation_beside_a_mistyped_tag():
    tags = struct.pack("<HHIIHHI4s", 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72")  # resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    COLOUR.rotate(90).save("a.jpg", exif=exif, quality=98)
    assert np.abs(np.subtract(read_image(Path("a.jpg")), COLOUR, dtype=float)).mean() < 2


def test_cmyk_with_an_rgb_profile_left_behind():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    COLOUR.convert("CMYK").save("a.tif", icc_profile=profile)
    assert_same_face("a.tif", COLOUR, 0)
