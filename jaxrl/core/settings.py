"""Hyperparameters that are declared once and are then checked, documented and traceable."""

import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import flax.linen
import jax
import jax.numpy as jnp

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError, explained, match, unknown
from jaxrl.core.types import PyTree

# The type of a field that holds an object of the user's, such as a network, or None.
Code = Annotated[Any, "code"]


class Default(int):
    """A count that comes from a preset or a default. Arithmetic makes it a plain int."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Scheduled:
    """A hyperparameter that follows a function of the number of gradient steps, as in Optax."""

    function: Callable[[Any], Any]

    def __call__(self, count: jax.typing.ArrayLike) -> jax.Array:
        return jnp.asarray(self.function(count), jnp.float32).reshape(())

    def __str__(self) -> str:
        """Some of its values, which tell it from another in a run's identity."""
        with jax.ensure_compile_time_eval():
            shown = (
                f"{n:g}: {float(self(jnp.int32(n))):.4g}" for n in (0, 1e2, 1e3, 1e4, 1e5, 1e6)
            )
            return f"schedule({', '.join(shown)})"


# Given an instance, returns why one of its fields has no effect, or None if it has.
Condition = Callable[[Any], str | None]


def setting(
    default: Any,
    help: str,
    low: float = 0,
    high: float = 1e9,
    *,
    used: Condition | None = None,
    check: Callable[[Any], None] | None = None,
    schedule: bool = False,
) -> Any:
    """Declare a field with its help text and, for numbers, its inclusive range.

    `used` says when the field has any effect, as `when` does. A sweep over it is refused otherwise.
    `check` is called with each new instance, and raises if the field does not go with the others.
    With `schedule`, an Optax schedule may stand for the number.
    """
    declared = dict(help=help, low=low, high=high, used=used, cross_check=check, schedule=schedule)
    metadata = {name: value for name, value in declared.items() if value is not None}
    return dataclasses.field(default=default, metadata=metadata)


def when(**wanted: object) -> Condition:
    """Return the condition that each named field has some value, or one of a tuple of values."""

    def unmet(settings: Settings) -> str | None:
        for name, value in wanted.items():
            allowed = value if isinstance(value, tuple) else (value,)
            if getattr(settings, name) not in allowed:
                return f"unless {name} is {' or '.join(map(values.show, allowed))}"
        return None

    return unmet


class Field(NamedTuple):
    """One declared field of a `Settings` class."""

    type: Any
    default: Any
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    pytree_node: bool | None = None  # As `flax.struct.field` sets it. By default the type decides.
    used: Condition | None = None
    cross_check: Callable[[Any], None] | None = None
    schedule: bool = False

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def static(self) -> bool:
        """Whether the field fixes a shape or a branch, so that a new value recompiles."""
        return is_static(self.type) if self.pytree_node is None else not self.pytree_node

    def check(self, name: str, value: object) -> Any:
        if len(kinds := _alternatives(self.type)) == 2 and types.NoneType in kinds:
            (kind,) = kinds - {types.NoneType}
            return None if value is None else self._replace(type=kind).check(name, value)
        if self.schedule and callable(value):
            value = value if isinstance(value, Scheduled) else Scheduled(value)
            with explained(f"The schedule for {name}"), jax.ensure_compile_time_eval():
                jax.eval_shape(value, jnp.int32(0))
                values.real(f"{name} at step 0", value(jnp.int32(0)), self.low, self.high)
                first, late = value(jnp.int32(1)), value(jnp.int32(10**9))
                if not isinstance(late, jax.core.Tracer) and late > 1e8 * first > 0 and late > 10:
                    raise JaxrlError(
                        f"The schedule for {name} grows without bound. It is given the number of "
                        "gradient steps, not the share of training that remains."
                    )
            return value
        if self.type is float:
            return values.real(name, value, self.low, self.high)
        if self.type is int:
            count = values.whole(name, value, self.low, self.high)
            return Default(count) if isinstance(value, Default) else count
        if self.type is bool:
            return values.flag(name, value)
        if self.type == tuple[int, ...]:
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(values.whole(name, item, self.low, self.high) for item in items)
        if self.choices and all(isinstance(choice, str) for choice in self.choices):
            return match(name, value, self.choices)
        if self.choices and value not in self.choices:
            raise unknown(name, value, map(str, self.choices))
        return tuple(value) if self.static and isinstance(value, list) else value


def _alternatives(kind: Any) -> set[Any]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return set(typing.get_args(kind)) if is_union else {kind}


def is_static(kind: Any) -> bool:
    """Return whether a type's values hold no float and no array."""
    origin = typing.get_origin(kind) or kind
    if kind == Code or origin in (Literal, abc.Callable, type):
        return True
    if origin in (typing.Union, types.UnionType, tuple, list, frozenset, abc.Sequence):
        parts = [part for part in typing.get_args(kind) if part is not Ellipsis]
        return bool(parts) and all(map(is_static, parts))
    static = int, str, enum.Enum, types.NoneType, flax.linen.Module
    return isinstance(kind, type) and issubclass(kind, static)


def check_overrides(cls: type) -> None:
    """Raise for a new default without a type, which a dataclass would silently ignore."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    inherited = vars(cls).keys() & {field.name for field in fields}
    for name in inherited - inspect.get_annotations(cls).keys():
        if not isinstance(value := vars(cls)[name], property):
            raise JaxrlError(
                f"To change the default of {name} in {cls.__name__}, give it a type, as in "
                f"`{name}: {type(value).__name__} = {value!r}`."
            )


def fields_of(cls: type) -> dict[str, Field]:
    """Return a `Settings` class's fields. One that only changes a default inherits the rest."""
    return _declared_fields(cls)


@functools.cache
def _declared_fields(cls: type) -> dict[str, Field]:
    hints, fields = typing.get_type_hints(cls, include_extras=True), {}
    for field in dataclasses.fields(cls):
        declared: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            if inherited := getattr(base, "__dataclass_fields__", {}).get(field.name):
                declared |= {k: v for k, v in inherited.metadata.items() if k in Field._fields}
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        fields[field.name] = Field(hints[field.name], default, **declared)
    return fields


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """A frozen dataclass that is a pytree: floats are leaves, what fixes a shape is static.

    It differs from `flax.struct` in one way. Values are checked when a person builds one, and
    not when JAX does, for JAX fills pytrees with placeholders that no check would pass.
    """

    def __init_subclass__(cls) -> None:
        check_overrides(cls)
        dataclasses.dataclass(frozen=True, kw_only=True, init=False)(cls)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    # The fields that were given, and where the others came from. JAX's copies forget both.
    chosen: ClassVar[frozenset[str]] = frozenset()
    default_source: ClassVar[Literal["class", "preset"] | None] = None
    preset_fields: ClassVar[frozenset[str]] = frozenset()
    # These take the place of the class's defaults on a simulator outside JAX.
    simulator_defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, **given: object) -> None:
        vars(self)["default_source"] = "class"
        self._fill(given, chosen=given)

    @classmethod
    def with_defaults(cls, defaults: dict[str, Any], **given: object) -> Self:
        """Return an instance for which `defaults`, such as a preset, stand in for the class's."""
        self = object.__new__(cls)
        vars(self).update(default_source="preset", preset_fields=frozenset(defaults))
        self._fill(defaults | given, chosen=given)
        return self

    def for_simulators(self) -> Self:
        """Return a copy with `simulator_defaults` where no user, preset or subclass has decided."""
        if self.default_source is None:
            return self
        subclasses = itertools.takewhile(
            lambda cls: "simulator_defaults" not in vars(cls), type(self).__mro__
        )
        decided = self.chosen.union(self.preset_fields, *map(inspect.get_annotations, subclasses))
        changes = {n: v for n, v in self.simulator_defaults.items() if n not in decided}
        copied = copy.copy(self)
        copied._fill(values.own_fields(self) | changes, self.chosen)
        return copied

    @property
    def ignored_fields(self) -> dict[str, str]:
        """The fields that the others leave without effect, and why."""
        conditions = ((name, field.used) for name, field in fields_of(type(self)).items())
        return {name: reason for name, used in conditions if used and (reason := used(self))}

    def check(self) -> None:
        """Raise if the fields, each valid alone, do not go together."""

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        copied = copy.copy(self)
        copied._fill(values.own_fields(self) | changes, chosen={*self.chosen, *changes})
        return copied

    def _fill(self, given: dict[str, Any], chosen: Iterable[str]) -> None:
        fields = fields_of(type(self))
        for name in given.keys() - fields.keys():
            raise unknown(f"{type(self).__name__} field", name, fields)
        for name, field in fields.items():
            if (value := given.get(name, field.default)) is dataclasses.MISSING:
                raise JaxrlError(f"{type(self).__name__} needs a value for {name}.")
            vars(self)[name] = field.check(name, value)
        vars(self)["chosen"] = frozenset(chosen)
        for field in fields.values():
            if field.cross_check:
                field.cross_check(self)
        self.check()

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        fields = fields_of(type(self)).items()
        leaves = [(jax.tree_util.GetAttrKey(n), vars(self)[n]) for n, f in fields if not f.static]
        return leaves, tuple((n, vars(self)[n]) for n, f in fields if f.static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: PyTree) -> Self:
        names = [name for name, field in fields_of(cls).items() if not field.static]
        self = object.__new__(cls)
        vars(self).update(static, **dict(zip(names, leaves, strict=True)))
        return self
