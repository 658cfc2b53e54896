"""MkDocs hooks that add the pages which are made from other files: `make docs`."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import jaxrl
from jaxrl import core, policies
from jaxrl.algorithms import shared
from jaxrl.core.settings import Settings, fields_of

ROOT = Path(__file__).parents[1]
# The sections of the reference, by the packages that their names come from.
SECTIONS = {
    "Training": ("training", "runs", "execution", "tuning", "presets"),
    "Algorithms": ("algorithms", "planning"),
    "Environments and types": ("envs", "core"),
    "Policies and pictures": ("policies", "report"),
}
MODULES = jaxrl.wrappers, jaxrl.stats, jaxrl.ops, core, policies, shared


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = {
        "index.md": re.sub(r'(\(|src=")docs/', r"\1", readme).replace(
            "(examples/tutorial.ipynb)", "(tutorial.md)"
        ),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "tutorial.md": "\n\n".join(_notebook(ROOT / "examples/tutorial.ipynb")),
        "reference.md": "\n\n".join(_reference()),
    }
    for script in (ROOT / "examples").glob("*.py"):
        code = script.read_text("utf-8")
        pages[f"examples/{script.stem}.md"] = f"# {script.name}\n\n```python\n{code}```"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point links to examples at their pages, and quote code blocks' titles as Material wants."""
    markdown = re.sub(r"\(\.\./(\S*examples/\w+)\.py\)", r"(\1.md)", markdown)
    return re.sub(r"^(```\w+ title=)(\S+)", r'\1"\2"', markdown, flags=re.MULTILINE)


def _notebook(path: Path) -> Iterator[str]:
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        text = "".join(cell["source"])
        yield f"```python\n{text}\n```" if cell["cell_type"] == "code" else text


def _reference() -> Iterator[str]:
    yield "# API reference"
    own = _public(jaxrl)
    for title, packages in SECTIONS.items():
        yield f"## {title}"
        for value in own.values():
            if value.__module__.split(".")[1] in packages:
                yield from _entry(value)
    for module in MODULES:
        yield f"## {module.__name__.replace('.report', '')}"
        for name, value in _public(module).items():
            if own.get(name) is not value:
                yield from _entry(value)


def _public(module: Any) -> dict[str, Any]:
    """Return a module's classes and functions."""
    defined = (n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__)
    names = getattr(module, "__all__", None) or [n for n in defined if not n.startswith("_")]
    found = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {n: v for n, v in found.items() if callable(v) and v.__module__.startswith("jaxrl.")}


def _entry(value: Any) -> Iterator[str]:
    """mkdocstrings reads source, and so misses the fields that a base class makes arguments."""
    directive = f"::: {value.__module__}.{value.__name__}"
    if not inspect.isclass(value):
        yield directive
        return
    yield f"### {value.__name__}"
    options = "show_root_heading: false, show_root_toc_entry: false, heading_level: 4"
    if Settings in value.__mro__[1:]:
        yield f"{directive}\n    options: {{{options}, members: false}}"
        yield "\n".join(_field_rows(value))
        return
    if dataclasses.is_dataclass(value) or issubclass(value, tuple) or "__init__" in vars(value):
        signature = inspect.signature(value)
        plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        yield f"```python\n{value.__name__}{inspect.Signature(plain)}\n```"
    yield f"{directive}\n    options: {{{options}}}"


def _field_rows(cls: type) -> Iterator[str]:
    yield "| Field | Default | Meaning |\n|---|---|---|"
    for name, field in fields_of(cls).items():
        default = "" if field.default is dataclasses.MISSING else f"`{field.default!r}`"
        choices = f" One of {', '.join(map(str, field.choices))}." if field.choices else ""
        yield f"| `{name}` | {default} | {field.help}{choices} |"


class Doctests(griffe.Extension):
    """Shows a docstring's examples as code."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            example = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
            obj.docstring.value = example.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
