"""The user's own price file."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from otel_runtree.prices.rates import Rates, Schedule
from otel_runtree.settings import SettingError

_Dollars = Annotated[float, Meta(ge=0, le=1e9)]
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class OwnPrices:
    def __init__(self, file: Path) -> None:
        try:
            text = file.expanduser().read_text("utf-8-sig")
            decode: Any = msgspec.toml.decode if file.suffix.lower() == ".toml" else msgspec.json.decode
            models = decode(text, type=dict[str, Any])
            self._schedules = {name.lower(): _schedule(name, stated) for name, stated in models.items()}
        except OSError as error:
            raise SettingError(f"cannot read the price file {file}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise SettingError(f"cannot use the price file {file} (UTF-8 JSON, or TOML if so named): {error}") from None

    def find(self, model: str, provider: str) -> Schedule | None:
        """The most exact entry wins; then the first pattern in the file."""
        bare = model.rpartition("/")[2]
        spellings = (f"{provider}/{model}", model, bare, _DATE.sub("", model), _DATE.sub("", bare))
        exact = [name for name in spellings if name in self._schedules]
        matches = exact or [key for key in self._schedules if any(fnmatchcase(name, key) for name in spellings)]
        return self._schedules[matches[0]] if matches else None


def _schedule(model: str, stated: object) -> Schedule:
    try:
        rates = msgspec.convert(stated, dict[str, _Dollars])
    except msgspec.ValidationError as error:
        nested = isinstance(stated, dict) and any(isinstance(value, dict) for value in stated.values())
        hint = "; in TOML, a name with a dot needs quotes" if nested else ""
        raise ValueError(f"{model!r} must map rate names to dollars: {error}{hint}") from None
    if unknown := sorted(rates.keys() - Rates.__struct_fields__):
        raise ValueError(f"{model!r} has the rate {unknown[0]!r}; the rates are {', '.join(Rates.__struct_fields__)}")
    if missing := sorted({"input", "output"} - rates.keys()):
        raise ValueError(f"{model!r} lacks the rate {missing[0]!r}")
    return Schedule([[[Rates.of(rates)]]])
