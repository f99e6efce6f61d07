"""The viewer's HTML document. A served page fetches its items from the server, and a saved page embeds them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files

import jinja2
import msgspec

from otel_runtree.viewer.page_item import PageItem

# The scripts are joined into one scope in this order, so a script may use the names of those before it.
_SCRIPTS = ("dom.js", "rows.js", "source.js", "list.js", "tree.js", "turns.js", "run.js", "main.js")
_STYLES = ("theme.css", "list.css", "run.css")


def render(title: str, page_items: Iterable[PageItem] | None = None) -> str:
    script, style = ("\n".join(map(_asset, names)) for names in (_SCRIPTS, _STYLES))
    server = "'self'" if page_items is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"connect-src {server}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    # Escaping `<` keeps a trace's text from closing the script element that holds it.
    data = None if page_items is None else msgspec.json.encode(list(page_items)).decode().replace("<", "\\u003c")
    template = jinja2.Environment(autoescape=True).from_string(_asset("page.html"))
    return template.render(title=title, policy=policy, script=script, style=style, data=data)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
