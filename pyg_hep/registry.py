"""Tables of named parts, such as backbones, which a user can add to.

A config or a model file holds only a part's name. It can select an installed entry point, but no
other code.
"""

from collections.abc import Mapping
from functools import partial
from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, PlainValidator, TypeAdapter, model_validator

from pyg_hep.settings import Settings

__all__ = ["DesignChoice", "Registry", "registered_parts", "restore_parts"]


_PARTS: dict[str, dict[str, Any]] = {}


class Registry[Part]:
    """The subclasses of `base` that configs can name. Each has a `name` and a `Config`.

    Args:
        kind: What a part is called, as in `register_backbone`.
        base: The class that declares their interface.
        group: The entry point under which installed packages list theirs.
    """

    def __init__(self, kind: str, base: type, group: str) -> None:
        self.kind = kind
        self._base = base
        self._group = group
        self._parts: dict[str, type[Part]] = _PARTS.setdefault(group, {})

    def register(self, part: type[Part]) -> type[Part]:
        """Add a class. It may replace an earlier version of itself, as in a notebook."""
        if not (isinstance(part, type) and issubclass(part, self._base)):
            raise TypeError(f"expected a subclass of {self._base.__name__}, got {part!r}")
        name = vars(part).get("name")
        if not (isinstance(name, str) and name.isidentifier()):
            raise TypeError(f"expected {part.__name__}.name to be one word, got {name!r}")
        earlier = self._parts.get(name, part)
        if earlier.__qualname__ != part.__qualname__ or _is_ours(earlier) != _is_ours(part):
            raise ValueError(f"the {self.kind} {name} is {earlier.__name__} already; rename yours")
        self._parts[name] = part
        return part

    def __getitem__(self, name: str) -> type[Part]:
        if name not in self._parts:
            for point in entry_points(group=self._group, name=name):
                self.register(point.load())
        if name not in self._parts:
            raise ValueError(
                f"there is no such setting or {self.kind} (registered: "
                f"{', '.join(self.names()) or 'none'}); if it is your own, import the file "
                f"that calls register_{self.kind}, or give that file as --plugin"
            )
        return self._parts[name]

    def names(self) -> list[str]:
        """Of the parts that are registered so far."""
        return sorted(self._parts)

    def checked(self, sections: Mapping[str, Any]) -> dict[str, Any]:
        """For a validator: each section of a config as the `Config` of the part that it names."""
        checked: dict[str, Any] = {}
        for name, section in sections.items():
            # As a dictionary, so that a message gives the section's name before its cause.
            check = PlainValidator(partial(self._section, name))
            checked |= TypeAdapter(dict[str, Annotated[Any, check]]).validate_python(
                {name: section}
            )
        return checked

    def _section(self, name: str, values: Any) -> Settings:
        part: Any = self[name]
        return part.Config.model_validate(values)


class DesignChoice(Settings):
    """A config with one section, such as `hybrid`, that names a part and holds its settings."""

    model_config = ConfigDict(extra="allow")
    designs: ClassVar[Registry]

    @property
    def design_name(self) -> str:
        """The name of that section."""
        return next(iter(self.model_extra or {}))

    @property
    def design_class(self) -> Any:
        """The class that is registered under that name."""
        return self.designs[self.design_name]

    @property
    def design_config(self) -> Any:
        """That section, as the class's `Config`."""
        return getattr(self, self.design_name)

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        given = {name: own for name, own in (self.model_extra or {}).items() if own is not None}
        sections = self.designs.checked(given)
        if len(sections) != 1:
            raise ValueError(
                f"expected exactly one {self.designs.kind}, such as {self.designs.names()[0]}, "
                f"but got {' and '.join(sections) or 'none'}"
            )
        object.__setattr__(self, "__pydantic_extra__", sections)
        return self


def registered_parts() -> dict[str, dict[str, Any]]:
    """The user's own parts, for `restore_parts` in a worker process."""
    return {
        group: {name: part for name, part in parts.items() if not _is_ours(part)}
        for group, parts in _PARTS.items()
    }


def restore_parts(registered: Mapping[str, Mapping[str, Any]]) -> None:
    """Register what `registered_parts` gave in another process."""
    for group, parts in registered.items():
        _PARTS.setdefault(group, {}).update(parts)


def _is_ours(part: type) -> bool:
    return part.__module__.startswith("pyg_hep.")
