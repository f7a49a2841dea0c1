"""One-line formatting of user-correctable errors."""

import re

from pydantic import ValidationError

_MESSAGES_BY_ERROR_TYPE = {
    "missing": "this key is required. Add it",
    "model_type": "write this as keys with values, one to a line",
    "dict_type": "write this as names with values, one to a line",
}


class StillwatchError(Exception):
    """User-correctable error. Its message is one line with the cause and the remedy, and contains no secret."""


def format_validation_error(error: ValidationError) -> str:
    """Return the key and the problem of the first failure in `error`, omitting the value, which may be a password."""
    parts = (str(part) for part in error.errors()[0]["loc"] if part != "[key]")
    key_path = ".".join("..." if re.search(r"[:@\n]", part) else part for part in parts)
    message = format_validation_problem(error)
    return f"{key_path}: {message}" if key_path else message


def format_validation_problem(error: ValidationError) -> str:
    """Return the problem of the first failure in `error`, with neither its key nor its value."""
    problem = error.errors()[0]
    message = _MESSAGES_BY_ERROR_TYPE.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    if problem["type"] == "too_long":
        message = f"it may hold at most {problem['ctx']['max_length']} entries. Remove some"
    return message + ("" if message.endswith("?") else ".")


def format_error(error: StillwatchError | OSError) -> str:
    """Return the one-line message that a command prints for `error`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Output'}: {error.strerror}. Check the path, its permissions and the free space."
    return str(error)
