"""Hyperparameters that are declared once and are then checked, documented and traceable."""

import dataclasses
import functools
import math
import typing
from typing import Annotated, Any, Literal, NamedTuple, Self, dataclass_transform

import jax

from jaxrl.core import values
from jaxrl.core.errors import match, unknown

# The type of a field that holds an object of the user's, such as a network, or None.
Code = Annotated[Any, "code"]


def setting(default: Any, help: str, low: float = 0, high: float = 1e9) -> Any:
    """Declare a field with its help text and, for numbers, its inclusive range."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high})


class Field(NamedTuple):
    """One declared field of a `Settings` class."""

    type: Any
    default: Any
    help: str = ""
    low: float = -math.inf
    high: float = math.inf

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def static(self) -> bool:
        """Whether the field fixes a shape or a branch, so that a new value recompiles."""
        return self.type in (int, bool, str, tuple[int, ...], Code) or bool(self.choices)

    def check(self, name: str, value: Any) -> Any:
        if self.type is float:
            return values.real(name, value, self.low, self.high)
        if self.type is int:
            return values.whole(name, value, self.low, self.high)
        if self.type is bool:
            return values.flag(name, value)
        if self.type == tuple[int, ...]:
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(values.whole(name, item, self.low, self.high) for item in items)
        return match(name, value, self.choices) if self.choices else value


def fields_of(cls: type) -> dict[str, Field]:
    """Return a `Settings` class's fields. One that only changes a default inherits the rest."""
    return _declared_fields(cls)


@functools.cache
def _declared_fields(cls: type) -> dict[str, Field]:
    types, fields = typing.get_type_hints(cls, include_extras=True), {}
    for field in dataclasses.fields(cls):
        declared: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            if inherited := getattr(base, "__dataclass_fields__", {}).get(field.name):
                declared |= {k: v for k, v in inherited.metadata.items() if k in Field._fields}
        fields[field.name] = Field(types[field.name], field.default, **declared)
    return fields


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """A frozen dataclass that is a pytree: floats are leaves, what fixes a shape is static.

    It differs from `flax.struct` in one way. Values are checked when a person builds one, and
    not when JAX does, for JAX fills pytrees with placeholders that no check would pass.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, init=False)(cls)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __init__(self, **given: Any) -> None:
        fields = fields_of(type(self))
        for name in given.keys() - fields.keys():
            raise unknown(f"{type(self).__name__} field", name, fields)
        for name, field in fields.items():
            vars(self)[name] = field.check(name, given.get(name, field.default))
        self.check()

    def check(self) -> None:
        """Raise if the fields, each valid alone, do not go together."""

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return type(self)(**vars(self) | changes)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        fields = fields_of(type(self)).items()
        leaves = [(jax.tree_util.GetAttrKey(n), vars(self)[n]) for n, f in fields if not f.static]
        return leaves, tuple((n, vars(self)[n]) for n, f in fields if f.static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Any) -> Self:
        names = [name for name, field in fields_of(cls).items() if not field.static]
        self = object.__new__(cls)
        vars(self).update(static, **dict(zip(names, leaves, strict=True)))
        return self
