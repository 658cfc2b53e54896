"""Telling whether code is the same as it was. Folders, reports and caches all ask it here.

The traced program is the exact answer: it sees every constant and helper, and no comment. But it
changes when a library is upgraded, and then the source of the code stands in for it.
"""

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
import textwrap
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.core.environment import Environment
from jaxrl.core.errors import is_users_file
from jaxrl.core.tracing import env_program
from jaxrl.core.trees import to_host
from jaxrl.core.types import PyTree
from jaxrl.core.values import own_fields

_PACKAGE = Path(__file__).parents[1]
_PLAIN = bool | int | float | complex | str | bytes | None
# Their objects hold nothing of a user's but what their public fields show.
_FRAMEWORKS = "jax", "jaxlib", "flax", "optax", "numpy", "builtins", "logging"


class Fingerprint(NamedTuple):
    program: str  # What it computes, as these versions of the libraries trace it.
    source: str | None  # The user's own code and constants. None if that is not known.

    def matches(self, other: "Fingerprint", upgraded: bool) -> bool:
        """Return whether this is the same code, given whether any library's version differs."""
        same_source = self.source is not None and self.source == other.source
        return self.program == other.program or (upgraded and same_source)


def digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:32]


def data_digest(tree: PyTree) -> str:
    """Return a hash of a tree's values."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        array = to_host(leaf) if isinstance(leaf, jax.Array) else np.asarray(leaf)
        hashed.update(str(array.shape).encode() + array.tobytes())
    return hashed.hexdigest()[:32]


def program_digest(program: Jaxpr | ClosedJaxpr) -> str:
    """Return a hash of a traced program, with its constants, and without names or dead code."""
    return digest([_live_digest(getattr(program, "jaxpr", program)), _constants(program)])


def env_digest(env: Environment) -> str:
    """Return a hash of an environment's program and spaces, whatever values its leaves have."""
    spaces = env.spec.observation_space, env.spec.action_space
    return digest([program_digest(env_program(env)), *map(str, spaces)])


@functools.lru_cache(64)
def _live_digest(program: Jaxpr) -> str:
    live, _ = dce_jaxpr(program, [True] * len(program.outvars), instantiate=True)
    return _body_digest(live, {})


def _constants(program: Jaxpr | ClosedJaxpr) -> str:
    return data_digest(getattr(program, "consts", ()))


def _body_digest(program: Jaxpr, known: dict[int, str]) -> str:
    """`known` holds the bodies that were met before, as a program calls many more than once."""
    numbers = {v: i for i, v in enumerate((*program.constvars, *program.invars))}

    def atom(v: Any) -> Any:
        return (data_digest(v.val), str(v.aval)) if isinstance(v, Literal) else numbers[v]

    def parameter(value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in known:
                known[id(value)] = _body_digest(getattr(value, "jaxpr", value), known)
                known[id(value)] += _constants(value)
            return known[id(value)]
        if isinstance(value, tuple | list):
            return list(map(parameter, value))
        is_value = isinstance(value, _PLAIN | enum.Enum | np.dtype | np.generic)
        return str(value) if is_value else type(value).__name__

    lines: list[Any] = [str(v.aval) for v in numbers]
    for equation in program.eqns:
        name = equation.primitive.name
        read = program_digest if name == "while" else parameter  # JAX prunes no loop's body.
        options = [
            (key, read(value) if key.endswith("_jaxpr") else parameter(value))
            for key, value in sorted(equation.params.items())
            if key not in ("name", "unroll")  # Loops are unrolled on a GPU alone.
        ]
        lines.append((name, list(map(atom, equation.invars)), options))
        numbers |= {v: (len(lines), i) for i, v in enumerate(equation.outvars)}  # type: ignore[misc]
    return digest([lines, list(map(atom, program.outvars))])


def users_source(root: object) -> list[str]:
    """Return the definitions and constants of the user's that can be reached from an object."""
    found: list[str] = []
    seen: dict[int, Any] = {}

    def visit(label: str, value: Any) -> None:
        """Without a label, a value is one of jaxrl's settings, which are compared by name."""
        if isinstance(value, _PLAIN | np.generic | np.ndarray | jax.Array):
            if label and value is not None and not isinstance(value, jax.core.Tracer):
                shown = repr(value) if isinstance(value, _PLAIN) else data_digest(value)
                found.append(f"{label}={shown}")
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, type | types.FunctionType) and is_users(value):
                found.append(_definition(value))
            elif label and _top_module(type(value)) not in (*_FRAMEWORKS, "jaxrl"):
                found.append(f"{label}:{type(value).__name__}")
            for name, part in _parts(label, value):
                visit(name, part)

    visit("", root)
    return sorted(found)


def _parts(label: str, value: Any) -> list[tuple[str, Any]]:
    """Return what an object refers to, by name."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [
            (label and f"{label}[{k if isinstance(k, int | str) else ''}]", v) for k, v in items
        ]
    if isinstance(value, type):
        members = vars(value).items() if is_users(value) else ()
        own = [
            (n, m) for n, m in members if callable(m) or not n.startswith(("__", "_abc", "_flax"))
        ]
        return [*(("", base) for base in value.__bases__), *own]
    if isinstance(value, types.FunctionType) and is_users(value):
        names = _names(value.__code__)
        scopes = [value.__globals__, inspect.getclosurevars(value).nonlocals]
        used = [(n, scope[n]) for scope in scopes for n in names if n in scope]
        modules = [vars(m) for _, m in used if isinstance(m, types.ModuleType) and is_users(m)]
        used += [(n, scope[n]) for scope in modules for n in names if n in scope]
        return [*used, ("defaults", value.__defaults__), ("defaults", value.__kwdefaults__)]
    if isinstance(value, functools.partial):
        return [("", value.func), ("arguments", value.args), ("arguments", value.keywords)]
    if isinstance(value, types.ModuleType):
        return []
    # A decorator, a property or a method stands for the function inside.
    if isinstance(value, property | types.MethodType | staticmethod | classmethod):
        return [("", getattr(value, n, None)) for n in ("fget", "__func__", "__self__")]
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return [("", wrapped)]
    home = _top_module(type(value))
    if dataclasses.is_dataclass(value):
        fields = own_fields(value)
    else:
        fields = {} if home in _FRAMEWORKS else getattr(value, "__dict__", {})
    of_jaxrl = any(_top_module(base) == "jaxrl" for base in type(value).__mro__)
    return [("", type(value)), *(("" if of_jaxrl else n, v) for n, v in fields.items())]


def _names(code: types.CodeType) -> list[str]:
    inner = (c for c in code.co_consts if isinstance(c, types.CodeType))
    return sorted({*code.co_names, *code.co_freevars}.union(*map(_names, inner)))


def _definition(code: Any) -> str:
    """Return a function's source in a standard form, or a class's name."""
    if isinstance(code, type):
        return code.__name__
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code.__code__)))
    except (OSError, SyntaxError):  # It was typed at a prompt, or is a lambda within a line.
        return str([c for c in code.__code__.co_consts if isinstance(c, int | float)])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    # Each release of Python quotes and brackets a little differently.
    return re.sub(r"[\s'\"()]+", " ", ast.unparse(tree))


def _top_module(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


def is_users(code: Any) -> bool:
    """Return whether a class, function or module is neither jaxrl's nor an installed library's."""
    if isinstance(code, types.FunctionType):
        file = code.__code__.co_filename
        if file == "<string>":  # Made by `exec`, as a dataclass's methods are.
            return code.__module__ == "__main__" and not code.__name__.startswith("__")
    else:
        name = code.__name__ if isinstance(code, types.ModuleType) else code.__module__
        if name.partition(".")[0] in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(name), "__file__", None) or ""
    return is_users_file(file)


def own_source_digest(algorithm: type) -> str:
    """Return a hash of those of jaxrl's files that decide what an algorithm learns."""
    folders = "ops", "networks", "training", "envs", "algorithms/shared"
    files = sorted(file for folder in folders for file in (_PACKAGE / folder).rglob("*.py"))
    bases = (base for base in algorithm.__mro__ if _top_module(base) == "jaxrl")
    files += [Path(inspect.getfile(base)) for base in bases]
    return digest(map(_file_digest, files))


@functools.cache
def _file_digest(file: Path) -> str:
    return digest([re.sub(r"(^|\s)# .*|\s", "", file.read_text("utf-8"))])
