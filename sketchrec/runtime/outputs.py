"""The one rule for what a command may replace or delete: only its own, unchanged output.

A folder that we write into has a hidden list, `.sketchrec-outputs`, with a checksum of each file
that we wrote there. Any other file is the user's, and so is one of ours that has been edited.
Pictures of faces carry their checksum inside instead, so that a folder of them holds nothing else.

    require_replaceable([path], inputs)  # before any long work
    write_output(path, content)
"""

import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.runtime.console import say
from sketchrec.runtime.storage import checksum, sync_file, write_bytes, writing

LIST, HEADER = ".sketchrec-outputs", "sketchrec outputs, version 1\n"
BACKUPS = "replaced"
# PNG text chunks: the one that signs our pictures, and the one that holds their checksum.
SIGNATURE, STAMP = b"tEXtSoftware\0sketchrec", b"tEXtsketchrec checksum\0"
PNG_HEADER, STAMP_LENGTH = 33, 4 + len(STAMP) + 16 + 4  # bytes

# Releases before 0.3.0 kept no list, so their files are known by their content. That cannot show
# every edit, so a copy of such a file goes to BACKUPS before the file is replaced.
OLD_CONTENT = {
    # 0.1.0's report has no footer, and is recognized by its heading.
    "report.html": rb"\A<!doctype html>.*(<footer>sketchrec \d|<h1>[^<]* probes, gallery of \d)"
    rb".*</html>\s*\Z",
    "results.json": rb'\A{\s*"format": "sketchrec results".*}\s*\Z',
    "doubtful.csv": rb"\A\xef\xbb\xbfnumber,path,identity,doubt\r\n",
    "tables/*.csv": rb"\A\xef\xbb\xbf(group,)?method,.*\r\n\Z",
    "tables/*.md": rb"\A\*\*[^\n]*\*\*\n\n\|[^\n]*\|\n\|:--\|",
    "tables/*.tex": rb"\A\\begin{table\*}\n\\centering\\footnotesize\\setlength.*{table\*}\n\Z",
    # Our pictures are signed. Our charts are Matplotlib's, at 130 dots an inch or with no date.
    "*.png": rb"\A.{,200}Software\0(sketchrec|Matplotlib.{,80}pHYs\0\0\x13\xfe)",
    "*.pdf": rb"/Producer \(Matplotlib pdf backend [^)]*\) >>",
    "*.onnx": rb"\A.{,4}\x12\x09sketchrec",
}
OLD_RUN_FILES = re.compile(r"log\.jsonl|files\.csv|config\.toml|strips\.jpg|(grid|step\d+)\.png")


def require_replaceable(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse if writing `outputs` would replace a user's file, or one of the command's `inputs`."""
    outputs = list(outputs)
    read = {_inode(path) for path in inputs if path.exists()}
    taken = [path for path in outputs if os.path.lexists(path)]
    old = dict.fromkeys(path for path in taken if _is_old_output(path))
    refused = [p for p in taken if not (p in old or _is_ours(p)) or _inode(p) in read]
    folders = {folder for path in outputs for folder in path.parents}
    refused += sorted(f for f in folders if os.path.lexists(f) and not f.is_dir())
    if refused:
        heading = (
            "These would be replaced, but they are inputs, or files that sketchrec did not make, "
            "or were changed since:"
        )
        raise SketchrecError(
            itemize(heading, [printable(str(path)) for path in refused])
            + "\nThey are untouched. Move them away, or choose another place for the output."
        )
    for path in old:
        _back_up(path)


def write_output(path: Path, content: bytes, *, sync: bool = False) -> None:
    """Write a file for the user, whole or not at all. `sync` is for what a power cut must spare."""
    require_replaceable([path])
    if content.startswith(SIGNATURE, PNG_HEADER + 4):
        write_bytes(path, _stamped(path, content), sync=sync)
    elif not (path.exists() and path.read_bytes() == content):
        _add_to_list(path, content, sync)  # first, so that a kill leaves no file off the list
        write_bytes(path, content, sync=sync)


def remove_output(path: Path) -> None:
    """Delete an output that is out of date. A user's file of that name stays."""
    if _is_old_output(path):
        _back_up(path)
    if _is_ours(path):
        path.unlink()


def _inode(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _is_ours(path: Path) -> bool:
    """Whether we wrote exactly this content under this name."""
    if not _is_plain_file(path):
        return False
    content = path.read_bytes()
    if content.startswith(STAMP, PNG_HEADER + 4):
        return content == _stamped(
            path, content[:PNG_HEADER] + content[PNG_HEADER + STAMP_LENGTH :]
        )
    return _hash(content) in _listed_hashes(path)


def _stamped(path: Path, png: bytes) -> bytes:
    """The PNG, with one more chunk after its header: a checksum of its name and its content."""
    body = STAMP + _hash(os.fsencode(path.name) + png).encode()
    chunk = (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return png[:PNG_HEADER] + chunk + png[PNG_HEADER:]


def _is_old_output(path: Path) -> bool:
    if not _is_plain_file(path) or _listed_hashes(path):
        return False
    if path.suffix == ".png" and STAMP in path.read_bytes():
        return False
    if path.name == "doubtful.png":  # it has no mark, but its key has
        return _is_old_output(path.with_suffix(".csv"))
    run = path.parent.parent if path.parent.name == "grids" else path.parent
    in_a_run = re.fullmatch(r"fold\d+", run.name) and (run / "config.json").exists()
    if in_a_run and OLD_RUN_FILES.fullmatch(path.name):  # no mark either, but new runs have a list
        return not (run / LIST).exists()
    marks = (mark for pattern, mark in OLD_CONTENT.items() if path.match(pattern))
    return any(re.search(mark, path.read_bytes(), re.DOTALL) for mark in marks)


def _back_up(path: Path) -> None:
    """Keep a copy of an earlier release's output, which then counts as ours."""
    content, folder = path.read_bytes(), path.with_name(BACKUPS)
    if not folder.exists():
        say(f"Output of an earlier release may be replaced. {folder} keeps a copy of it.")
    copy = folder / path.name
    if os.path.lexists(copy):
        copy = copy.with_stem(f"{path.stem}-{_hash(content)}")
    write_bytes(copy, content)
    _add_to_list(path, content, sync=False)


def _hash(content: bytes) -> str:
    return f"{checksum(content):016x}"


def _listed_hashes(path: Path) -> list[str]:
    """The hash of every content that we wrote under this name."""
    file = path.with_name(LIST)
    lines = file.read_text("latin-1") if file.exists() else ""
    return re.findall(rf"{_name_hash(path)} (\w{{16}})", lines)


def _name_hash(path: Path) -> str:
    """A name may be a person's, so the list does not keep it."""
    return _hash(os.fsencode(path.name))


def _add_to_list(path: Path, content: bytes, sync: bool) -> None:
    """Lines are only ever appended, so several processes can share a list without a lock."""
    with writing(path), path.with_name(LIST).open("ab", buffering=0) as file:
        header = "" if file.tell() else HEADER
        file.write(f"{header}{_name_hash(path)} {_hash(content)}\n".encode())
        if sync:
            sync_file(file)
