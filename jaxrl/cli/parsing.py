"""Turning typed words into values."""

import argparse
import ast
import contextlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jaxrl.cli.user_code import imported
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.settings import Code, Field
from jaxrl.core.values import show


class Parser(argparse.ArgumentParser):
    """A parser whose mistakes are one-line errors, and which records only the flags given."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            f"jaxrl {command}",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own misses -1e-3.

    def error(self, message: str) -> NoReturn:
        raise JaxrlError(f"{message}. See `{self.prog} --help`.")

    def add_fields(
        self, title: str, fields: Mapping[str, Field], defaults: Mapping[str, Any]
    ) -> None:
        """Add a flag for each field."""
        group = self.add_argument_group(title)
        for name, field in fields.items():
            flag, default = name.replace("_", "-"), defaults.get(name, field.default)
            text = field.help.replace("%", "%%")
            if field.choices:
                text += f" One of {', '.join(field.choices)}."
            if default is not None:
                text += f" [{show(default).strip('[]')}]"
            options: dict[str, Any] = {"dest": name, "help": text, "metavar": "X"}
            if field.type is bool:
                options |= {"nargs": "?", "const": "true", "metavar": "BOOL"}
                group.add_argument(
                    f"--no-{flag}", dest=name, action="store_false", help=argparse.SUPPRESS
                )
            elif field.type == tuple[int, ...]:
                options |= {"nargs": "*", "metavar": "N"}
            group.add_argument(f"--{flag}", **options)

    def add_env_params(self) -> None:
        self.add_argument(
            "--env-param",
            dest="env_params",
            action="append",
            metavar="NAME=VALUE",
            help="Set a parameter of the environment; repeat for more. See `jaxrl list ENV`.",
        )

    def read(self, argv: Sequence[str], partly: bool = False) -> dict[str, Any]:
        """Return the flags that were given, as text. `--num_envs` counts as `--num-envs`."""
        words = [re.sub(r"^--[\w-]+", lambda m: m[0].replace("_", "-"), word) for word in argv]
        for i, (word, following) in enumerate(itertools.pairwise(words)):
            action = self._option_string_actions.get(word)
            if action and action.metavar == "BOOL" and os.path.exists(following):
                words[i] += "=true"  # What follows is a folder, not this flag's value.
        given, extra = self.parse_known_args(words)
        extra = [] if partly else extra
        for word in extra:
            if word.startswith("-"):
                raise unknown("flag", word.partition("=")[0], self._option_string_actions)
        if extra:
            takes_env = "--env" in self._option_string_actions
            hint = ". A value needs its flag, as in --env ID" if takes_env else ""
            self.error(f"Unexpected {extra[0]!r}{hint}")
        flags = vars(given)
        if "env_params" in flags:
            flags["env_params"] = dict(map(assignment, flags["env_params"]))
        return flags

    @staticmethod
    def values(flags: Mapping[str, Any], fields: Mapping[str, Field]) -> list[Any]:
        """Return each field's value, or its default, in the fields' order."""
        return [typed(field, flags.get(name, field.default)) for name, field in fields.items()]


def literal(text: Any) -> Any:
    """Return the number, flag or list that `text` spells, or else `text` itself."""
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


def typed(field: Field, value: Any, name: str = "") -> Any:
    """Return a flag's text, or a config file's value, as the kind of thing the field holds."""
    if field.type == Code:
        return None if str(value).lower() == "none" else imported(value, call=name == "network")
    if field.type == tuple[int, ...]:
        words = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return [literal(word) for word in re.findall(r"[^\s,()\[\]]+", words)]
    return str(value) if field.type is str and value is not None else literal(value)


def assignment(text: str) -> tuple[str, Any]:
    """Return the two sides of `NAME=VALUE`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise JaxrlError(f"Expected NAME=VALUE, not {text!r}.")
    name = name.strip().replace("-", "_")
    return name, param_value(name, value)


def param_value(name: str, value: Any) -> Any:
    """Return an environment's parameter as what it spells. A maze's text stays text."""
    return value if name in ("file", "layout") else literal(value)
