"""Python's repr of containers and of objects, which instrumentations record where JSON fails them. Nothing is run."""

from __future__ import annotations

import ast
import re
from typing import Any

_LONGEST = 500_000
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_STRING_OR_ANGLED = re.compile(rf"({_STRING})|<[\w.]+: ({_STRING})>|<(?:[^<>]|<[^<>]*+>)*+>")
_STRING_OR_NEXT_FIELD = re.compile(rf"({_STRING})|(?<![,(]) (?=\w+=)")
_CONSTRUCTOR = re.compile(r"[A-Z]\w*\(\s*\w+=")
_FIELDS = re.compile(r"[a-z_]+=['\"\[{<A-Z]")
_STRAY_ESCAPE = re.compile(r"\\[^\\'\"nrtxuU]")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def object_in(text: str) -> Any:
    """An object's fields as a dict, from `Class(a=1)` or Pydantic's `a=1 b=2`. Any other text comes back as it is."""
    if _CONSTRUCTOR.match(text):
        return value_in(text)
    if _FIELDS.match(text) and len(text) <= _LONGEST:
        source = "dict(" + _STRING_OR_NEXT_FIELD.sub(lambda match: match[1] or ",", text) + ")"
        return text if (value := value_in(source)) is source else value
    return text


def value_in(text: str) -> Any:
    # The parser would warn on stderr about an escape that no repr holds.
    if len(text) > _LONGEST or _STRAY_ESCAPE.search(text.replace("\\\\", "")):
        return text
    source = _STRING_OR_ANGLED.sub(lambda match: match[1] or match[2] or "None", text) if "<" in text else text
    try:
        return _value(ast.parse(source, mode="eval").body)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


def _value(node: ast.expr | None) -> Any:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_value(element) for element in node.elts]
    if isinstance(node, ast.Dict):
        return {str(_value(key)): _value(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call):
        if node.args and not node.keywords:
            return ast.unparse(node)
        fields = {(field.arg or "").lstrip("_"): _value(field.value) for field in node.keywords}
        return {"type": _type_name(ast.unparse(node.func))} | fields
    if node is None:
        raise ValueError("not a repr")
    return ast.literal_eval(node)


def _type_name(class_name: str) -> str:
    """`ToolCallPart` is a `tool_call`, and `HumanMessage` a `human`."""
    return re.sub(r"_(part|block|content|message)$", "", _WORD_START.sub("_", class_name).lower())
