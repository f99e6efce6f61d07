"""Finds credentials by the name that they are assigned to, as in `DB_PASSWORD=…`, `"token": "…"` or `--api-key …`.

Coding agents read source code, where the same names hold variables, calls and types, and those must stay readable. So
a pattern only finds a name with a value, and `_is_credential` then judges the pair:

| The name                                            | The value is a credential if it is                     |
|-----------------------------------------------------|--------------------------------------------------------|
| says password                                       | anything but code or a placeholder                     |
| says secret, or is like `api_key` or `access_token` | the same, of 8 or more characters and more than words  |
| is another token, or a key such as `SERVICE_KEY`    | 16 or more random characters                           |

Each pattern scans a bounded number of characters, so the time is linear in the length of the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

LABEL_END = ":\x1f"
"""Joins a mapping's key to its value for a scan. It tells the rules that all of the value is a string, and not code."""

# These lengths bound the scans, and are well above those of real names and credentials.
_LONGEST_NAME, _LONGEST_VALUE = 64, 4096
# After a value that is no credential, the search goes on this many characters before the value's end.
_RESCANNED = 256
# This is how much of the text on each side of an assignment the rules need, to tell code from a setting.
_CHARS_BEFORE, _CHARS_AFTER = 2, 16
# Values that are shorter than these are mostly words, counts and placeholders.
_SHORTEST_KEY, _SHORTEST_RANDOM = 8, 16


class _Name(Enum):
    PASSWORD = "password"
    SECRET = "secret"
    KEY = "a name that credentials have"
    AMBIGUOUS = "a name that credentials share with other values"


# These match the name written as lower-case words joined by `_`. The first match decides, and None is no credential.
_NAMES = [
    (None, r"(^|_)(public|pub|publishable|site|page|next|continuation|cursor|sync|resume|idempotency)_?(key|token)$"),
    (None, r"(^|_)(cache|primary|foreign|partition|sort|row|object|s3|gpg|[bep]os|pad|unk|cancel\w*)_(key|token)$"),
    (_Name.PASSWORD, r"pass_?(word|phrase)$|passwd$|(?<!old_)(^|_)pwd$|^(ssh|redis)pass$"),
    (_Name.PASSWORD, r"(^|_)(db|pg|mysql|redis|mongo|smtp|mail|email|ftp|ssh|admin|root|user|auth|proxy)_?pass$"),
    (_Name.SECRET, r"secret(_?access)?(_?key(_base)?)?$"),
    (_Name.KEY, r"(api|access|account|subscription|license|encryption|signing|master|private|auth)_?key$"),
    (_Name.KEY, r"(api|auth|access|refresh|session|security|bearer|bot|private|github|gitlab|gh)_?token$"),
    (_Name.AMBIGUOUS, r"token$"),
    (_Name.AMBIGUOUS, r"(openai|azure|anthropic|gemini|app|client|consumer|service|shared|admin|role|write)_?key$"),
]
_NAME_RULES = [(name, re.compile(pattern)) for name, pattern in _NAMES]
_NAME_BACKWARDS = re.compile(r"(?:(?![nrt]\\)[\w-])*")
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|-")

_SPACE = r"(?:[ \t]|\\+t)"
_TYPE = r"(?::[ ]?[\w.&'\[\]|, ]{1,40}?|[ ]string|\[\])"
_SIGN = r"(?::=|=>|\?=|=(?!=)|:(?!:)(?:\*\*)?)"
# A name is separated from its value by `LABEL_END`, an assignment sign, the end of an XML tag, the `value:` line of a
# Kubernetes variable, or only white space (the group `gap`).
_ASSIGNMENT = (
    r"""(?:_?\d{1,2})?(?:\\{0,8}["'`*]{1,2})?\]?"""
    rf"(?:(?P<label>{LABEL_END})"
    rf"|{_TYPE}[ ]=[ ]|{_SPACE}{{0,80}}+{_SIGN}{_SPACE}{{0,80}}+|>(?=[^<\s]{{1,200}}</)"
    r"""|(?:,|\s|\\+n){1,40}+[\\"']{0,8}value[\\"']{0,8}:[ ]?"""
    rf"""|(?P<gap>{_SPACE}{{1,80}}+|,[ ]?(?=[\\"'])))"""
)
_QUOTE = r"""(?:(?:secretstr\(|\[\]byte\(|\[)?[bru]?(?P<quote>\\{0,8}["'`]))?"""
# Most keys in source code have a short value or none, which this rules out before any Python runs.
_LONG_ENOUGH = rf"""(?=[^\s"'\x00]{{{_SHORTEST_KEY}}})"""
# Each pattern begins with a literal, which `re` finds quickly: `ken` and `cret` are the ends of `token` and `secret`.
# They are matched against the text in lower case.
_NAME_ENDS = [
    re.compile(rf"(?P<end>{end}){_ASSIGNMENT}{_QUOTE}{value}".encode())
    for end, value in (
        ("pass(?:word|wd|[_-]?phrase)?", ""),
        ("pwd", ""),
        ("key(?:_base)?", _LONG_ENOUGH),
        ("ken(?<=token)", _LONG_ENOUGH),
        ("cret(?<=secret)", _LONG_ENOUGH),
    )
]
# An unquoted value ends at a space or an escape, or where the next parameter of a URL or connection string begins.
_SEPARATOR_IN_VALUE = r"""(?![&,][\w.-]{1,30}=|;[\w .-]{1,30}=)[&;,](?![\s"'\\]|$)"""
_BARE_VALUE = re.compile(
    rf"""(?:[^\s"'`\\&;,<\x00\x1b]|\\+/|\\+u002[bB]|{_SEPARATOR_IN_VALUE}|<(?!/)){{1,{_LONGEST_VALUE}}}"""
)

_PLACEHOLDER = re.compile(
    r"\$[{(].*|\$[A-Z_]+\d?|\$[a-z_]+|\$\d|(%\(?\w*\)?[sr%]:?)+"  # A variable of a shell, or a format's field.
    r"|[#%]?\{.*\}|\{\{.*|.*\{[a-z_.]+\}.*|<[\w -]*>?"  # A field of a template.
    r"|\[(REDACTED|WITHHELD).*|\W*|.{0,12}(\.\.\.|\*\*\*)"  # A value that is hidden already.
    r"|(str|string)\??|(?i:x{3,}|(.*[\W_])?(your|redacted|placeholder)([\W_].*)?)"  # An example from documentation.
)
# In `input("Password: ")` or `"password=" + word + "&"` the quote ends a string, and what follows is code.
_AFTER_A_STRING = re.compile(r"[\s,].*|[)\]};:]+([\s,.;\\].*)?|[+.][^@#^]*[+.(]|\.\w+\(.*", re.DOTALL)
# Code may begin with a bracket, but no word directly follows its closing bracket. In a password, one may.
_BRACKETS_IN_WORD = re.compile(r"[(\[{]\w*[)\]}]\w")
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z\d_]*_(KEY|TOKEN|SECRET|PASSWORD|PASS|PWD)")
_SIGNS_OF_CODE = re.compile(r"^![01]\b|^null\b|,[A-Za-z]{4,}:|\w&&\w|\)[{}]|\}\)|\}\}|\?\?void|\)\.[a-z_]+\(")
_TOKEN_CHARACTERS = re.compile(r"[\w.~+/=:|%\\-]+")
_LOCATION = re.compile(r"[a-z]+://.*|arn:.*|(/[a-z\d_.-]+|[.~]{1,2})(/[a-z\d_.-]+)+/?|/[a-z]+/?")
_WORD = (
    r"[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z])|[A-Z]+(?=[A-Z][a-z])"  # A word, in any case.
    r"|[A-Za-z](?![A-Za-z])|^[a-z](?=[A-Z][a-z]{3})|^\w\w$"  # One or two letters, where a name may have them.
)
_WORDS = re.compile(rf"(?:{_WORD}|\d{{1,5}}+(?!\d)|[_./:\\-])++")
_NUMBER = re.compile(r"\d+")
_PATH = r"[A-Za-z_]\w*+(?:(?:[?!]?\.|->|::)#?[A-Za-z_]\w*+)*+"
_IDENTIFIER = re.compile(rf"[*&!@]{{0,2}}(?P<path>{_PATH})(?P<rest>!?[(\[<{{|].*|[?!]?)")
_VARIABLE_WORD = re.compile(r"(^|_)(pass(word|wd|phrase)?|pwd?|secret|token|key|value|val|args?|data|none)\d?s?($|_)")
_KEYWORD = re.compile(
    r"(?i)none|null|nil|undefined|true|false|yes|no|str|string|bytes|bool|boolean|int|any|optional|required|text|char"
    r"|await|new|lambda|function|self|this|not|\d"
)
_LINE_END = re.compile(r"""[ \t]*(?:$|[\r\n\x00#]|\\+[rn]|\\*["'](?:$|[,)}\]]))""")


class _Assignment(NamedTuple):
    name: str
    before: str
    """The last few characters before the name."""
    separator: str
    quote: str
    """The opening quote with its backslashes, or `LABEL_END`. It is empty if the value is bare."""
    value: str
    after: str
    """The first few characters after the value."""


def find_named_secrets(text: str, lower: bytes) -> Iterator[tuple[int, int, str]]:
    """The start, end and kind of each credential. `lower` is the text in lower case, with one byte a character."""
    for pattern in _NAME_ENDS:
        done = 0
        while found := pattern.search(lower, done):
            done = name_end = found.end("end")
            behind = text[max(0, name_end - _LONGEST_NAME) : name_end][::-1]
            length = _NAME_BACKWARDS.match(behind).end()  # type: ignore[union-attr]
            name, before = behind[:length][::-1], behind[length : length + _CHARS_BEFORE][::-1]
            if (meaning := _meaning_of(name, before)) is None:
                continue
            start, end = found.end(), _end_of_value(text, found)
            quote = (found["quote"] or found["label"] or b"").decode()
            separator = text[name_end : found.start("quote") if found["quote"] else start]
            pair = _Assignment(name, before, separator, quote, text[start:end], text[end : end + _CHARS_AFTER])
            if found["gap"] and not _takes_value_after_gap(pair):
                meaning = _Name.AMBIGUOUS if meaning is not _Name.AMBIGUOUS else None
            if meaning and _is_credential(meaning, pair):
                yield start, end, "password" if meaning is _Name.PASSWORD else "api_key"
                done = end
            elif not quote:
                # Trying every name inside a long value would scan it again and again.
                done = max(done, end - _RESCANNED)


def _as_words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower().strip("_")


@lru_cache(maxsize=1024)
def _meaning_of(name: str, before: str) -> _Name | None:
    words = _as_words(name)
    # `/etc/passwd` is a file, and `PWD` is the shell's working directory.
    if (before.endswith("/") and words in ("passwd", "pwd")) or (name == "PWD" and not before.endswith(";")):
        return None
    for meaning, pattern in _NAME_RULES:
        if pattern.search(words):
            return meaning
    if name.isupper() and words.endswith("_pass"):
        return _Name.SECRET
    is_key = (name.isupper() and words.endswith("_key")) or (words == "key" and before.endswith(("?", "&")))
    return _Name.AMBIGUOUS if is_key else None


def _end_of_value(text: str, found: re.Match[bytes]) -> int:
    """Where the value ends, which is where it starts if there is none."""
    start = found.end()
    if found["label"] and not found["quote"]:
        end = text.find("\x00", start, start + _LONGEST_VALUE)
        return min(len(text), start + _LONGEST_VALUE) if end < 0 else end
    if quote := found["quote"]:
        line = text[start : start + _LONGEST_VALUE].partition("\n")[0].partition("\x00")[0]
        # A quote with more backslashes than the opening one is part of the value.
        if closing := re.search(rf"(?<!\\){re.escape(quote.decode())}", line):
            return start + closing.start()
    bare = _BARE_VALUE.match(text, start)
    return start + len(bare[0].rstrip(")]}.,:")) if bare else start


def _takes_value_after_gap(pair: _Assignment) -> bool:
    """True for a flag, and for SQL's `PASSWORD '…'`. After any other name a space may well be prose."""
    if pair.name.startswith("--"):
        return not pair.value.startswith("-") and not (pair.value.isupper() and _WORDS.fullmatch(pair.value))
    return pair.name == "PASSWORD" and pair.separator == " " and bool(pair.quote)


def _is_credential(meaning: _Name, pair: _Assignment) -> bool:
    value = pair.value
    if _PLACEHOLDER.fullmatch(value) or _VARIABLE_NAME.fullmatch(value) or _LOCATION.fullmatch(value):
        return False
    if pair.quote:
        # If the same quote has just closed the name, as in JSON, then this one can only open the value.
        is_code = not pair.separator.startswith(pair.quote) and _AFTER_A_STRING.fullmatch(value)
        if is_code or _as_words(value) == _as_words(pair.name):
            return False
    elif _is_code(pair):
        return False
    if meaning is _Name.PASSWORD:
        return True
    if len(value) < _SHORTEST_KEY or len(value.split()) > 1 or not value.isascii():
        return False
    if meaning is _Name.SECRET:
        return True
    has_digit = bool(_NUMBER.search(value))
    if meaning is _Name.KEY:
        return has_digit or not _is_words(value)
    return (
        len(value) >= _SHORTEST_RANDOM
        and (has_digit or value not in (value.lower(), value.upper()))
        and bool(_TOKEN_CHARACTERS.fullmatch(value))
        and not _is_words(value)
    )


def _is_words(value: str) -> bool:
    """True for `create_oauth2_token` or `getSha256Key`, and false for nearly every random string."""
    # A random string changes case, or between letters and digits, far more often than every sixth character.
    pieces = len(_WORD_BREAK.findall(value)) - value.count("-") + 2 * len(_NUMBER.findall(value))
    return pieces <= 2 + len(value) // 6 and bool(_WORDS.fullmatch(value))


def _is_code(pair: _Assignment) -> bool:
    """True if an unquoted value is an expression, a type or prose, and not the text of a setting."""
    value = pair.value
    if value[0] in "([{":
        return not (_BRACKETS_IN_WORD.match(value) and _is_setting(pair))
    if _KEYWORD.fullmatch(value):
        return True
    if pair.name.isupper() and pair.separator == "=" and not _is_words(value.partition("(")[0].partition("[")[0]):
        return False
    if _SIGNS_OF_CODE.search(value):
        return True
    if not (identifier := _IDENTIFIER.fullmatch(value)):
        return False
    path = re.sub(r"->|[?!]\.", ".", identifier["path"])
    is_call = identifier["rest"].lstrip("!").startswith(("(", "[", "<", "{", "|"))
    is_variable = bool(_VARIABLE_WORD.search(_as_words(path).replace(".", "_")))
    if path.endswith(("Key", "Token")) or ((is_call or is_variable) and pair.separator.endswith(" = ")):
        return True
    if not _is_words(path):
        return False
    if is_call or (is_variable and not path.isidentifier()):
        return True
    return not _is_setting(pair) and _is_variable_or_prose(pair, path, is_variable)


def _is_setting(pair: _Assignment) -> bool:
    """True in the environment, a flag, a URL, a connection string or XML, where a word is a value and no variable."""
    if pair.name.startswith("--"):
        # A short word after a flag is more likely prose, as in "use --password to give it".
        return pair.separator == "=" or not pair.value.isalpha() or len(pair.value) >= _SHORTEST_KEY
    has_sign = pair.separator == "=" or pair.separator.endswith(": ")
    is_environment = pair.name.isupper() and has_sign and not pair.after.startswith((",", ")"))
    return is_environment or pair.before.endswith(("?", "&", ";")) or pair.separator == ">"


def _is_variable_or_prose(pair: _Assignment, path: str, is_variable: bool) -> bool:
    """Judge a single word, which is a value in YAML's `password: swordfish` and code in `password = answer`."""
    is_argument = pair.after.startswith((",", ")", ";"))
    if not path.isidentifier():
        return True
    if _NUMBER.search(path) or pair.value.endswith("!"):
        return is_variable and is_argument
    if is_variable or not path.isalpha() or not (path.islower() or path.istitle()) or pair.separator == ":":
        return True
    if pair.separator == "=":
        return not (_LINE_END.match(pair.after) or pair.after.startswith((" ", "&")))
    return path.istitle() or pair.before.endswith((".", ", ")) or not _LINE_END.match(pair.after)
