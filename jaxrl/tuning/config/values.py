"""Turning typed text into values: numbers, lists, and the objects that `MODULE:NAME` names."""

import ast
import contextlib
import importlib
import os
import re
import sys
import typing

import flax.linen as nn

from jaxrl.core.errors import JaxrlError, brief, unknown
from jaxrl.core.settings import Code, Field
from jaxrl.core.types import PyTree
from jaxrl.envs import is_gymnasium


def literal(text: object) -> PyTree:
    """Return the number, flag or list that `text` stands for, or else `text` itself.

    >>> [literal(text) for text in ("1e3", "1,000,000", "TRUE", "[64, 64]", "tanh")]
    [1000.0, 1000000, True, [64, 64], 'tanh']
    """
    if not isinstance(text, str):
        return text
    if (word := text.strip().lower()) in ("true", "false"):
        return word == "true"
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3}){2,}", word):  # One comma could be a decimal point.
        return int(word.replace(",", ""))
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            return convert(word)
    if word.startswith(("[", "(")):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(text.strip())
    return text


def parse_value(name: str, field: Field, value: object) -> PyTree:
    """Return a flag's text, or a config file's value, as the kind of thing that a field holds."""
    if field.type == Code and isinstance(value, str | int | float | list):
        found = None if str(value).lower() == "none" else imported(value, call=name == "network")
        return (
            imported(value, call=True) if name == "callback" and isinstance(found, type) else found
        )
    if field.schedule and isinstance(value, str) and names_code(value):
        return imported(value, call=False)
    kinds = field.type, *typing.get_args(field.type)
    if type(None) in kinds and str not in kinds and str(value).strip().lower() == "none":
        return None
    if typing.get_origin(field.type) is tuple and value is not None:
        words = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return [literal(word) for word in re.findall(r"[^\s,()\[\]]+", words)]
    return str(value) if str in kinds and value is not None else literal(value)


def parse_env_param(name: str, value: object) -> PyTree:
    """Return an environment's parameter. A maze's drawing or path stays text."""
    return value if name in ("file", "layout") else literal(value)


def names_code(name: object) -> bool:
    """Return whether an algorithm or an environment is given as `MODULE:NAME`."""
    return ":" in str(name)


def env_source(name: str | None) -> object:
    """Return what `make` takes: an id as it is, or the environment that `MODULE:NAME` builds."""
    if not names_code(name):
        return name
    module, _, last = str(name).rpartition(":")
    if re.search(r"-v\d+$", last):  # As in Gymnasium, a module that registers an id.
        imported(f"{module}:__name__", call=False)
        return f"gymnasium/{last}"
    if is_gymnasium(builder := imported(name, call=False)):
        return builder
    if is_gymnasium(built := imported(name, call=True)):  # Each copy is built in its own process.
        built.close()
        return builder
    return built


def imported(name: object, call: bool) -> PyTree:
    """Return the object. With `call`, a class or a function stands for what it returns."""
    module_name, _, attribute = str(name).rpartition(":")
    if not module_name:
        raise JaxrlError(f"Expected MODULE:NAME, such as optax:adamw or nets:Mine, not {name!r}.")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
        if not hasattr(module, attribute):
            raise unknown(f"name in {module_name}:", attribute, vars(module))
        found = getattr(module, attribute)
        return found() if call and callable(found) and not isinstance(found, nn.Module) else found
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(f"Cannot load {name}: {brief(error)}") from error
