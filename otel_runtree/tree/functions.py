"""A setting whose value is a Python function."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any


def function(given: object) -> Callable[..., Any]:
    """The function itself or, from a flag or a variable, `module:name`."""
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"{error}; write module:function, with the module's folder on PYTHONPATH") from None
    if not callable(given):
        raise ValueError("it is not a function; write module:function")
    return given
