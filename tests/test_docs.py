"""The examples in the README and the docs run, and the docs name every setting."""

import importlib
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import fields_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = sorted(set((ROOT / "examples").glob("*.py")) - {ROOT / "examples/common.py"})
LONG = "meta-learning.md", "optuna_search.py", "inventory.py"
BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)


def smaller(code):
    """Return an example with at most four seeds, unless it asserts something of its result."""
    return code if "assert" in code else re.sub(r"(num.seeds.)(\d\d+)", r"\g<1>4", code)


def cases(files):
    marks = [[pytest.mark.long] * (file.name in LONG) for file in files]
    return [pytest.param(f, marks=own, id=f.name) for f, own in zip(files, marks, strict=True)]


@pytest.mark.parametrize("page", cases(PAGES))
def test_examples_run_and_links_lead_somewhere(page, cli, monkeypatch):
    """Blocks run in order, in one folder. One with a title is a file, and is saved."""
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    if page.name == "export.md":
        pytest.importorskip("jax2onnx")
    text, names = page.read_text(), {"__name__": __name__}
    for language, title, code in BLOCK.findall(text):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(smaller(code), names)
        elif language == "sh":
            for line in (
                smaller(code).replace("python scripts/train.py", "jaxrl train").splitlines()
            ):
                if line.startswith("jaxrl "):
                    status, _, errors = cli(*shlex.split(line, comments=True)[1:])
                    assert (status, errors) == (0, ""), line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_field_is_documented(name):
    text = "".join(page.read_text() for page in PAGES)
    assert [field for field in fields_of(ALGORITHMS[name]) if f"`{field}`" not in text] == []


@pytest.mark.parametrize("script", cases(EXAMPLES))
def test_an_example_draws_its_picture(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path / "plot.png")])
    common = importlib.import_module("common")
    monkeypatch.setattr(common, "many", lambda run, runs=0, many=common.many: many(run, 4))
    runpy.run_path(str(script))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_every_option_of_run_is_on_its_page():
    page = (ROOT / "docs/run.md").read_text()
    assert [name for name in fields_of(jaxrl.RunOptions) if f"| `{name}` |" not in page] == []


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "examples/tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec(smaller("".join(cell["source"])), names)
    assert names["result"].best_returns[1].mean() > 400 > names["rule"].returns.mean()
