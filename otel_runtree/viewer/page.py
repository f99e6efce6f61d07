"""The viewer's HTML documents. A served page fetches its items from the server, and a saved page embeds them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from typing import NamedTuple

import jinja2
import msgspec

MAX_SAVED_BYTES = 500_000_000
"""A saved page reads its data as one string, and Chromium cannot make one of more than 2**29 - 24 characters."""
# The data is cut into script elements of about this size, since Chromium takes minutes to read one of hundreds of MB.
_PART_BYTES = 2**20


class PageTooLarge(Exception):
    def __init__(self, size: int | None = None) -> None:
        about = f"about {size / 1e6:,.0f} MB" if size else "too large"
        super().__init__(f"the page would be {about}, and a browser opens at most {MAX_SAVED_BYTES / 1e6:,.0f} MB")


class Page(NamedTuple):
    """The names of a page's assets."""

    template: str
    scripts: list[str]
    """They are joined into one scope in this order, so a script may use the names of those before it."""
    styles: list[str]


_SHARED_SCRIPTS = ["dom", "unseen", "address", "frame", "rows", "search"]
RUNS_PAGE = Page(
    "page.html",
    [
        *_SHARED_SCRIPTS,
        *("source", "label_filters", "list", "text", "revision", "tree", "turns", "run", "judge_rates", "overview"),
        *("draft", "leases", "question", "changes", "note_fields", "labelling", "modes", "main"),
    ],
    ["theme", "list", "run", "overview", "labelling", "modes"],
)
DIFF_PAGE = Page(
    "diff.html", [*_SHARED_SCRIPTS, "diff_steps", "diff_main"], ["theme", "list", "run", "labelling", "diff"]
)


def render(title: str, labelling: object = None, page: Page = RUNS_PAGE) -> str:
    """A page to serve."""
    return "".join(_generate(title, page, None, None if labelling is None else _embedded(labelling).decode()))


def saved_page(title: str, data: Mapping[str, object], page: Page = RUNS_PAGE) -> Iterator[bytes]:
    """A page to save, piece by piece. An iterator in `data` becomes a list, which is never held whole.

    Raises PageTooLarge as soon as the data passes the limit.
    """
    return map(str.encode, _generate(title, page, _in_parts(_json_pieces(data)), None))


def check_size(sample: Iterable[object], count: int) -> None:
    """Raise PageTooLarge at once if `count` entries like those of a random sample would pass the limit.

    The largest tenth of the sample is left out, so that a few huge runs cannot refuse a page that would fit.
    """
    sizes = sorted(len(_embedded(entry)) for entry in sample)
    usual = sizes[: len(sizes) * 9 // 10]
    if usual and sum(usual) * count // len(usual) > MAX_SAVED_BYTES:
        raise PageTooLarge(sum(sizes) * count // len(sizes))


def _generate(title: str, page: Page, data: Iterator[str] | None, labelling: str | None) -> Iterator[str]:
    script = "\n".join(_asset(f"{name}.js") for name in page.scripts)
    style = "\n".join(_asset(f"{name}.css") for name in page.styles)
    server = "'self'" if data is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"connect-src {server}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    template = jinja2.Environment(autoescape=True, loader=jinja2.FunctionLoader(_asset)).get_template(page.template)
    return template.generate(title=title, policy=policy, script=script, style=style, data=data, labelling=labelling)


def _json_pieces(data: Mapping[str, object]) -> Iterator[bytes]:
    yield b"{"
    for position, (key, value) in enumerate(data.items()):
        yield (b"," if position else b"") + _embedded(key) + b":"
        if isinstance(value, Iterator):
            yield b"["
            yield from ((b"," if at else b"") + _embedded(entry) for at, entry in enumerate(value))
            yield b"]"
        else:
            yield _embedded(value)
    yield b"}"


def _in_parts(pieces: Iterator[bytes]) -> Iterator[str]:
    size, part = 0, bytearray()
    for piece in pieces:
        if (size := size + len(piece)) > MAX_SAVED_BYTES:
            raise PageTooLarge
        part += piece
        if len(part) >= _PART_BYTES:
            yield part.decode()
            part.clear()
    yield part.decode()


def _embedded(value: object) -> bytes:
    """Escaping `<` keeps a trace's text from closing the script element that holds it."""
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
