"""What a search varies, and how its values enter a config."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyg_hep.errors import InputError
from pyg_hep.train.config import Range, RunConfig, SweepConfig

__all__ = ["Space", "checked_space", "suggest", "values_of", "with_values"]

_RATE_FACTOR = 4

Space = Mapping[str, Range | list[Any]]


def checked_space(config: RunConfig, plan: SweepConfig) -> Space:
    """The config's space or the default one, with every value tried on the config first."""
    space = dict(plan.space)
    if not space:
        model = getattr(config, config.model_section)
        if config.training.init is None:
            section = f"{config.model_section}.{model.design_name}"
            for key, values in model.design_class.search_space.items():
                space[f"{section}.{key}"] = list(values)
        rates = ["learning_rate"]
        if config.training.optimizer == "muon":
            rates.append("muon_rate")
        for name in rates:
            rate = getattr(config.training, name)
            space[f"training.{name}"] = Range(low=rate / _RATE_FACTOR, high=rate * _RATE_FACTOR)
    for key, options in space.items():
        if config.training.init is not None and not key.startswith("training."):
            raise InputError(
                f"sweep.space: {key}: cannot vary, since training.init sets the design"
            )
        for value in (options.low, options.high) if isinstance(options, Range) else options:
            with_values(config, {key: value})
        if isinstance(options, Range) and options.low < options.high:
            with suppress(InputError):  # a setting that takes only whole numbers keeps its range
                with_values(config, {key: min(options.low + 0.5, options.high)})
                space[key] = options.model_copy(update={"low": float(options.low)})
    return space


def with_values(config: RunConfig, values: Mapping[str, Any]) -> RunConfig:
    """The config, with a value for each dotted key."""
    plain = config.model_dump(exclude_none=True)
    for key, value in values.items():
        *parents, name = key.split(".")
        section = plain
        for parent in parents:
            if not isinstance(section := section.get(parent, 0), dict):
                raise InputError(f"sweep.space: {key}: the config has no section {parent}")
        section[name] = copy.deepcopy(value)
    return RunConfig.read(plain, "sweep.space")


def suggest(trial: Any, key: str, options: Range | list[Any]) -> Any:
    """A trial's value. Optuna stores only plain choices, so it chooses among their texts."""
    if not isinstance(options, Range):
        texts = [str(option) for option in options]
        return options[texts.index(trial.suggest_categorical(key, texts))]
    whole = isinstance(options.low, int) and isinstance(options.high, int)
    draw = trial.suggest_int if whole else trial.suggest_float
    return draw(key, options.low, options.high, log=options.log)


def values_of(trial: Any, space: Space) -> dict[str, Any]:
    """What a finished trial was given."""
    import optuna

    return {k: suggest(optuna.trial.FixedTrial(trial.params), k, own) for k, own in space.items()}
