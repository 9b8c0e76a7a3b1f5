"""Download the wheels that pylock.toml lists, or write that file again from the latest releases.

The lock is for Python 3.14 on x86-64 Linux. It names no package index: each wheel is a relative
path with a SHA-256, and pip downloads it from whichever index is configured.

    python scripts/lock.py && pip install -r pylock.toml
    python scripts/lock.py --update    # needs uv and tomli-w
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import unquote

ROOT = Path(__file__).parents[1]
LOCK_FILE, WHEEL_DIRECTORY = ROOT / "pylock.toml", "wheels"
RESOLVE_COMMAND = (
    "uv pip compile pyproject.toml --extra dev --format pylock.toml "
    "--python-version 3.14 --python-platform x86_64-manylinux_2_28"
)
ENVIRONMENT = (
    "python_version == '3.14' and sys_platform == 'linux' and platform_machine == 'x86_64'"
)


def download_wheels() -> None:
    """Fill WHEEL_DIRECTORY. pip rejects a wheel whose SHA-256 is not in the lock."""
    with tempfile.TemporaryDirectory() as directory:
        packages = tomllib.loads(LOCK_FILE.read_text("utf-8"))["packages"]
        requirements = Path(directory, "requirements.txt")
        requirements.write_text("\n".join(map(format_requirement, packages)), "utf-8")
        options = ["--no-deps", "--dest", str(ROOT / WHEEL_DIRECTORY), "-r", str(requirements)]
        subprocess.run([sys.executable, "-m", "pip", "download", *options], check=True)


def format_requirement(package: dict[str, Any]) -> str:
    hashes = (f"--hash=sha256:{wheel['hashes']['sha256']}" for wheel in package["wheels"])
    return " ".join([f"{package['name']}=={package['version']}", *hashes])


def update_lock() -> None:
    import tomli_w

    resolved = subprocess.check_output(RESOLVE_COMMAND.split(), cwd=ROOT, text=True)
    packages = [
        {
            "name": package["name"],
            "version": package["version"],
            "wheels": [make_wheel_local(wheel) for wheel in package["wheels"]],
        }
        for package in tomllib.loads(resolved)["packages"]
    ]
    lock = {"lock-version": "1.0", "created-by": "scripts/lock.py", "environments": [ENVIRONMENT]}
    LOCK_FILE.write_text(tomli_w.dumps(lock | {"packages": packages}), "utf-8")


def make_wheel_local(wheel: dict[str, Any]) -> dict[str, Any]:
    file_name = unquote(wheel["url"].rpartition("/")[2])
    return {"path": f"{WHEEL_DIRECTORY}/{file_name}", "hashes": wheel["hashes"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--update", action="store_true", help="resolve the latest releases")
    update_lock() if parser.parse_args().update else download_wheels()
