"""Imports point one way, between modules and between the packages that hold them."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "sketchrec"


def imported(path):
    """The modules that a file imports anywhere, as paths within the package."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "sketchrec":
            source = PACKAGE.parent.joinpath(*node.module.split("."))
            for module in (source, *(source / alias.name for alias in node.names)):
                if module.with_suffix(".py").is_file():
                    yield module.relative_to(PACKAGE).parts


@pytest.mark.parametrize("depth", [1, None], ids=["packages", "modules"])
def test_there_is_no_import_cycle(depth):
    graph = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE).with_suffix("").parts[:depth]
        graph[importer] |= {module[:depth] for module in imported(path)} - {importer}
    assert any(graph.values())
    TopologicalSorter(graph).prepare()
