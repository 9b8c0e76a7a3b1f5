"""Search by person: people files, folders of people, --where, and the page and table of results."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from sketchrec import Index, SketchrecError
from sketchrec.indexing.gallery import GUESSED
from sketchrec.indexing.people import name_by_folder
from tests import using
from tests.support import read_rows, snapshot, write_rows
from tests.using import draw, draw_group, draw_photos, json_lines

model = using.model
ODD = "<b>&=1+1"
ROWS = [
    ["Path", "Identity", "Sex", "age", "born", "note"],
    ["photos/1.png", "ann", "F", "9", "2001-05-01", "=1+1"],
    ["photos/2.png", "ann", "f", "40.0", "2001-05-01", ""],
    ["photos\\3.PNG", ODD, "m", "100", "1999-12-31", "<script>x</script>"],
    ["photos/4.png", "007", "", "n/a", "", "scar on the chin"],
]


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    """Photo 5 is in the index, and not in the people file."""
    folder = tmp_path_factory.mktemp("named")
    photos = draw_photos(folder / "photos", range(1, 6))
    Index(folder / "index", model).update(photos[4], people=write_rows(folder / "people.csv", ROWS))
    return folder, model.embed(photos[1], "photo")[None]


@pytest.fixture
def index(original, model):
    return Index(shutil.copytree(original[0] / "index", "index"), model)


def listed(index, query, **options):
    return [(Path(one.path).stem, one.identity) for one in index.nearest(query, **options)[0]]


def test_each_person_is_listed_once_by_their_best_photo(index, original, cli):
    folder, query = original
    everyone = listed(index, query)
    assert everyone[0] == ("2", "ann")
    assert set(everyone[1:]) == {("3", ODD), ("4", "007"), ("5", None)}
    assert [listed(index, query, top=top) for top in (1, 2, 3)] == [everyone[:n] for n in (1, 2, 3)]
    [line] = json_lines(cli("search", "--index", "index", "--json", folder / "photos/1.png"))
    best = line["candidates"][0]
    assert (line["gallery"], line["people"]) == (5, 4) and len(best["face"]) == 4
    assert (best["identity"], best["columns"]["age"]) == ("ann", "9")


@pytest.mark.parametrize(
    ("where", "photos"),
    [
        ("sex=f", "2"), ("SEX != F", "345"), ("sex=", "45"), ("sex!=", "23"), ("age<40", "1"),
        ("age<=40", "2"), ("age=40", "2"), ("age>40", "3"), ("age>=9.5", "23"),
        (["sex=f", "age<10"], "1"), ("born<2000-01-01", "3"), (f"identity={ODD}", "3"),
        ("identity=007", "4"),
    ],
)  # fmt: skip
def test_conditions_filter_before_ranking(index, original, where, photos):
    found = listed(index, original[1], where=where)
    assert "".join(sorted(photo for photo, _ in found)) == photos
    assert listed(index, original[1], where=where, top=1) == found[:1]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("age", "not a condition"), ({"sex": "f"}, "not a condition"), ("sex=x", "No photo has"),
        ("height>2", "only identity, sex, age"), ("sex<3", "'f' is not"),
        ("age<old", "'old' is not"),
        ("age<2000-01-01", "YYYY-MM-DD"), ("age<1,000", "decimals or thousands"),
    ],
)  # fmt: skip
def test_a_condition_that_cannot_work_is_refused(index, original, where, message):
    with pytest.raises(SketchrecError, match=message):
        index.nearest(original[1], where=where)


def test_removing_a_person_erases_their_columns_and_keeps_new_photos_out(model, cli):
    draw_photos("photos", (1, 2, 3))
    rows = [["path", "identity", "note"], ["photos/1.png", "Jane Doe", "scar"]]
    rows += [["photos/2.png", "bob", "tattoo"], ["photos/3.png", "eve", "limp"]]
    index = Index("index", model)
    index.update(people=write_rows(Path("people.csv"), rows))

    def on_disk():
        stored = b"".join(snapshot(index.folder).values())
        return [word for word in (b"Jane", b"scar", b"bob", b"tattoo", b"limp") if word in stored]

    assert len(on_disk()) == 5
    assert "nobody named" in cli("index", "--out", "index", "--remove-person", "jo", status=1).err
    assert "Removed 1" in cli("index", "--out", "index", "--remove-person", "jane doe").out
    index.remove("photos/2.png")
    assert on_disk() == [b"limp"]
    write_rows(Path("people.csv"), [*rows, [draw("photos/4.png", 4), "Jane Doe", "scar"]])
    assert len(index.update().removed) == 3 and on_disk() == [b"limp"]
    assert index.update("photos/1.png", restore=True).people == 2


def test_an_update_follows_the_people_file_and_outlives_it(model):
    draw_photos("photos", (1, 2))
    index, file = Index("index", model), Path("people.csv")
    write_rows(file, [["path", "identity"], ["photos/1.png", "ann"], ["photos/typo.png", "bob"]])
    report = index.update("photos", people=file)
    assert (
        report.people == 1
        and "no such photo" in report.unusable[str(Path.cwd() / "photos/typo.png")]
    )
    write_rows(file, [["path", "identity"], ["photos/2.png", "bob"]])
    query = model.embed("photos/1.png", "photo")[None]
    for change in (lambda: None, file.unlink):
        change()
        assert index.update().embedded == 0
        assert listed(index, query) == [("1", None), ("2", "bob")]
    assert index.update(people="none").people == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,name\n1.png,ann", "path and identity"),
        ("path,identity\n1.png,", "line 2: no identity"),
        ("path,identity\nnowhere/1.png,ann", "start from its own folder"),
        ("path,identity,age\n1.png,ann,3\n1.png,ann,4", "listed twice"),
        ("path,identity,face_number\n1.png,ann,0", "count the faces from 1"),
    ],
)  # fmt: skip
def test_a_bad_people_file_makes_no_index(model, text, message):
    draw("1.png", 1)
    Path("people.csv").write_text(text)
    with pytest.raises(SketchrecError, match=message):
        Index("index", model).update(people="people.csv")
    assert not Path("index").exists()


def test_folders_name_people_and_never_merge_two():
    names = {
        "/all/ann/1": "ann", "/all/ann/2": "ann", "/all/staff/bob/1": "bob", "/cy/1": "cy",
        "/all/dan/2020/1": "dan/2020", "/all/eve/2020/1": "eve/2020",
    }  # fmt: skip
    labels = name_by_folder([*names, "/all/loose", "/elsewhere/1"], {"/all", "/cy"})
    assert {path: label.identity for path, [label] in labels.items()} == names


@pytest.mark.parametrize("people", ["folders", "album/people.csv"])
def test_names_stay_when_their_whole_folder_moves(model, people):
    draw("album/ann/1.png", 1)
    write_rows(Path("album/people.csv"), [["path", "identity"], ["ann/1.png", "ann"]])
    index = Index("index", model)
    index.update("album", people=people)
    Path("album").rename("moved")
    assert [index.update("moved").people, index.update().people] == [1, 1]
    assert index.remove_person("ann") == [str(Path("moved/ann/1.png").absolute())]


def test_a_folder_named_on_macos_is_the_same_person_as_typed(model):
    photo = draw("album/Zoe\u0308/1.png", 1)
    index = Index("index", model)
    assert index.update("album", draw("~2.png", 2).name, people="folders").photos == 2
    assert index.search(photo).candidates[0].identity == "Zo\xeb"
    assert index.remove_person("zo\xeb") == [str(photo)]


def test_a_list_in_place_of_separate_arguments_gets_a_message(index):
    found = list(index.search_each(["absent.png"]))
    with pytest.raises(SketchrecError, match="of its own"):
        index.remove_person(["ann"])
    with pytest.raises(SketchrecError, match="of its own"):
        index.save_report("found.html", found)
    with pytest.raises(SketchrecError, match="Leave out the errors"):
        index.save_csv("found.csv", *found)


def test_a_name_goes_to_one_face_of_a_group_photo(model):
    draw("photos/ann/alone.png", 1)
    draw("photos/bob/alone.png", 5)
    shutil.copy(draw_group("photos/ann/both.png", 5, 1), "photos/bob/both.png")
    draw_group("others.png", 3, 4)
    index = Index("index", model)
    assert len(index.update("photos", people="folders").unsure) == 2
    rows = [["path", "identity", "face_number"], ["others.png", "dan", 2], ["others.png", "x", 3]]
    report = index.update(people=write_rows(Path("people.csv"), rows))
    assert "no face 3" in report.unsure[str(Path("others.png").absolute())]

    index.remove("photos/ann/alone.png", "photos/bob/alone.png")
    found = {one.identity: one for one in index.search("others.png").candidates}
    on_the_right = {name: one.face[0] > 160 for name, one in found.items()}
    assert on_the_right == {"ann": True, "bob": False, "dan": True, None: False}
    assert [name for name in ("ann", "dan") if GUESSED in found[name].doubt] == ["ann"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_and_the_csv_keep_names_as_text(index, cli):
    draw("<i>.png", 3, "sketch")
    outputs = [
        "--report",
        "found.html",
        "--csv",
        "found.csv",
        "--where",
        "sex!=",
        "--where",
        "age!=40",
    ]
    for _ in range(2):  # its own files may be replaced
        [line] = json_lines(cli("search", "--index", "index", "--json", *outputs, "<i>.png"))
    page = Page("found.html")
    assert {ODD, "<script>x</script>", "=1+1", "<i>.png", "ann"} <= set(page.texts)
    assert not page.tags & {"b", "i", "script", "link"}
    assert [address[:11] for address in page.addresses] == ["data:image/"] * 4
    assert all(fact in " ".join(page.texts) for fact in (index.model.digest, "out of 5 faces"))

    rows = read_rows(Path("found.csv"))
    assert [row["path"] for row in rows] == [one["path"] for one in line["candidates"]]
    assert {row["identity"]: row["note"] for row in rows} == {"ann": "'=1+1", ODD: ROWS[3][5]}

    Path("found.csv").write_text("my own notes")
    assert not cli("search", "--index", "index", *outputs, "<i>.png", status=1).out
    assert Path("found.csv").read_text() == "my own notes"
