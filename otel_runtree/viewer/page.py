"""The viewer's HTML documents. A served page fetches its items from the server, and a saved page embeds them."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import NamedTuple

import jinja2
import msgspec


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


def render(title: str, saved: object = None, labelling: object = None, page: Page = RUNS_PAGE) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in page.scripts)
    style = "\n".join(_asset(f"{name}.css") for name in page.styles)
    server = "'self'" if saved is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"connect-src {server}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    template = jinja2.Environment(autoescape=True, loader=jinja2.FunctionLoader(_asset)).get_template(page.template)
    embedded = {"data": _embedded(saved), "labelling": _embedded(labelling)}
    return template.render(title=title, policy=policy, script=script, style=style, **embedded)


def _embedded(value: object) -> str | None:
    """Escaping `<` keeps a trace's text from closing the script element that holds it."""
    return None if value is None else msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
