"""The typed configuration: defaults, then a TOML file, then `--set key=value`."""

import difflib
import tomllib
import typing
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tollspark.errors import InputError
from tollspark.settings import Settings
from tollspark.store.files import file_system


class Config(Settings):
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides every sample and fold."""


def load_config(path: str | None = None, overrides: Sequence[str] = ()) -> Config:
    """Read a TOML file, if one is given, and apply `key=value` overrides to it."""
    values = _read_toml(path) if path else {}
    for override in overrides:
        _apply(values, override)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        origin = " or ".join(filter(None, [path, "--set" if overrides else None]))
        problems = " ".join(dict.fromkeys(map(_explain, error.errors())))
        raise InputError(f"Bad configuration in {origin}. {problems}") from None


def _read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file_system(path).read(path).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read the configuration {path}: {error.strerror or 'no such file'}. Check the path."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that place, and save the file as UTF-8.") from None


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set {override} has no value. Write it as key=value, such as --set seed=7.")
    *sections, name = key.strip().split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {key}: {section} is not a section. Set it as a whole, or in a --config file.")
    try:
        values[name] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        values[name] = text


def known_keys(model: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    """Every section and key, in dotted form."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += known_keys(kind, f"{prefix}{name}.")
    return keys


def _nearest_key(typed: str) -> str:
    def likeness(key: str) -> float:
        whole = difflib.SequenceMatcher(None, typed, key).ratio()
        # A right name in the wrong section is as common as a misspelling.
        return whole + difflib.SequenceMatcher(None, typed.split(".")[-1], key.split(".")[-1]).ratio()

    return max(known_keys(), key=likeness)


def _explain(problem: Any) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        value = problem["input"]
        while isinstance(value, dict) and len(value) == 1:
            ((name, value),) = value.items()
            key += f".{name}"
        return f"There is no key `{key}`; the nearest is `{_nearest_key(key)}`."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{key}`: {message}." if key else f"{message}."
