"""Errors that the user can correct."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Invalid input or environment. The message is one line that gives the cause and then the fix."""


class UnreadableImageError(UserError):
    """One image cannot be used. A job of many images continues without it."""


class ImageTooLargeError(UnreadableImageError):
    """An image exceeds a documented size limit, and was rejected before decoding."""


class DataLeakageError(UserError):
    """The initial weights were trained on every row of the split that should evaluate them."""


class TrainingStoppedError(UserError):
    """Training saved its state and stopped because of a signal."""


def make_unknown_name_error(category: str, value: object, valid_names: Iterable[str]) -> UserError:
    """Returns the error for a `value` that is not in `valid_names`. `category` is a noun, such as "format"."""
    names = list(valid_names)
    matches = difflib.get_close_matches(str(value), names, n=1)
    suggestion = f" Did you mean '{matches[0]}'?" if matches else ""
    if matches and len(names) > 12:
        return UserError(f"Unknown {category} '{value}': did you mean '{matches[0]}'?")
    return UserError(f"Unknown {category} '{value}': use one of {', '.join(names)}.{suggestion}")


def describe_error(error: Exception) -> str:
    """Returns one line for any exception, with its type unless it is a UserError."""
    message = " ".join(str(error).split())
    return message if isinstance(error, UserError) else f"{type(error).__name__}: {message}".removesuffix(": ")
