"""Keeping an index in line with its folders, whatever happens to them or to the process."""

import functools
import io
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sketchrec
from sketchrec import Index, Model, SketchrecError
from sketchrec.data.image_formats import OWN_PICTURE
from sketchrec.indexing import catalogue, gallery, sources, update
from sketchrec.indexing.rows import RowFiles
from sketchrec.matching.pictures import save_picture
from sketchrec.reporting.pages import as_jpeg
from tests import using
from tests.support import picture, snapshot
from tests.using import draw, draw_group, draw_photos, empty, save_hog

model = using.model


@pytest.fixture(autouse=True)
def trusted_stamps(monkeypatch):
    """As for files that were written a while ago."""
    monkeypatch.setattr(sources, "CLOCK_TICK", -1)


@pytest.fixture
def index(model):
    draw_photos("photos", range(3))
    draw_photos("photos/disk", range(3, 5))
    index = Index("index", model)
    assert index.update("photos").embedded == 5
    return index


@functools.cache
def people(model):
    crops = [one.crop for one in model.align(picture(n, "photo")[0] for n in range(9))]
    return np.array(crops, float), model.embed_crops(crops, "photo")


def contents(index):
    """Whom each photo shows. Its embedding and its thumbnail must agree."""
    crops, embeddings = people(index.model)
    shown = {}
    for person, candidates in enumerate(index.nearest(embeddings, 1000)):
        for candidate in candidates:
            if candidate.score > 0.99:
                thumbnail = np.array(Image.open(io.BytesIO(candidate.thumbnail)))
                assert np.abs(crops - thumbnail).sum(axis=(1, 2, 3)).argmin() == person
                shown[os.path.relpath(candidate.path)] = person
    assert len(shown) == len(candidates)
    return shown


def afresh(index):
    shutil.rmtree("fresh", ignore_errors=True)
    fresh = Index("fresh", index.model)
    fresh.update("photos")
    return contents(fresh)


def test_only_new_content_is_embedded(index):
    draw("photos/0.png", 5)
    draw("photos/new.png", 6)
    Path("photos/1.png").rename("photos/renamed.png")
    Path("photos/2.png").unlink()
    shutil.copy("photos/disk/3.png", "photos/copy.png")
    report = index.update()
    assert (report.photos, report.embedded, len(report.dropped)) == (6, 2, 2)
    assert sorted(contents(index).values()) == [1, 3, 3, 4, 5, 6]
    assert contents(index) == afresh(index)
    assert Path("index/embeddings.bin").stat().st_size == 5 * 8712 * 4
    assert index.update("photos").embedded == 0


def test_a_file_replaced_with_the_same_size_and_time_is_noticed(index):
    before = draw("photos/same.bmp", 5).stat()
    index.update()
    after = draw("photos/same.bmp", 6).stat()
    assert after.st_size == before.st_size
    os.utime("photos/same.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert index.update().embedded == 1
    assert contents(index) == afresh(index)


def test_a_file_that_changes_while_it_is_read_waits_for_the_next_run(index, monkeypatch):
    path, locate = draw("photos/new.png", 5), Model.locate_faces
    with monkeypatch.context() as patch:
        patch.setattr(Model, "locate_faces", lambda *given: draw(path, 6) and locate(*given))
        assert "changed while it was being read" in index.update().unusable[str(path)]
    draw(path, 5)
    index.update()
    assert contents(index) == afresh(index)


@pytest.mark.parametrize(
    ("vanish", "folder"), [(empty, "photos"), (empty, "photos/disk"), (shutil.rmtree, "photos")]
)
def test_an_unmounted_folder_is_not_a_deleted_one(index, cli, vanish, folder):
    before = contents(index)
    shutil.copytree("photos", "backup")
    vanish(folder)
    command = ["index", "--model", index.model.path, "--out", "index", "photos"]
    assert "--prune" in cli(*command).err
    assert contents(index) == before

    shutil.copytree("backup", "photos", dirs_exist_ok=True)
    assert index.update().embedded == 0
    vanish(folder)
    assert index.update(prune=True).photos == (0 if folder == "photos" else 3)


def test_other_signs_of_an_absent_disk(index, monkeypatch):
    draw_photos("usb", [5])
    Path("photos/link").symlink_to("../usb")
    Path("photos/linked.png").symlink_to(draw("elsewhere/6.png", 6))
    mount = draw("photos/mount/7.png", 7).parent
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: Path(path) in (mount, Path("/")))
        assert index.update().photos == 8
    for folder in ("usb", "elsewhere", mount):
        shutil.rmtree(folder)
    assert len(index.update().unreachable) == 3

    empty("photos")  # and another disk in its place
    draw("photos/8.png", 8)
    assert [index.update().photos for _ in range(2)] == [9, 9]
    draw_photos("photos", [0, 1])  # the first disk is back, less some photos
    assert "2.png" in map(os.path.basename, index.update().dropped)


def test_deleted_folders_and_named_files_are_dropped(index):
    first, _ = draw_photos("loose", [5, 6])
    last = draw("photos/one/7.png", 7)
    index.update(first)
    first.unlink()
    last.unlink()
    shutil.rmtree("photos/disk")
    report = index.update()
    assert (report.photos, len(report.dropped), report.unreachable) == (3, 4, [])


def test_the_index_and_the_photos_can_move(index):
    moved = Index(shutil.move("index", "an odd?place #1%20"), index.model)
    Path("photos").rename("album")
    assert sorted(contents(moved).values()) == [0, 1, 2, 3, 4]
    report = moved.update("album")
    assert (report.photos, report.embedded, report.unreachable) == (5, 0, [])
    assert all(path.startswith("album") for path in contents(moved))


def test_links_and_overlapping_folders_add_nothing_twice(index):
    Path("photos/disk/loop").symlink_to("..")
    Path("alias").symlink_to("photos")
    assert index.update("alias", "photos/disk", "photos/../photos/0.png").photos == 5


def test_every_unusable_photo_is_listed_with_its_cause(index, cli):
    Image.new("RGB", (64, 64), "white").save("photos/wall.png")
    Path("photos/cut.png").write_bytes(Path("photos/0.png").read_bytes()[:500])
    Path("photos/empty.JPG").touch()
    Path("photos/phone.HEIC").write_bytes(b"ftypheic")
    Path("photos/notes.txt").write_text("not a picture")
    Path("photos/dangling.png").symlink_to("nowhere")
    os.mkfifo("photos/pipe.png")
    command = ["index", "--model", index.model.path, "--out", "index"]
    for _ in range(2):
        printed = cli(*command)
        assert "5 photos. 0 embedded, 0 dropped, 6 unusable" in printed.out
        for line in (
            "wall.png: no face found", "cut.png: truncated", "empty.JPG: the file is empty",
            "phone.HEIC: ", "dangling.png: No such file",
            "pipe.png: not a regular file",
        ):  # fmt: skip
            assert line in printed.out
        assert "notes.txt: not an image" in printed.err
    assert "6 photos. 1 embedded" in cli(*command, "--keep-faceless").out
    assert "6 photos. 0 embedded" in cli(*command, "--recheck").out


def test_an_unchanged_folder_needs_no_torch_and_nothing_is_cached(model, monkeypatch):
    monkeypatch.setenv("SKETCHREC_CACHE", "cache")
    draw_photos("photos", range(2))
    Index("index", model).update("photos")
    assert not Path("cache").exists()
    code = "import sys; from sketchrec.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "index", "--model", model.path, "--out", "index"]
    monkeypatch.setenv("PYTHONPATH", str(Path(sketchrec.__file__).parents[1]))
    assert b"2 photos. 0 embedded" in subprocess.check_output(command)


def traces(index, path):
    """What of a photo must not be left: its embedding, codes, thumbnail and name."""
    with catalogue.reading(index.folder) as listed:
        row = listed.faces()[listed.photos()[str(path)].content][0].row
        rows = listed.files.map(listed.count)
    kept = (rows.embeddings[row], rows.codes[row], rows.thumbnails[row])
    return [*(values.tobytes() for values in kept), path.name.encode()]


def on_disk(pieces):
    stored = b"".join(snapshot(Path("index")).values())
    return [piece in stored for piece in pieces]


def test_a_removed_photo_leaves_nothing_and_stays_out(index, cli):
    path = draw("photos/jane-doe.png", 5)
    shutil.copy(path, "photos/twin.png")
    index.update(path)
    draw("photos/later.png", 6)
    index.update()
    pieces, others = traces(index, path), contents(index)
    del others["photos/jane-doe.png"], others["photos/twin.png"]
    assert all(on_disk(pieces))

    assert "Removed 2" in cli("index", "--out", "index", "--remove", "photos/jane-doe.png").out
    assert not any(on_disk(pieces))
    shutil.copy(path, "photos/renamed.png")
    picture(5, "photo")[0].save(path, compress_level=1)  # other bytes, under the old name
    assert len(index.update("photos", path, recheck=True).removed) == 3
    assert contents(index) == others and not any(on_disk(pieces))

    assert index.update(path, restore=True).photos == 7


def test_a_folder_is_removed_and_a_typing_error_removes_nothing(index):
    for wrong in ("photos/dis", ""):
        with pytest.raises(SketchrecError, match=r"does not hold|is empty"):
            index.remove("photos/0.png", wrong)
    assert len(index.remove("photos/disk")) == 2
    assert index.remove("photos/disk") == []
    assert index.update().photos == 3


def test_a_removed_folder_stays_out_until_it_is_restored(index):
    index.remove("photos/disk")
    new = draw("photos/disk/deeper/new.png", 5)
    for named in ((), ("photos",), ("photos/disk",), (new,), (new.parent,)):
        report = index.update(*named)
        assert report.photos == 3 and str(new) in report.removed
    assert index.update(new, restore=True).photos == 4
    assert index.update().photos == 4
    assert index.update("photos/disk", restore=True).photos == 6
    draw("photos/disk/later.png", 6)
    assert index.update().photos == 7


def test_removal_erases_rows_even_where_files_cannot_be_shortened(index, monkeypatch):
    def refuse(*_):
        raise PermissionError("the file is mapped, as Windows says")

    path = Path("photos/disk/4.png").absolute()
    pieces = traces(index, path)
    monkeypatch.setattr(os, "truncate", refuse)
    index.remove(path)
    assert not any(on_disk(pieces))
    draw("photos/new.png", 5)
    index.update()
    assert sorted(contents(index).values()) == [0, 1, 2, 3, 5]


def test_an_index_is_private_even_if_its_folder_existed(model):
    Path("index").mkdir()
    Path("index").chmod(0o755)
    Index("index", model).update(draw("photo.png", 1))
    assert not any(
        path.stat().st_mode & 0o077 for path in [Path("index"), *Path("index").iterdir()]
    )


def test_a_missing_photo_is_marked(index, cli):
    empty("photos/disk")
    assert len(index.update().unreachable) == 2
    for candidate in index.search("photos/1.png").candidates:
        assert candidate.missing == ("disk" in candidate.path) == ("missing" in candidate.doubt)
    assert cli("search", "--index", "index", "photos/1.png").out.count("file missing") == 2


def test_our_own_pictures_are_never_enrolled(index, cli):
    save_picture(Path("photos/made.png"), picture(5, "photo")[0], "Synthesized")
    assert "made.png: sketchrec made this picture" in cli("index", "--out", "index").out
    with pytest.raises(SketchrecError, match="sketchrec made"):
        index.add("made", "photos/made.png")
    assert len(contents(index)) == 5


def test_a_photo_synthesized_in_python_and_a_runs_strips_are_never_enrolled(index):
    guess = index.model.synthesize(picture(5, "sketch")[0])
    for suffix in ("png", "jpg", "webp", "tif"):
        guess.save(f"photos/made.{suffix}")
    Path("photos/strips.jpg").write_bytes(as_jpeg(picture(6, "photo")[0]))
    assert list(index.update().unusable.values()) == [OWN_PICTURE] * 5
    with pytest.raises(SketchrecError, match="sketchrec made"):
        index.add("made", guess)


def test_every_face_on_every_page_is_a_candidate(model):
    draw_group("two.png", 1, 2)
    first, *others = (picture(person, "photo")[0].copy() for person in (3, 4, 5))
    first.save("pages.tif", save_all=True, append_images=others)
    index = Index("index", model)
    report = index.update("two.png", "pages.tif")
    assert (report.photos, report.faces) == (2, 5)
    best = [found[0] for found in index.nearest(people(model)[1][1:6], top=1)]
    places = [("two.png", 1), ("two.png", 1), ("pages.tif", 1), ("pages.tif", 2), ("pages.tif", 3)]
    assert [(Path(one.path).name, one.page) for one in best] == places
    for person, one in enumerate(best, 1):
        landmarks = picture(person, "photo")[1] + np.array([160 * (person == 2), 0])
        assert ((one.face[:2] < landmarks) & (landmarks < one.face[2:])).all()
        assert one.face[2] - one.face[0] < 160
        assert ("several faces" in one.doubt) == (person < 3)


def test_bad_calls_get_a_message(index):
    with pytest.raises(SketchrecError, match="separate arguments"):
        index.update(["photos"])
    for length in (0.74, 1.3, 0, np.nan):
        with pytest.raises(SketchrecError, match="unit vectors"):
            index.nearest(length * people(index.model)[1])


class Killed(BaseException):
    pass


def each_kill(monkeypatch, work):
    """Stops `work` after each write in turn. Nothing cleans up but SQLite's own rollback."""
    shutil.copytree("index", "before")
    writes = [(RowFiles, "write"), (RowFiles, "copy"), (RowFiles, "truncate")]
    for moment in itertools.count():
        shutil.rmtree("index")
        shutil.copytree("before", "index")
        clock = itertools.count()

        def mortal(function, clock=clock, moment=moment):
            def run(*arguments):
                function(*arguments)
                if next(clock) == moment:
                    raise Killed

            return run

        try:
            with monkeypatch.context() as patch:
                for owner, name in [*writes, (catalogue.Catalogue, "_each")]:
                    patch.setattr(owner, name, mortal(getattr(owner, name)))
                work()
        except Killed:
            yield
        else:
            assert moment > 5
            return


def test_an_update_that_is_killed_keeps_its_work_and_the_earlier_index(index, monkeypatch):
    monkeypatch.setattr(update, "BATCH", 1)
    before = contents(index)
    draw("photos/0.png", 5)
    draw("photos/new.png", 6)
    Path("photos/1.png").unlink()
    after, redone = afresh(index), []
    for _ in each_kill(monkeypatch, index.update):
        found = contents(index)
        assert found.keys() >= before.keys() & after.keys()
        assert all(value in (before.get(path), after.get(path)) for path, value in found.items())
        redone.append(index.update().embedded)
        assert contents(index) == after
    assert redone == sorted(redone, reverse=True) and set(redone) == {0, 1, 2}


def test_a_removal_that_is_killed_is_finished_by_the_same_command(index, monkeypatch):
    path, before = Path("photos/0.png").absolute(), contents(index)
    pieces = traces(index, path)
    path.unlink()
    for _ in each_kill(monkeypatch, lambda: index.remove(path)):
        assert contents(index).items() <= before.items() and len(contents(index)) >= 4
        index.remove(path)
        assert len(contents(index)) == 4 and not any(on_disk(pieces))


def test_rows_that_an_unfinished_update_left_do_not_shorten_a_search(index):
    with catalogue.writing(index.folder) as listed:
        listed.drop([path for path in listed.photos() if not path.endswith("4.png")])
    [candidate] = index.search(picture(0, "photo")[0], top=1).candidates
    assert candidate.path.endswith("4.png")


def test_a_second_writer_is_refused_and_a_search_is_not(index):
    with catalogue.writing(index.folder):
        with pytest.raises(SketchrecError, match="another process"):
            index.update()
        assert len(contents(index)) == 5


def test_another_model_is_refused(index, cli):
    other, before = save_hog(Path("other.safetensors"), crop_margin=0.2), snapshot(index.folder)
    for command in (["index", "--out"], ["search", "photos/0.png", "--index"]):
        assert "another model" in cli(*command, "index", "--model", other, status=1).err
    assert snapshot(index.folder) == before
    copy = Model(shutil.copy(index.model.path, "copy.safetensors"))
    assert Index("index", copy).update().photos == 5


def test_an_index_knows_its_model_and_says_when_it_has_moved_or_changed(cli):
    path = save_hog(Path("hog.safetensors"))
    cli("index", "--model", path, "--out", "index", *draw_photos("photos", [1, 2]))
    search = ["search", "--index", "index", "photos/1.png"]
    assert "2.png" in cli(*search).out
    moved = path.rename("moved.safetensors")
    assert "If it has moved" in cli(*search, status=1).err
    cli("index", "--model", moved, "--out", "index")
    assert "2.png" in cli(*search).out
    save_hog(moved, crop_margin=0.2)
    assert "moved.safetensors has changed" in cli(*search, status=1).err


def test_an_index_moves_to_another_model_with_its_sources_people_and_removals(index, monkeypatch):
    Image.new("RGB", (64, 64), "white").save("photos/wall.png")
    index.update(people="folders", keep_faceless=True)
    index.remove("photos/0.png")
    index.add("from memory", picture(5, "photo")[0])
    other = Index("index", save_hog(Path("other.safetensors"), size=64))
    before = snapshot(index.folder)
    with pytest.raises(SketchrecError, match=r"(?s)from memory.*--prune"):
        other.update(change_model=True)
    assert snapshot(index.folder) == before

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(update, "enrol", lambda *_: 1 / 0)
        other.update(change_model=True, prune=True)
    with pytest.raises(SketchrecError, match="is changing its model"):
        other.search("photos/1.png")
    report = Index("index").update()
    assert (report.photos, report.embedded, report.people, len(report.removed)) == (5, 5, 1, 1)
    best = other.search("photos/disk/3.png").candidates[0]
    assert best.identity == "disk" and best.score > 0.99


def test_a_new_alignment_embeds_the_photos_again_and_keeps_the_removals(index, monkeypatch):
    index.remove("photos/0.png")
    before = contents(index)
    with catalogue.writing(index.folder) as listed, listed._change(alignment=1):
        listed._run("UPDATE contents SET alignment = 1")
    with pytest.raises(SketchrecError, match="aligns faces differently"):
        index.search("photos/1.png")

    shutil.copytree("photos", "backup")
    empty("photos/disk")
    assert index.update().embedded == 2
    candidates = index.search("photos/1.png").candidates
    assert all((gallery.STALE in c.doubt) == ("disk" in c.path) for c in candidates)
    shutil.copytree("backup", "photos", dirs_exist_ok=True)
    assert [index.update().embedded for _ in range(2)] == [2, 0]
    assert contents(index) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "photos", "photos"], "is not an index"),
        (["--out", "photos/0.png", "photos"], "is not an index"),
        (["--out", "new", "fotos"], "no such photo or folder"),
        (["--out", "new"], "Give the photos"),
        (["--out", "new", ""], "is empty"),
        (["--out", "new", "--remove", "photos"], "is not an index"),
    ],
)
def test_bad_arguments_change_nothing(model, cli, arguments, message):
    draw("photos/0.png", 0)
    before = sorted(Path().rglob("*"))
    assert message in cli("index", "--model", model.path, *arguments, status=1).err
    assert sorted(Path().rglob("*")) == before
