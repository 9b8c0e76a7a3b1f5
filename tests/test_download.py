"""sketchrec download, against a server of the test's own."""

import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from sketchrec.data import downloads
from sketchrec.data.datasets.open_sets import CAVI, CUHK, FS2K, LFW
from sketchrec.data.root import Archive
from tests.support import snapshot

DATA = Path("data")
LFW_FILES = {"lfw/A_B/A_B_0001.jpg": b"one", "lfw/C_D/C_D_0001.jpg": b"two"}
CAVI_FILES = {"CaVINet-5035/CaVI_Dataset/Real/A/A_r_0.jpg": b"real", "CaVINet-5035/train.py": b"-"}


def packed(files):
    """A .tar.gz. A value is a file's bytes, or the type of another kind of member."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if content in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
                member.type, member.linkname = content, "../../mine.txt"
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """Every address is the local server's. `publish` changes what it gives for LFW."""
    (served := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"http://127.0.0.1:{server.server_port}"

    def publish(content, sha256=None):
        (served / "lfw").write_bytes(content)
        lfw = replace(LFW, archive=Archive("lfw", f"{url}/lfw", sha256))
        cavi = replace(CAVI, archive=Archive("cavi", f"{url}/cavi"))
        monkeypatch.setattr(downloads, "OPEN", (lfw, cavi, FS2K, CUHK))

    (served / "cavi").write_bytes(packed(CAVI_FILES))
    publish(content := packed(LFW_FILES), hashlib.sha256(content).hexdigest())
    yield publish
    server.shutdown()
    server.server_close()


def left_in_data():
    return sorted(path.name for path in DATA.iterdir() if path.suffix != ".lock")


def test_the_open_sets_are_unpacked_where_the_readers_look(cli):
    (DATA / "lfw").mkdir(parents=True)
    (DATA / downloads.WORK_FOLDER / "lfw" / "left by a killed download").mkdir(parents=True)
    printed = cli("download").out
    assert left_in_data() == ["CaVI_Dataset", "lfw"]
    assert snapshot(DATA / "lfw") == {DATA / name: content for name, content in LFW_FILES.items()}
    assert snapshot(DATA / "CaVI_Dataset") == {DATA / "CaVI_Dataset/Real/A/A_r_0.jpg": b"real"}
    assert len(list((DATA / "lfw").iterdir())) == 2
    for part in ("FS2K must be fetched by hand", "drive.google.com", "facesketch.html", "e-PRIP"):
        assert part in printed


@pytest.mark.parametrize("name", ["lfw/A_B/A_B_0001.jpg", "sets/LFW/notes.txt", "lfw"])
def test_a_users_files_are_left_alone(cli, name):
    (DATA / name).parent.mkdir(parents=True)
    (DATA / name).write_bytes(b"mine")
    assert "already there" in cli("download", "LFW").out
    assert snapshot(DATA) == {DATA / name: b"mine"}


@pytest.mark.parametrize(
    ("content", "sha256", "message"),
    [
        (packed(LFW_FILES), "0" * 64, "SHA-256"),
        (packed(LFW_FILES)[:-6], None, "not a whole .tar.gz"),
        (packed(LFW_FILES)[:-8] + bytes(8), None, "not a whole .tar.gz"),
        (b"<html>Please log in</html>", None, "not a whole .tar.gz"),
        (packed({"other/a.jpg": b"a"}), None, "has no folder lfw"),
        *(
            (packed(LFW_FILES | {name: content}), None, "not safe")
            for name, content in {
                "lfw/../../../mine.txt": b"a",
                "lfw/..\\..\\..\\mine.txt": b"a",
                "/lfw/mine.txt": b"a",
                "lfw/C:mine.txt": b"a",
                "lfw/link": tarfile.SYMTYPE,
                "lfw/hard": tarfile.LNKTYPE,
                "lfw/pipe": tarfile.FIFOTYPE,
            }.items()
        ),
    ],
    ids=lambda value: "archive" if isinstance(value, bytes) else None,
)
def test_a_bad_archive_leaves_nothing_and_stops_no_other(cli, publish, content, sha256, message):
    publish(content, sha256)
    assert message in cli("download", "lfw", "cavi", status=1).err
    assert left_in_data() == ["CaVI_Dataset"]
    assert not Path("mine.txt").exists()


@pytest.mark.parametrize("content", [bytes(1 << 18), packed({"lfw/a": bytes(1 << 18)})], ids=len)
def test_the_size_is_limited_before_and_after_unpacking(cli, publish, monkeypatch, content):
    monkeypatch.setattr(downloads, "MAX_BYTES", 1 << 17)
    publish(content)
    assert "over the limit" in cli("download", "lfw", status=1).err
    assert left_in_data() == []


def test_a_dead_address_gives_the_way_by_hand(cli):
    Path("served/lfw").unlink()
    message = cli("download", "lfw", status=1).err.split("error:")[1]
    assert "404" in message
    assert str(DATA / "lfw" / LFW.example) in message


def test_an_interruption_leaves_no_half_dataset(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(downloads, "_place", lambda m, _: interrupt() if "C_D" in m.name else ("a",))
        cli("download", "lfw", status=130)
    assert left_in_data() == []
    cli("download", "lfw")
    assert len(snapshot(DATA / "lfw")) == 2


def test_names_and_the_missing_data_message(cli):
    assert "Choose from lfw, cavi, FS2K" in cli("download", "lfw", "celeba", status=1).err
    assert "nist.gov" in cli("download", "feret").out
    assert not DATA.exists()
    message = cli("train", "--setting", "cavi", "--data", "my data", status=1).err
    assert "sketchrec download cavi --data 'my data'" in message
