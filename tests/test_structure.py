"""The package has the shape that docs/architecture.md describes."""

import graphlib
import inspect
import re
from pathlib import Path

import grimp
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import Settings
from tests.helpers import DEEP

PACKAGE = Path(jaxrl.__file__).parent


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("jaxrl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_each_folder_is_small_and_is_described():
    page = (PACKAGE.parent / "docs/architecture.md").read_text()
    for folder in {file.parent for file in PACKAGE.rglob("*.py")}:
        assert len(list(folder.glob("[!_]*.py"))) <= 15, folder
        assert f"`{folder.name}/`" in page or folder.name in ("jaxrl", "gymnax"), folder


def test_every_file_that_the_docs_name_exists():
    text = "".join(page.read_text() for page in (PACKAGE.parent / "docs").rglob("*.md"))
    for name in re.findall(r"`([\w/]+/\w+\.py)`", text):
        assert (PACKAGE / name).exists() or (PACKAGE.parent / name).exists(), name


@pytest.mark.parametrize("name", DEEP)
def test_a_deep_algorithm_inherits_only_fields(name):
    cls, *ancestors = ALGORITHMS[name].__mro__
    assert {"init", "act", "update", "policy"} <= vars(cls).keys()
    for base in ancestors[: ancestors.index(Settings)]:
        own = (part for key, part in vars(base).items() if not key.startswith("__"))
        assert not [part for part in own if inspect.isfunction(part) or isinstance(part, property)]
