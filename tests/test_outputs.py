"""No command replaces or deletes a file that it did not write, or one that was changed since."""

import io
import os
import stat
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from sketchrec.errors import SketchrecError
from sketchrec.matching.pictures import save_picture
from sketchrec.runtime import outputs
from sketchrec.runtime.outputs import LIST, remove_output, require_replaceable, write_output
from tests.support import TINY, snapshot


def put(path, content=b"my own work"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def chart(**options):
    Figure((1, 1)).savefig(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def test_only_our_unchanged_file_is_replaced_or_deleted_even_after_a_move():
    for content in (b"first", b"second"):
        for name in ("kept", "edited", "removed"):
            write_output(Path("a", name), content)
    folder = Path("a").rename("b")
    put(folder / "edited", b"second, edited")
    put(folder / "copied", b"second")
    (folder / "linked").symlink_to("kept")
    (folder / "folder").mkdir()
    for name in ("edited", "copied", "linked", "folder", "copied/below"):
        with pytest.raises(SketchrecError, match="did not make"):
            write_output(folder / name, b"third")
        remove_output(folder / name)
    with pytest.raises(SketchrecError, match="inputs"):
        require_replaceable([folder / "kept"], inputs=[folder / "linked"])
    remove_output(folder / "removed")
    write_output(folder / "kept", b"third")
    found = {path.name: content for path, content in snapshot(folder).items() if path.name != LIST}
    assert found == {
        "kept": b"third", "linked": b"third", "edited": b"second, edited", "copied": b"second"
    }  # fmt: skip


def test_a_picture_carries_its_own_checksum_and_an_edit_that_keeps_its_tags_is_noticed():
    path = Path("out/face.png")
    for colour in ("red", "blue"):
        save_picture(path, Image.new("RGB", (8, 8), colour), "")
    assert os.listdir("out") == ["face.png"]
    copy, tags = put("out/copy.png", path.read_bytes()), PngImagePlugin.PngInfo()
    with Image.open(path) as image:
        assert image.getpixel((0, 0)) == (0, 0, 255)
        for key, text in image.text.items():
            tags.add_text(key, text)
        image.point(lambda value: value // 2).save(path, pnginfo=tags)
    for mine in (path, copy):
        with pytest.raises(SketchrecError, match="did not make"):
            require_replaceable([mine])


def test_a_write_that_is_killed_leaves_a_file_that_is_still_ours(monkeypatch):
    write_output(Path("file"), b"first")
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_bytes", lambda *_, **__: None)
        write_output(Path("file"), b"second")
    write_output(Path("file"), b"third")
    assert Path("file").read_bytes() == b"third"


def test_a_chart_of_0_2_0_is_replaced_and_a_copy_kept_but_a_users_chart_is_refused():
    old = {
        "roc.png": chart(format="png", dpi=130),
        "roc.pdf": chart(format="pdf", metadata={"CreationDate": None}),
    }
    for name, content in old.items():
        write_output(put(name, content), b"new")
        assert Path("replaced", name).read_bytes() == content
        with pytest.raises(SketchrecError, match=name):
            write_output(put(f"paper/{name}", chart(format=name[-3:])), b"new")


@pytest.mark.parametrize(
    "name", ["report.html", "roc.png", "tables/paired.tex", "hog/results.json", "hog/losses.pdf"]
)
def test_train_refuses_before_it_starts(name, manifest, cli):
    mine = put(Path("paper", name))
    options = ("--manifest", manifest, "--method", "hog", "--folds", 1, "--out", "paper")
    assert str(mine) in cli("train", *TINY, *options, status=1).err
    assert snapshot(Path("paper")) == {mine: b"my own work"}


def test_a_study_follows_the_umask_and_keeps_what_its_user_put_there(manifest, cli):
    train = ("train", *TINY, "--manifest", manifest, "--method", "hog", "--folds", 1, "--out", "s")
    umask = os.umask(0o002)
    try:
        cli(*train)
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("s").rglob("*")} == {0o664, 0o775}

    def refused(path, *command):
        before = path.read_bytes() if path.exists() else None
        put(path, (before or b"") + b"% my edit")
        files = snapshot(Path())
        assert str(path) in cli(*command, status=1).err
        assert snapshot(Path()) == files
        put(path, before) if before else path.unlink()

    refused(Path("s/tables/identification.tex"), "evaluate", "s")
    refused(Path("s/report.html"), *train)
    refused(Path("paper/roc.png"), "compare", "s", "--out", "paper")
    refused(Path("s/doubtful.png"), "prepare", "--manifest", manifest, "--out", "s")
    Path("s/hog/fold1/scores.npz").unlink()
    refused(Path("s/hog/fold1/strips.jpg"), *train)
    mine = put("s/hog/fold1/checkpoint.safetensors")
    cli(*train)
    assert mine.exists()
