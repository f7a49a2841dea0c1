"""Exceptions that are internal to a fit."""


class InsufficientDataError(Exception):
    """One stage has too little data to be fitted. The others are still written. The message gives cause and remedy."""
