"""Finds credentials in a text by their own shape or by the text around them.

Every text is scanned, so the patterns follow two rules. A pattern either begins with a literal, which `re` finds
quickly, or is tried only inside long words. And a part that can still fail scans a bounded number of characters, so
that the time stays linear.
The text may be JSON or a `repr`, escaped any number of times, and may have been cut anywhere.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from otel_runtree.pipeline.privacy.named_secrets import find_named_secrets


class SecretMatch(NamedTuple):
    start: int
    end: int
    kind: str


def _at_word_start(prefixes: str, rest: str) -> str:
    r"""A pattern for a key with a short prefix, which must begin a word or follow an escape (`\n`, `%20`, `[0m`)."""
    escapes = (r"\\[nrt]", r"\\u[0-9A-Fa-f]{4}", r"%[0-9A-Fa-f]{2}", r"[\[;]\dm", r"[\[;]\d\dm")
    # The prefix comes before the lookbehind, so that `re` can reject most positions by one character.
    return "|".join(
        f"{prefix}(?:(?<![A-Za-z0-9]{prefix})|{'|'.join(f'(?<={escape}{prefix})' for escape in escapes)}){rest}"
        for prefix in prefixes.split()
    )


_API_KEYS = {
    "OpenAI, DeepSeek and others": _at_word_start("sk-", r"(?=[\w-]{0,40}?[A-Za-z0-9]{16})[\w-]{17,}"),
    "OpenAI, OpenRouter, Langfuse": _at_word_start("sk-", r"(?:proj|svcacct|admin|ant|or-v1|lf)-[\w-]{16,}"),
    "Anthropic": r"sk-ant-[a-z]{3,5}\d\d-[\w-]{7,}",
    "AWS": r"A(?:KI|SI|BI|CC)A[A-Z0-9]{16}(?![A-Z0-9])|ABSK[A-Za-z0-9+/]{60,}=*",
    "Google": r"AIza[\w-]{30,}|ya29\.[\w.-]{19,}[\w-]|GOCSPX-[\w-]{20,}",
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",
    "GitLab": r"gl(?:pat|rt|dt|ptt)-[\w.-]{19,}[\w-]",
    "Slack": r"x(?:ox[abeprs]|app)-\d[\w-]{14,}",
    "Stripe": _at_word_start("sk_live_ sk_test_ rk_live_ rk_test_ whsec_", "[A-Za-z0-9]{16,}"),
    "Hugging Face, Groq, Replicate, npm, ElevenLabs": _at_word_start("hf_ gsk_ r8_ npm_ sk_", "[A-Za-z0-9]{30,}"),
    "xAI, Perplexity, Cerebras, Tavily": _at_word_start("xai- pplx- csk- tvly-", "(?:dev-|prod-)?[A-Za-z0-9]{30,}"),
    "NVIDIA, Pinecone, LangSmith, PyPI": r"nvapi-[\w-]{30,}|p(?:csk_|ypi-Ag)[\w-]{30,}|lsv2_[ps][tk]_\w{30,}",
    "Databricks, DigitalOcean, Shopify": r"d(?:api|o[opr]_v1_)[0-9a-f]{32,}|shp(?:at|ss|ca|pa)_[0-9a-f]{32,}",
    "SendGrid": r"SG\.[\w-]{16,32}\.[\w-]{16,}",
}
_JWT = _at_word_start("eyJ", r"(?<![_-]eyJ)[\w-]{8,1000}\.eyJ[\w-]{8,}(?:\.[\w-]+)?")
_IN_LONG_WORDS = re.compile("|".join([*_API_KEYS.values(), _JWT]).encode())
# Long words are found without a regular expression: each byte that a key can hold becomes `w`, and any other a space.
_WORD_BYTES = (string.ascii_letters + string.digits + "_.+/=-").encode()
_WORD_SHAPE = bytes(ord("w" if byte in _WORD_BYTES else " ") for byte in range(256))
_LONG_WORD = b"w" * 20  # No key above is shorter.

_TOKEN = r"[\w.~+/|:-]*(?:(?:\\+/|\\+u002b|%2[bf])[\w.~+/-]*)*(?<![.:])=*"
_IS = r"""[\\"'\] ]{0,8}[:=][\\"'\[ \x1f]{0,8}"""
_WEBHOOK_HOSTS = (
    r"(?<=hooks)\.slack\.com\\*/[a-z]{1,12}|(?<=discord\.com/api/webhooks)|(?<=discordapp\.com/api/webhooks)"
)
# A parameter follows `?`, `&`, or `&` as HTML or JSON escapes it.
_SIGNATURE = r"sig(?:(?<=[?&;]sig)|(?<=u0026sig)|(?<=x-amz-sig)|(?<=x-goog-sig))(?:nature)?="
_COOKIE_VALUE = r"""[^\s;"'\\\x00]"""
_COOKIE = rf"[\w.-]{{1,64}}=(?![$<{{]|%[s(]|\[redacted){_COOKIE_VALUE}++"
_COOKIE_HEADER = r"""kie(?<=cookie)(?:[\\"'\]]{0,8}(?::|(?=[ ]?=[ ]?[\\"']))|(?<=--cookie))[\\"'\[ =\x1f]{1,8}"""
_COOKIES = rf"({_COOKIE}(?:; ?(?!path=|domain=|expires=|max-age=|samesite=){_COOKIE})*+)"
# A browser's "Copy as cURL" gives the cookies after `-b`, which other commands use for other things.
_CURL_COOKIE_FLAG = r"""curl (?:(?!curl )[^\n\x00]|(?<=\\)\n){0,4000}?(?<=\s)-b \$?[\\"']{0,8}"""
# These are matched against the text in lower case. The only group of each is the secret.
_BY_CONTEXT = [
    (kind, re.compile(pattern.encode()))
    for kind, pattern in (
        ("bearer_token", rf"bearer(?: {{1,4}}|%20)((?=[a-z_.~+/-]{{0,40}}\d|[\w.~+/-]{{20}})[\w.~+/|-]{{8}}{_TOKEN})"),
        ("bearer_token", rf"zation(?<=authorization){_IS}(?:bearer|basic|token) {{1,4}}([\w+/-]{{3}}{_TOKEN})"),
        ("cookie", _COOKIE_HEADER + _COOKIES),
        ("cookie", _CURL_COOKIE_FLAG + _COOKIES),
        ("signed_url", rf"{_SIGNATURE}([\w%+/~-]{{16,}}=*)"),
        ("webhook", rf"hooks(?:{_WEBHOOK_HOSTS})\\*/((?=[a-z]{{0,12}}\d)(?:[\w-]|\\*/){{20,}})"),
    )
]

# People leave `@`, `$`, `/` and `#` unescaped in a URL's password. A shell variable or a format field is no password.
_URL_WITH_PASSWORD = re.compile(
    rb"://(?P<user>[\w.%+~-]{0,100}+):(?!@|\$[a-z_]+\d?@|\$\(|%[s(]|\*+@)"
    rb"""(?P<password>[^\s"'\\<>\[\]{}\x00]{1,200})@"""
)
# In `host:8443/a@b` what looks like a user and a password is a host, a port and a path.
_PORT = re.compile(rb"\d{1,5}[/?#,]")
_SIGN_OF_HOST = re.compile(rb"://(?:localhost|[^:]*\.[^:]*|):|[?&,][\w.-]+[=:]|\.git@")
_WEB_SCHEMES = b"http", b"https", b"ws", b"wss"
_UP_TO_HOST = re.compile(rb"[^@]*(?:@[^@/?#]*(?=@))*")
_IMAGE_DIGEST = re.compile(rb"@sha\d+:")

_PEM_LABEL = r"[a-z0-9 ]{0,20}private key(?: block)?-----"
_PEM_BEGIN = re.compile(rf"-----begin {_PEM_LABEL}".encode())
_PEM_REST = re.compile(rf"((?:(?!-----).){{0,16000}}+)-----end {_PEM_LABEL}".encode(), re.DOTALL)
_PEM_LINE = re.compile(rb"[a-z0-9+/]{40,}")
_SHORT_PEM_BODY = re.compile(rb"(?:\s|\\+[rn])*+(?:[a-z0-9+/=.]{4,}+(?:\s|\\+[rn])*+)++")
_LAST_PEM_LINE = r"(?:\s|\\+[rn]){1,4}[a-z0-9+/=]{%d,}+(?! )"
_CUT_PEM_REST = re.compile(
    (rf"(?:(?:(?!-----)[^\"]){{0,100}}?[a-z0-9+/]{{40,}}=*)+(?:{_LAST_PEM_LINE % 1})?|{_LAST_PEM_LINE % 12}").encode()
)


def find_secrets(text: str) -> list[SecretMatch]:
    """The credentials in the text, in no order. They may overlap."""
    raw = text.encode("ascii", "replace")  # Each character becomes one byte, so the positions stay the same.
    matches = []
    shape, end = raw.translate(_WORD_SHAPE) + b" ", 0
    while (start := shape.find(_LONG_WORD, end)) >= 0:
        end = shape.find(b" ", start)
        while found := _IN_LONG_WORDS.search(raw, start, end):
            matches.append(SecretMatch(*found.span(), "jwt" if found[0].startswith(b"eyJ") else "api_key"))
            start = found.end()
    lower = raw.lower()
    for kind, pattern in _BY_CONTEXT:
        matches += [SecretMatch(*found.span(1), kind) for found in pattern.finditer(lower)]
    matches += map(SecretMatch._make, find_named_secrets(text, lower))
    if b"://" in lower:
        matches += _url_passwords(lower)
    if b"-----begin " in lower:
        matches += _private_keys(lower)
    return matches


def _url_passwords(lower: bytes) -> Iterator[SecretMatch]:
    done = 0
    while found := _URL_WITH_PASSWORD.search(lower, done):
        start, end = found.span("password")
        is_web = lower.endswith(_WEB_SCHEMES, 0, found.start())
        if _PORT.match(found["password"]) and (is_web or _SIGN_OF_HOST.search(found[0])):
            done = start
            continue
        # A web address often has another `@` in its path, and any address may have one in its query.
        if is_web or b"=" in found["password"].partition(b"?")[2]:
            end = _UP_TO_HOST.match(lower, start, end + 1).end()  # type: ignore[union-attr]
        elif b"://" in found["password"]:
            end = lower.index(b"@", start)
        is_drive = len(found["user"]) == 1 and found["password"].startswith(b"/")
        if not is_drive and not _IMAGE_DIGEST.match(lower, end):
            yield SecretMatch(start, end, "password")
        done = end


def _private_keys(lower: bytes) -> Iterator[SecretMatch]:
    """Find PEM blocks. Code that handles keys has both markers too, so over a third of a block must be base64 lines."""
    for begin in _PEM_BEGIN.finditer(lower):
        rest = _PEM_REST.match(lower, begin.end())
        if rest and not _SHORT_PEM_BODY.fullmatch(body := rest[1]):
            is_key = 3 * sum(map(len, _PEM_LINE.findall(body))) > len(b"".join(body.split()))
            rest = rest if is_key else None
        if rest := rest or _CUT_PEM_REST.match(lower, begin.end()):
            yield SecretMatch(begin.start(), rest.end(), "private_key")
