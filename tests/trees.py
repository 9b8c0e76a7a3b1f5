"""Folders in the licensed datasets' layouts, with their traps, made from any pictures."""

import bz2
import io

import numpy as np
from PIL import Image, ImageOps

POSES = ("fa", "fb", "fa_a", "fb_a")
DECOY = Image.new("RGB", (64, 96), "grey")  # stands wherever a reader must not look


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".bz2":
        buffer = io.BytesIO()
        image.save(buffer, "PPM")
        path.write_bytes(bz2.compress(buffer.getvalue(), 1))
    elif path.suffix == ".raw":
        pixels = np.asarray(ImageOps.pad(image, (768, 576), color="white"))
        path.write_bytes(pixels.transpose(2, 0, 1).tobytes())
    else:
        image.save(path)


def feret_name(index):
    return f"{2 + 2 * index:05}_9312{10 + index % 20}_{POSES[index % 4]}"


def write_uom_and_feret(root, people, photo_size=(128, 192)):
    """`people` holds (Set A sketch, Set B sketch, photo)."""
    uom = root / "uom-sgfs-V2" / "UoM-SGFS-v2"
    for index, (set_a, set_b, photo) in enumerate(people):
        name = feret_name(index)
        subject = name[:5]
        save(set_a, uom / "Sketches" / "Set A" / "Images" / f"{subject}.bmp")
        save(set_b, uom / "Sketches" / "Set B" / "Images" / f"{subject}.BMP")
        disc = root / "ColorFERET" / "colorferet" / f"dvd{1 + index % 2}" / "data"
        suffix = ".ppm.bz2" if index % 3 else ".ppm"
        save(ImageOps.pad(photo, photo_size), disc / "images" / subject / f"{name}{suffix}")
        for pose in {*POSES, "pl"} - {POSES[index % 4]}:
            save(DECOY, disc / "images" / subject / f"{name[:12]}_{pose}.ppm.bz2")
        for reduced in ("smaller", "thumbnails"):
            save(DECOY, disc / reduced / subject / f"{name}.ppm")
    save(DECOY, disc / "images" / "00001" / "00001_930831_fa.ppm.bz2")  # a subject with no sketch
    (uom / "Photos").mkdir()
    names = [f"{feret_name(index)}.ppm" for index in reversed(range(len(people)))]
    (uom / "Photos" / "photo list.txt").write_bytes("\r\n".join(names).encode("utf-8-sig"))
    (uom / "Photos" / "readme.txt").write_text("Names look like 00002_940128_fb.ppm.")
    for litter in (".DS_Store", "._00002.bmp", "Thumbs.db"):
        (uom / "Sketches" / "Set A" / "Images" / litter).write_bytes(b"\0\5")


def write_meds(root, photos):
    meds = root / "MEDS-II" / "NIST_SD32_MEDS-II"
    rows = [",".join(["dir", "file", "subject", *(f"c{n}" for n in range(3, 16)), "pose"])]
    for subject, photo in enumerate([*photos, None], 1):  # the last has only a profile
        for shot, (pose, image) in enumerate([("Left Profile", DECOY), ("Frontal", photo)], 1):
            if image:
                name = f"S{subject:03}-01-t10_{shot:02}.jpg"
                save(image, meds / "data" / "aa" / name)
                rows.append(",".join(["data/aa", name, str(subject), *[""] * 13, pose]))
    (meds / "NIST_SD32_MEDS-II_metadata").mkdir()
    (meds / "NIST_SD32_MEDS-II_metadata" / "subject_metadata.csv").write_text("\n".join(rows))


def write_fei(root, photos, originals=False):
    for person, photo in enumerate(photos, 1):
        folder = root / "fei" / (f"originalimages_part{1 + person % 4}" if originals else "")
        save(photo, folder / (f"{person}-11.jpg" if originals else f"{person}a.jpg"))
        save(DECOY, folder / (f"{person}-01.jpg" if originals else f"{person}b.jpg"))


def write_lfw(root, photos):
    for person, photo in enumerate(photos):
        name = f"Drawn_Person{person}"
        save(photo, root / "LFW" / "lfw" / name / f"{name}_0001.jpg")
        if person % 5 == 0:
            save(DECOY, root / "LFW" / "lfw" / name / f"{name}_0002.jpg")


def ar_code(index):
    return f"{'mw'[index % 2]}-{1 + index // 2:03}"


def write_eprip_and_ar(root, people):
    """`people` holds (FACES composite, Identi-Kit composite, photo)."""
    for index, (faces, identikit, photo) in enumerate(people):
        code = ar_code(index)
        save(faces, root / "e-PRIP" / "FACES (Indian)" / f"{code}.jpg")
        save(identikit, root / "e-PRIP" / "Identi-Kit" / f"{code.upper()}-01.png")
        neutral = f"{code}-1.raw" if index % 3 else f"{code.upper()}-01.bmp"
        save(photo, root / "ar" / f"dbf{1 + index % 2}" / neutral)
        for shot in ("10", "14", "02"):
            save(DECOY, root / "ar" / f"dbf{1 + index % 2}" / f"{code}-{shot}.bmp")
    save(DECOY, root / "ar" / "dbf1" / "m-099-01.bmp")  # a subject with no composite
