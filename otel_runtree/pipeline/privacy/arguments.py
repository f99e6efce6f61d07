"""Masking of a call's arguments, which must not show what the text of the same call hides."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.values import as_json
from otel_runtree.pipeline.privacy.masking import WITHHELD, Masker


def masked_arguments(arguments: Any, masker: Masker, masked_text: str | None) -> Any:
    """`masked_text` is the call's text, if masking changed it.

    A rule may match only in the text, as `pin=\\d+` does in `unlock(pin=1234)`. So a value that the masked text no
    longer holds is withheld, and an entry whose key it no longer holds is left out.
    """
    masked = masker.value(arguments)
    return masked if masked_text is None else _shown_in(masked, masked_text)


def _shown_in(value: Any, text: str, label: str = "") -> Any:
    if isinstance(value, dict):
        shown = (key for key in value if key in text or as_json(key) in text)
        return {key: _shown_in(value[key], text, key) for key in shown}
    if isinstance(value, list):
        return [_shown_in(part, text) for part in value]
    written = as_json(value)
    # A short value may also stand elsewhere in the text, so it is looked for beside its key.
    forms = (f"{label}={written}", f"{as_json(label)}: {written}") if label else (written,)
    is_mask = isinstance(value, str) and value.startswith("[REDACTED:") and value.find("]") == len(value) - 1
    return value if value is None or is_mask or any(form in text for form in forms) else WITHHELD
