"""Flags, made from declared fields."""

import argparse
import dataclasses
import os
import re
import typing
from collections.abc import Mapping, Sequence
from typing import NoReturn

from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.settings import Field
from jaxrl.core.types import Keywords, PyTree
from jaxrl.core.values import show
from jaxrl.tuning.config.values import parse_env_param, parse_value


class Parser(argparse.ArgumentParser):
    """Reads a command's words. Its mistakes are one-line errors, and it keeps only what is given.

    If some flags decide which others exist, `read_known` gives those before the rest are added.
    """

    def __init__(self, command: str, description: str | None, words: Sequence[str]) -> None:
        super().__init__(
            f"jaxrl {command}",
            description=description,
            allow_abbrev=False,
            add_help=False,
            argument_default=argparse.SUPPRESS,
        )
        self.typed, self.words, self.unread = [command, *words], list(words), list[str]()
        self._fields: dict[str, tuple[Field, argparse.Action]] = {}

    def error(self, message: str) -> NoReturn:
        raise JaxrlError(f"{message}. See `{self.prog} --help`.")

    def add_fields(self, title: str, fields: Mapping[str, Field]) -> None:
        """Add a flag for each field, and `--no-FLAG` for each boolean."""
        group = self.add_argument_group(title)
        for name, field in fields.items():
            flag, options = name.replace("_", "-"), Keywords(dest=name, metavar="X")
            if field.type in (bool, bool | None):
                options |= {"nargs": "?", "const": "true", "metavar": "BOOL"}
                hidden = argparse.SUPPRESS
                group.add_argument(f"--no-{flag}", dest=name, action="store_false", help=hidden)
            elif typing.get_origin(field.type) is tuple:
                options |= {"nargs": "*", "metavar": "N"}
            self._fields[name] = field, group.add_argument(f"--{flag}", **options)

    def add_env_params(self, of_evaluations: bool = False) -> None:
        flags = {
            "env-param": "Set an environment's parameter; repeat for more. See `jaxrl list ENV`."
        }
        if of_evaluations:
            flags["eval-env-param"] = "Likewise, for the environment of evaluations alone."
        for flag, text in flags.items():
            dest = f"{flag.replace('-', '_')}s"
            self.add_argument(
                f"--{flag}", dest=dest, action="append", metavar="NAME=VALUE", help=text
            )

    def read_known(self) -> Keywords:
        """Return those of the given flags that have been added so far, as text."""
        given, self.unread = self.parse_known_args(self._normalized())
        flags = vars(given)
        for name in flags.keys() & {"env_params", "eval_env_params"}:
            flags[name] = dict(map(_assignment, flags[name]))
        return flags

    def read(self, defaults: Mapping[str, PyTree] | None = None) -> Keywords:
        """Return all the flags that were given, as text. `--help` shows these `defaults`."""
        for name, (field, action) in self._fields.items():
            action.help = _help(field, (defaults or {}).get(name, field.default))
        self.add_argument("-h", "--help", action="help", help="Show this text.")
        flags = self.read_known()
        for word in self.unread:
            if word.startswith("-"):
                known = re.findall(r"--[a-z][\w-]*", self.format_help())
                negated = [f"--no-{flag[2:]}" for flag in known if self._is_boolean(flag)]
                raise unknown("flag", word.partition("=")[0], [*known, *negated])
        for word in self.unread:
            hint = ". A value needs its flag, as in --env ID" if "env" in self._fields else ""
            self.error(f"Unexpected {word!r}{hint}")
        return flags

    def read_values(self) -> argparse.Namespace:
        """Return every argument and flag, with each field parsed or at its default."""
        flags = self.read()
        for name, (field, _) in self._fields.items():
            flags[name] = parse_value(name, field, flags.get(name, field.default))
        return argparse.Namespace(**{"env_params": {}} | flags)

    def _normalized(self) -> list[str]:
        """Return the words in the form that argparse takes as they were meant."""
        words: list[str] = []
        for word in self.words:
            flag = words[-1] if words and re.fullmatch(r"--[\w-]+", words[-1]) else ""
            # It would take -1e-3 and -info/cost for other flags.
            if flag and re.match(r"-(\.?\d|\w+/|return$)", word):
                words[-1] += f"={word}"
                continue
            if self._is_boolean(flag) and os.path.exists(word):  # A folder, not this flag's value.
                words[-1] += "=true"
            words.append(re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word))
        return words

    def _is_boolean(self, flag: str) -> bool:
        name = flag[2:].replace("-", "_")
        return name in self._fields and self._fields[name][1].metavar == "BOOL"


def _help(field: Field, default: object) -> str:
    text = field.help
    if field.choices:
        text += f" One of {', '.join(map(str, field.choices))}."
    if default is not None and default is not dataclasses.MISSING:
        text += f" [{show(default).strip('[]')}]"
    return text.replace("%", "%%")


def _assignment(text: str) -> tuple[str, PyTree]:
    name, equals, value = text.partition("=")
    if not equals:
        raise JaxrlError(f"Expected NAME=VALUE, not {text!r}.")
    name = name.strip().replace("-", "_")
    return name, parse_env_param(name, value)
