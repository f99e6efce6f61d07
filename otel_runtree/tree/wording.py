"""Loose comparison of words, which reach us trimmed, escaped or inside a template."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import islice
from typing import Any

from otel_runtree.dialects.message import Call, Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import as_json

# About two words. A shorter text, such as `ok` or `Paris`, turns up inside others by chance.
_DISTINCTIVE_LENGTH = 12
# Thai, Lao, Japanese and Chinese put no space between words, and say as much in a few characters.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_CODE_POINT = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))")
_NOT_WORDS = re.compile(r"\\[nrt]|[\W_]")
_WORDS = re.compile(r"[^\W_]+")
_ESCAPES = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])")
_LITERALS = frozenset({"null", "none"})
_LABEL_ENDS = "\n:\N{FULLWIDTH COLON}=>\"'`[({“「"
_VALUE_ENDS = "\r\n<\"'`])}”」"
# How many spaces and full stops may stand between a text and the label or line end beside it.
_PADDING = 8
# Enough of a text to recognise it inside a dump that escaped it in some other way than JSON's.
_COMPARED_LENGTH = 400
_DUMP = re.compile(r"[\[{<(]|\w+(?:\(\w+)?=")
# What a span may hold in place of a value: a mask such as `[REDACTED]`, or an enum member such as `Unit.C`.
_STAND_IN = re.compile(r"[\[<]|[A-Z]\w*\.\w+$")
# Four words in a row, or as much in a script without spaces. A match begins only where a word does, since trying each
# letter of one long word would take quadratic time.
_SENTENCE = re.compile(
    r"(?<![\w'\u2019,.:;!?-])[\d_'\u2019,.:;!?-]*+(?:[^\W\d_][\w'\u2019,.:;!?-]*+ ){3,}+\w*"
    r"|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6,}"
)
_ESCAPED_MARKS = re.compile(r"""\\([nt"'])""")
_SPEAKER_LABELS = [
    re.compile(rf"(?im)^\W{{0,3}}(?:{names})\W{{0,3}}: *\S") for names in ("human|user|customer", "ai|assistant|agent")
]
_USERS_LINE = re.compile(r"(?im)^\W{0,3}(?:human|user)\W{0,3}: *(.*(?:\n(?!\W{0,3}(?:ai|assistant)\W{0,3}:).+)*)")
_NAME_BREAKS = re.compile(r"[\W_]+")


def is_distinctive(text: str) -> bool:
    """True if a text is too long to turn up inside another by chance."""
    return len(text) >= _DISTINCTIVE_LENGTH or (not text.isascii() and len(_UNSPACED.findall(text)) >= 3)


def quotes(whole: str, part: str) -> bool:
    """Whether `whole` is `part`, or holds it in a template or an escaped dump."""
    if not is_distinctive(part):
        return bool(part) and part in whole and re.search(rf"(?<!\w){re.escape(part)}(?!\w)", whole) is not None
    if part in whole:
        return True
    if "\\" not in whole or len(whole) < len(part):
        return False
    return as_json(part)[1:-1] in whole or (
        is_distinctive(letters := _letters(part[:_COMPARED_LENGTH])) and letters in _letters(whole)
    )


def _letters(text: str) -> str:
    return _NOT_WORDS.sub("", unescaped(text))


def unescaped(text: str) -> str:
    """The text as it was before JSON or a repr escaped its letters, quotation marks and line ends."""
    if "\\" not in text:
        return text
    text = _CODE_POINT.sub(lambda escape: chr(int(escape[1] or escape[2], 16)), text)
    text = _ESCAPED_MARKS.sub(lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def has_sentence(text: str) -> bool:
    """False for labels, names and data, which is all that a framework puts around the words that it passes on."""
    return _SENTENCE.search(text) is not None


def is_transcript(text: str) -> bool:
    """True if the text has lines that are labelled as the user's and as the assistant's."""
    return all(pattern.search(text) for pattern in _SPEAKER_LABELS)


def added_by_the_user(rest: str) -> str | None:
    """The user's last words in the rest of a transcript, as a chat has them that sends all its turns as one message."""
    added = _USERS_LINE.findall(rest)
    return added[-1].strip() or None if added else None


def sentences_in(text: str) -> list[str]:
    return _SENTENCE.findall(text)


def stands_alone(whole: str, part: str) -> bool:
    """Whether `part` stands by itself in `whole`: on its own line, after a label, or between quotes or tags."""
    at = whole.find(part) if part else -1
    while at >= 0:
        end = at + len(part)
        before, after = whole[max(0, at - _PADDING) : at].rstrip(" "), whole[end : end + _PADDING].lstrip(" .")
        if before[-1:] in _LABEL_ENDS and after[:1] in _VALUE_ENDS:
            return True
        at = whole.find(part, end)
    return False


def restates(whole: str, part: str) -> bool:
    """Like `quotes`, but a short text must stand alone: `How big is Paris?` does not restate `Paris`."""
    return quotes(whole, part) if is_distinctive(part) else stands_alone(whole, part)


def same_or_quoted(first: str, second: str) -> bool:
    return first == second or quotes(first, second) or quotes(second, first)


def common_line(first: str, second: str) -> str | None:
    """The one sentence that two prompts share, as they do that put one question into templates of their own."""
    common = _bare_lines(first) & _bare_lines(second)
    sentences = list(islice(filter(has_sentence, common), 2))
    return sentences[0] if len(sentences) == 1 else None


def _bare_lines(text: str) -> set[str]:
    return {(line.rpartition(": ")[2] or line).strip("'\" ") for line in text.splitlines()}


def texts_differ(first: str, second: str) -> bool:
    """Copies of a result may be escaped, shortened or wrapped, so they differ only if each has a word of its own."""
    if first == second or not (first and second):
        return False
    letters = [_letters(text).casefold() for text in (first, second)]
    words = [set(_WORDS.findall(_ESCAPES.sub(" ", text).casefold())) - _LITERALS for text in (first, second)]
    return any(word not in letters[1] for word in words[0] - words[1]) and any(
        word not in letters[0] for word in words[1] - words[0]
    )


def without_spaces(text: str) -> str:
    return "".join(text.split())


def is_dump(text: str) -> bool:
    """Whether a text starts like JSON or an object's repr."""
    return _DUMP.match(text) is not None


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """Frameworks turn `Travel Agent` into the tool `travel_agent`."""
    return _NAME_BREAKS.sub("_", name).strip("_").lower()


def argument_values(arguments: Any) -> list[Any]:
    if type(arguments) is dict:
        return list(arguments.values())
    if type(arguments) is tuple:
        return [
            value for argument in arguments for value in (argument.values() if type(argument) is dict else [argument])
        ]
    return [] if arguments is None else [arguments]


def arguments_differ(first: Any, second: Any) -> bool:
    """Either may be inside an envelope, so they differ only if each has a value that the other lacks."""
    return bool(first and second) and first != second and _has_more(first, second) and _has_more(second, first)


def values_differ(asked: Any, given: Any) -> bool:
    """True for two numbers, two texts, or a word and a number, that no validation would make one of the other."""
    if type(asked) in (int, float) and type(given) in (int, float):
        return bool(asked != given)
    if type(asked) is str and type(given) in (int, float):
        return asked.isalpha()
    if type(asked) is not str or type(given) is not str or _STAND_IN.match(given):
        return False
    asked_letters, given_letters = _letters(asked).casefold(), _letters(given).casefold()
    return asked_letters not in given_letters and given_letters not in asked_letters


def _has_more(arguments: Any, other: Any) -> bool:
    whole = as_json(other)
    return any(as_json(value).strip('"') not in whole for value in argument_values(arguments))


def main_argument(arguments: Any) -> str:
    """The longest text among a call's arguments, which in a delegation is the task."""
    longest = ""
    for value in argument_values(arguments):
        text = value if type(value) is str else main_argument(value) if type(value) is dict else ""
        if len(text) > len(longest):
            longest = text
    return longest.strip()


def holds_arguments(text: str, arguments: Any) -> bool:
    """Whether a prompt was made of a call's arguments."""
    others = (value.strip() for value in argument_values(arguments) if type(value) is str)
    return quotes(text, main_argument(arguments)) or any(restates(text, value) for value in others)


def call_text(name: str, arguments: Any) -> str:
    """Such as `get_weather(city="Lisbon")`."""
    parts = []
    for argument in arguments if type(arguments) is tuple else () if arguments in (None, "") else (arguments,):
        if type(argument) is dict:
            parts += [f"{key}={as_json(value)}" for key, value in argument.items()]
        else:
            parts.append(as_json(argument))
    return f"{name}({', '.join(parts)})"


def call_key(call: Call) -> str:
    """The match key of a call that has no id."""
    return f"\0\0{call.name}\0{decoded(call.arguments)!r}"


def match_keys(message: Message) -> list[str]:
    """The keys by which a replay of the message may be recognised, the most specific first."""
    keys, without_ids = [], []
    for call in message.calls:
        if call.id:
            keys.append(f"\0{call.id}")
        else:
            without_ids.append(call)
    if message.text:
        keys.append(message.text)
    if without_ids:
        keys += [*map(call_key, without_ids), *(f"\0\0{call.name}" for call in without_ids)]
    return keys
