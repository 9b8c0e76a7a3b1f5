import unicodedata
from pathlib import Path

import pytest

from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting
from sketchrec.data.manifest import read_manifest
from sketchrec.data.samples import Sample, identities
from sketchrec.errors import SketchrecError
from tests.support import LANDMARKS, write_rows

CLEAN = """path,identity,modality,artist
img/a.png,007,sketch,Zoë
img/b.png,007,photo,
img/é.png,7,sketch,Zoë
img/d.png,7,photo,
img/e.png,NA,photo,
"""
EXPECTED = [
    Sample(Path("img/b.png"), "007", "photo"),
    Sample(Path("img/a.png"), "007", "sketch", groups=(("artist", "Zoë"),)),
    Sample(Path("img/d.png"), "7", "photo"),
    Sample(Path("img/é.png"), "7", "sketch", groups=(("artist", "Zoë"),)),
    Sample(Path("img/e.png"), "NA", "photo"),
]
HEADER, *ROWS = CLEAN.splitlines()
FORMS = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "windows code page": CLEAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Faces, spring study\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "text formulas": CLEAN.replace(",007,", ',="007",'),
    "letter case": CLEAN.replace(HEADER, HEADER.title()).replace("sketch", "SKETCH"),
    "windows paths": CLEAN.replace("img/", "IMG\\").replace(".png", ".PNG"),
    "another order": "\n".join([HEADER, *reversed(ROWS)]),
    "pasted twice": CLEAN + CLEAN,
    "unlabelled notes": CLEAN.replace("artist\n", "artist,\n").replace("Zoë\n", "Zoë,check\n"),
    "no-break spaces": CLEAN.replace(",", "\xa0,\u202f"),
    "invisible marks": CLEAN.replace("007,s", "\u200e0\u200b07\u200d,s").replace("ke", "k\xade"),
    "two files joined": (CLEAN.encode("utf-8-sig") * 2),
    "short rows": CLEAN.replace(",\n", "\n"),
}


@pytest.fixture(autouse=True)
def files(scratch_folder):
    Path("img").mkdir()
    for name in "abédefg":
        Path(f"img/{name}.png").touch()


def read(content):
    Path("faces.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest(Path("faces.csv"))


@pytest.mark.parametrize("form", FORMS)
def test_a_manifest_from_a_spreadsheet_reads_like_a_clean_one(form):
    assert read(FORMS[form]) == (EXPECTED, {})


@pytest.mark.parametrize("name", ["张伟", "Зоя", "Ñ", "Åsa Öberg", "محمد", "ゆき", "aé张Ж", "ÃÂ©€"])
def test_identities_in_any_script(name):
    pasted = name.replace(" ", "\xa0")
    samples, _ = read(f"{HEADER}\nimg/a.png,{name},sketch\nimg/b.png,{pasted},photo\n")
    assert identities(samples) == {name}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["José"]),
        ("cp1252", ["Núñez"]),
        ("cp1252", ["Gesù Forlì", "Noè Patanè", "Salvà Papà"]),
        ("cp1252", ["Müller", "Hélène", "O\u2019Neil"]),
        ("cp1250", ["Łukasz Wałęsa", "Małgorzata Żak"]),
        ("cp1250", ["Jiří Dvořák", "Tomáš Černý"]),
        ("cp1253", ["Μαρία Νικολάου"]),
        ("cp1254", ["Bar\u0131ş K\u0131l\u0131ç", "Oğuz Y\u0131ld\u0131z", "Ayşe Şahin"]),
        ("cp1256", ["محمد علي", "مريم يوسف"]),
        ("big5", ["陳志明", "林淑芬", "黃俊傑"]),
        ("cp1251", ["Образец"]),
        ("cp1251", ["Иван", "Зоя"]),
        ("gbk", ["样本"]),
        ("gbk", ["张伟", "王芳", "李娜"]),
        ("cp932", ["サンプル"]),
        ("cp932", ["山田太郎", "佐藤", "髙橋"]),
        ("utf-16", ["张伟", "Zoë"]),
        ("utf-8", ["\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"]),  # Persian, with a non-joiner
    ],
)
@pytest.mark.parametrize("count", [3, 60])
def test_a_manifest_in_a_windows_code_page(encoding, names, count, capsys):
    people = [f"{names[n % len(names)]} {n}" for n in range(count)]
    for n in range(count):
        Path(f"img/{n}.png").touch()
    rows = [f"img/{n}.png,{person},photo" for n, person in enumerate(people)]
    samples, _ = read("\r\n".join([HEADER, *rows]).encode(encoding))
    assert identities(samples) == set(people)
    assert (names[0].split()[0] in capsys.readouterr().err) != encoding.startswith("utf")


@pytest.mark.parametrize("name", ["Screenshot 9.41\u202fAM.png", "two  spaces.png", "a\u200eb.png"])
def test_a_file_whose_own_name_has_odd_spaces(name):
    Path(name).touch()
    (sample,), _ = read(f"{HEADER}\n{name},a,photo")
    assert sample.path == Path(name)


@pytest.mark.parametrize(("separator", "number"), [(",", "{}.5"), (";", "{},5")])
def test_landmarks_with_a_decimal_point_or_comma(separator, number):
    header = separator.join(["path", "identity", "modality", *LANDMARKS])
    row = separator.join(["img/a.png", "a", "photo", *map(number.format, range(10))])
    (sample,), _ = read(f"{header}\n{row}")
    assert sample.landmarks == ((0.5, 1.5), (2.5, 3.5), (4.5, 5.5), (6.5, 7.5), (8.5, 9.5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("file,identity,modality\n", "no header row with the columns path"),
        (HEADER, "has 0 rows"),
        (b"PK\x03\x04\x14\0\0\0\x08\0\x81", "not a text file"),
        ("path,identity,modality,Identity\na,b,c,d", "more than one column named identity"),
        (CLEAN + "img/gone.png,8,photo", "line 7: img/gone.png does not exist"),
        (CLEAN + "img,8,photo", "line 7: img is not a file"),
        (CLEAN + "img/f.png,,photo", "line 7: no identity"),
        (CLEAN + "img/f.png,#N/A,photo", "line 7: identity #N/A is a spreadsheet's error"),
        (CLEAN + "img/f.png,1.23E+11,photo", "line 7: .*rounded number"),
        (CLEAN + "img/f.png,8,drawing", "line 7: modality 'drawing'"),
        (CLEAN + "img/f.png,na,photo", "line 7: identities 'na' and 'NA' differ only in case"),
        (CLEAN + "img/f.png,\uff17,photo", "line 7: .* and '7' differ only in case or style"),
        (CLEAN + "img/a.png,8,sketch", "line 7: img/a.png is also on line 2"),
        (CLEAN + "img/f.png,8,photo,one,two", "line 7: more cells than the header"),
        (CLEAN + 'img/f.png,8,photo,"one\nimg/g.png,9,photo', "line 7: .*quote"),
        ("path,identity,modality,x1\nimg/a.png,a,photo,3", "line 2: y1 is ''"),
        (
            f'path,identity,modality,{",".join(LANDMARKS)}\nimg/a.png,a,photo,"1,040"' + ",900" * 9,
            "line 2: the comma in '1,040'",
        ),
        ("path,identity,modality,role\nimg/a.png,a,photo,val", "line 2: role 'val'"),
        ("path,identity,modality,role\nimg/a.png,a,sketch,distractor", "must be a photo"),
        (
            "path,identity,modality,role\nimg/a.png,a,photo,train\nimg/b.png,a,sketch,test",
            "line 3: 'a' is both train and test",
        ),
    ],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(SketchrecError, match=message):
        read(content)


def setting_of(people, **options):
    """`people` maps an identity to its images (s for a sketch, p for a photo) and its role."""
    rows = [["path", "identity", "modality", "role"]]
    for identity, (images, role) in people.items():
        for number, kind in enumerate(images):
            Path(name := f"{identity}-{number}.png").touch()
            rows.append([name, identity, {"s": "sketch", "p": "photo"}[kind], role])
    return load_setting(DataConfig(manifest=write_rows(Path("faces.csv"), rows), **options))


def test_without_roles_three_quarters_train_and_every_photo_of_the_rest_is_enrolled():
    people = {f"drawn{n}": ("sspp", "") for n in range(8)} | {f"n{n}": ("p", "") for n in range(4)}
    people["extra"] = ("p", "Distractor")
    folds = setting_of(people).folds
    assert [tuple(fold.counts) for fold in folds] == [(12, 4, 6)] * 5
    assert all(identities(fold.distractors) == {"extra"} for fold in folds)
    assert setting_of(people, train_share=0.5).folds[0].counts.train == 8


def test_roles_fix_one_split():
    people = {"a": ("sp", "train"), "b": ("sp", "TEST"), "c": ("p", "distractor")}
    (fold,) = setting_of(people).folds
    assert [identities(part) for part in (fold.train, fold.probes, fold.gallery)] == [
        {"a"},
        {"b"},
        {"b", "c"},
    ]
    with pytest.raises(SketchrecError, match=r"These have none:\n  - d"):
        setting_of(people | {"d": ("sp", "")})


def test_a_sketch_with_no_photo_is_a_problem_not_a_dropped_probe():
    (problem,) = setting_of({"a": ("sp", "train"), "lost": ("s", "test")}).problems
    assert "a sketch and no photo" in problem
    assert "- lost" in problem
