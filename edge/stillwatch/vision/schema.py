"""Base classes and validators for settings and fitted values that are stored in files."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

MAX_NAME_LENGTH = 64
"""Maximum number of characters in a name, which becomes part of MQTT topics and filenames."""
FORBIDDEN_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
"""Unicode categories of control characters, surrogates and line breaks."""
FORBIDDEN_CHARACTERS = re.compile(r"[/+#\u202a-\u202e\u2066-\u2069\ufdd0-\ufdef\ufeff]")
"""MQTT's separator and wildcards, bidirectional overrides, a block of noncharacters, and the byte order mark."""


class FrozenModel(BaseModel):
    """Immutable pydantic model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True, populate_by_name=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )


class SettingsModel(FrozenModel):
    """Base class of user-edited settings. Keys are case-insensitive, and a null value selects the default."""

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, raw_value: object) -> object:
        return normalise_keys(raw_value, cls.model_fields)


def to_lowercase(raw_value: object) -> object:
    """Return `raw_value` in lowercase if it is a string, and otherwise unchanged."""
    return raw_value.lower() if isinstance(raw_value, str) else raw_value


def normalise_keys(raw_value: object, valid_names: Iterable[str]) -> object:
    """Return the mapping `raw_value` with lowercase keys and without None values.

    Raise `ValueError` for a duplicate key or one not in `valid_names`. None becomes `{}`; other types are unchanged.
    """
    if not isinstance(raw_value, dict):
        return {} if raw_value is None else raw_value
    values_by_name = {}
    names = list(valid_names)
    for key, value in raw_value.items():
        name = key.lower()
        if name not in names:
            # A YAML syntax error can turn a URL or a password into a key, which must not be printed.
            key_description = repr(key) if re.fullmatch(r"[\w -]{1,40}", key) else "a key"
            raise ValueError(f"{key_description} is unknown. {suggest_name(name, names)}")
        if name in values_by_name:
            raise ValueError(f"{name} is given twice. Remove one")
        values_by_name[name] = value
    return {name: value for name, value in values_by_name.items() if value is not None}


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `name` in `valid_names`, or with all of them if none is close."""
    names = list(valid_names)
    close_matches = difflib.get_close_matches(name, names, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]}?"
    return f"Use one of: {', '.join(names) or '(none is defined)'}"


def _is_valid_character(character: str) -> bool:
    """Return True if `character` may appear in a name.

    `str.isprintable` rejects joiners, which Persian and emoji need, and any character newer than this Python.
    """
    is_noncharacter = ord(character) & 0xFFFE == 0xFFFE
    is_control = unicodedata.category(character) in FORBIDDEN_CATEGORIES
    return not (is_noncharacter or is_control or FORBIDDEN_CHARACTERS.match(character))


def _validate_name(text: str) -> str:
    # Editors store accents in either NFC or NFD, and both must map to the same topic.
    name = unicodedata.normalize("NFC", text)
    is_visible = any(unicodedata.category(character) != "Cf" for character in name)
    if not is_visible or len(name) > MAX_NAME_LENGTH or not all(map(_is_valid_character, name)):
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} printable characters, and no /, + or #")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]
"""NFC-normalised string that is valid as one level of an MQTT topic."""
