"""macOS's flush and a network mount without locks, on mocks."""

import errno
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from sketchrec.runtime.storage import write_bytes
from tests.support import TINY
from tests.using import draw_photos

fcntl = pytest.importorskip("fcntl")
F_FULLFSYNC = 51  # from macOS's fcntl.h


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_drive_cache_where_the_file_system_can(is_supported, monkeypatch):
    full_sync = Mock(side_effect=None if is_supported else OSError(errno.ENOTSUP, "unsupported"))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        patch.setattr(fcntl, "fcntl", full_sync)
        patch.setattr(os, "fsync", fsync := Mock())
        write_bytes(Path("file"), b"content")
    assert full_sync.call_args.args[1] == F_FULLFSYNC
    assert fsync.called != is_supported
    assert Path("file").read_bytes() == b"content"


@pytest.mark.parametrize("command", ["train", "index", "download"])
def test_a_mount_without_locks_is_named_as_the_cause(command, manifest, cli, monkeypatch):
    draw_photos("photos", [1])
    arguments = {
        "train": [*TINY, "--manifest", manifest, "--method", "hog", "--out", "mount"],
        "index": ["--model", "hog", "--out", "mount", "photos"],
        "download": ["lfw", "--data", "mount"],
    }
    monkeypatch.setattr("pooch.retrieve", lambda *_: pytest.fail("downloaded without a lock"))
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    error = cli(command, *arguments[command], status=1).err
    assert "its file system has no working locks" in error
    assert "Use a directory on a local disk" in error
