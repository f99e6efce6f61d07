"""Loads the table that genai-prices bundles, one provider at a time and without importing that package.

An import would cost an agent 16 MB and stop its threads for tens of milliseconds. The package brings in Pydantic and an
HTTP client, which it needs only to fetch a newer table, and its table is one Python expression of 2 MB.

So its own code and data are run here as private copies, with two differences: Pydantic is left out, and a provider's
models are evaluated when they are first needed. Anything here may raise if a later release is laid out in another way,
and `table.py` then imports the package after all.
"""

from __future__ import annotations

import builtins
import re
import sys
import threading
import zlib
from collections import UserList
from collections.abc import Sequence
from functools import cache, cached_property
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genai_prices.types import Provider

PACKAGE = "genai_prices"
# The table is formatted code, so indentation shows where a provider's long lists, and their elements, begin and end.
_LIST_START, _LIST_END = re.compile(rb"\n {8}(?:models|extractors)=(?=\[\n)"), b"\n        ]"
_ELEMENT_START = re.compile(rb"\n {12}(?=\w)")


@cache
def providers() -> list[Provider]:
    source = _file("data").read_bytes()
    lists: list[_DeferredList] = []
    namespace: dict[str, Any] = {"__builtins__": _BUILTINS, "deferred_lists": lists}
    outline, done = [], 0
    while found := _LIST_START.search(source, done):
        outline += [source[done : found.end()], b"deferred_lists[%d]" % len(lists)]
        end = source.index(_LIST_END, found.end())
        lists.append(_DeferredList(source[found.end() + len("[") : end], namespace))
        done = end + len(_LIST_END)
    exec(b"".join([*outline, source[done:]]), namespace)
    return list(namespace["providers"])


class _DeferredList(UserList[Any]):
    """A list that is compressed source code until it is read."""

    def __init__(self, source: bytes, namespace: dict[str, Any]) -> None:
        self._source, self._namespace = zlib.compress(source, 1), namespace

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        # The compiler holds the GIL, so it gets one element at a time.
        pieces = _ELEMENT_START.split(zlib.decompress(self._source))
        return [element for piece in pieces for element in eval(b"[%b\n]" % piece, self._namespace)]


def _file(module: str) -> Path:
    spec = find_spec(PACKAGE)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(PACKAGE)
    return Path(spec.origin).with_name(f"{module}.py")


@cache
def _private_copy(name: str) -> ModuleType:
    # A dataclass looks its module up while it is defined. Two threads may be here at once, so each has its own name.
    spec = spec_from_file_location(f"{__name__}.{name}_{threading.get_ident()}", _file(name))
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    vars(module)["__builtins__"] = _BUILTINS
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules[spec.name]
    return module


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    """What an `import` statement does inside the private copies."""
    package, _, module = (f"{PACKAGE}.{name}" if level else name).partition(".")
    if package == "pydantic":
        return _NO_PYDANTIC
    if package != PACKAGE:
        return builtins.__import__(name, globals, locals, fromlist, level)
    return _private_copy(module) if module else SimpleNamespace(**{one: _private_copy(one) for one in fromlist})


# These only describe how to validate a fetched table. Any other use of Pydantic raises AttributeError.
_NO_PYDANTIC = SimpleNamespace(
    **dict.fromkeys(("ConfigDict", "Discriminator", "Field", "Tag", "TypeAdapter"), lambda *_, **__: None)
)
_BUILTINS = vars(builtins) | {"__import__": _import}
