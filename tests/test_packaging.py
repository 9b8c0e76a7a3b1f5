"""The declared dependencies, the lock file, and the syntax that the source may use."""

import ast
import inspect
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import sketchrec
from sketchrec.plugins import METHODS

ROOT = Path(__file__).parents[1]
SOURCE_FILES = sorted((ROOT / "sketchrec").rglob("*.py"))


def read_requirements(*extras):
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    optional = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines += [line for extra in extras for line in optional["optional-dependencies"][extra]]
    return [Requirement(line) for line in lines if not line.startswith(("#", "sketchrec"))]


def list_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    requirements = read_requirements("heif", "onnx", "quality", "tensorboard")
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    imported = {name for path in SOURCE_FILES for name in list_imported_packages(path)}
    distributions = metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"sketchrec"}:
        assert declared & set(map(canonicalize_name, distributions.get(name, [name]))), name


@pytest.fixture(scope="module")
def all_requirements():
    return read_requirements("heif", "onnx", "quality", "tensorboard", "dev")


def test_only_facenet_pytorch_has_an_upper_bound(all_requirements):
    bounded = {r.name for r in all_requirements if any(s.operator != ">=" for s in r.specifier)}
    assert bounded == {"facenet-pytorch"}


def test_the_gpl_heif_decoder_is_not_a_required_dependency():
    assert "pillow-heif" not in {requirement.name for requirement in read_requirements()}


def test_the_lock_file_satisfies_the_requirements_and_names_no_registry(all_requirements):
    text = (ROOT / "pylock.toml").read_text()
    assert not re.search(r"\w+://", text)
    locked = [(package["name"], package["version"]) for package in tomllib.loads(text)["packages"]]
    for requirement in all_requirements:
        if requirement.marker and not requirement.marker.evaluate({"python_version": "3.14"}):
            continue
        versions = [v for name, v in locked if name == canonicalize_name(requirement.name)]
        assert any(requirement.specifier.filter(versions)), requirement


def test_every_public_signature_can_be_inspected():
    """A deferred annotation that names a TYPE_CHECKING import raises when it is evaluated."""
    public = [*(getattr(sketchrec, name) for name in sketchrec.__all__), *METHODS.values()]
    classes = filter(inspect.isclass, public)
    members = [member for class_ in classes for _, member in inspect.getmembers(class_)]
    functions = [
        function
        for function in (*public, *members)
        if (inspect.isfunction(function) or inspect.ismethod(function))
        and str(function.__module__).startswith("sketchrec")
    ]
    assert len(list(map(inspect.signature, functions))) > 100


def test_the_source_parses_as_python_3_12():
    """GPU images often have 3.12. There, only `from __future__ import annotations` is missing."""
    assert SOURCE_FILES
    for path in SOURCE_FILES:
        ast.parse(path.read_bytes(), path, feature_version=(3, 12))
