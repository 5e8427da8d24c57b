"""The base of every config: immutable, typed, and strict about its keys."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pyg_hep.errors import InputError

__all__ = ["Settings", "require_multiple"]


class Settings(BaseModel):
    """A group of settings. Reading one imports and runs nothing that it names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def require_one_of(self, *names: str) -> None:
        """For a validator: exactly one of these settings must be given."""
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"expected exactly one of {', '.join(names)}")

    @classmethod
    def read(cls, values: Any, source: object) -> Self:
        """Check plain values, or raise an `InputError` that names `source` and the bad key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = sorted(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            key = ".".join(map(str, problems[0]["loc"])) or "the top level"
            cause = problems[0]["msg"].removeprefix("Value error, ")
            if problems[0]["type"] == "extra_forbidden":
                cause = "there is no such setting"
            raise InputError(f"{source}: {key}: {cause[0].lower()}{cause[1:]}") from None


def require_multiple(number: int, factor: int, number_name: str, factor_name: str) -> None:
    """For a validator: one setting must divide another."""
    if number % factor:
        raise ValueError(f"{number_name} ({number}) must be a multiple of {factor_name} ({factor})")
