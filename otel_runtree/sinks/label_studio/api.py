"""The calls that we make to Label Studio, and the project that an address names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from otel_runtree.model.jsontext import loads
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint, parse_address
from otel_runtree.sinks.settings import SinkSettings

_DEFAULT_TITLE = "Agent runs"
_MAX_TITLE = 50  # This is Label Studio's limit.
# A project's address as the browser shows it, such as `/projects/3/data`.
_PROJECT_PATH = re.compile(r"(.*?)(?:/projects(?:/(\d+)(?:/.*)?)?)?/?")
# A search by title also finds longer titles, and this many of them are looked through.
_MAX_PROJECTS = 1000
# A reply may hold every labelled task of a project.
_MAX_REPLY_BYTES = 1 << 30


class LabelStudio:
    def __init__(self, url: str, settings: SinkSettings) -> None:
        address = parse_address(url.partition("+")[2])
        path = _PROJECT_PATH.fullmatch(address.path or "")
        assert path, "the pattern matches any path"
        self._project = int(path[2]) if path[2] else None
        self.title = dict(parse_qsl(address.query or "")).get("project", _DEFAULT_TITLE)
        if len(self.title) > _MAX_TITLE:
            raise SettingError(f"the title of a Label Studio project has at most {_MAX_TITLE} characters")
        if not (token := settings.label_studio_token):
            raise SettingError("Label Studio needs label_studio_token (OTEL_RUNTREE_LABEL_STUDIO_TOKEN)")
        # A personal access token is a JWT, which is traded for short-lived ones. A legacy token is sent as it is.
        self._refresh_token = token if token.count(".") == 2 else None
        self._access: dict[str, str] = {}
        root = address._replace(path=path[1], query=None, fragment=None).url
        self._endpoint = HttpEndpoint(
            root, settings, {} if self._refresh_token else {"Authorization": f"Token {token}"}
        )
        self.name = f"label-studio+{self._endpoint.name}" + (f"/projects/{self._project}" if self._project else "")
        self.close = self._endpoint.close

    def project(self) -> int | None:
        """The number of the project that the address names, or of the oldest with its title."""
        if self._project is None:
            page = self.call("GET", "/api/projects/", title=self.title, page_size=_MAX_PROJECTS, include="id,title")
            ids = [project["id"] for project in page["results"] if project["title"] == self.title]
            self._project = min(ids, default=None)
        return self._project

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The JSON of the reply. Raises Unavailable or Refused, and ValueError if it is not JSON."""
        request = method, f"{path}?{urlencode(query)}", None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"}
        reply = self._endpoint.request(*request, headers | self._access, _MAX_REPLY_BYTES)
        if reply.status == 401 and self._refresh_token:
            refresh = msgspec.json.encode({"refresh": self._refresh_token})
            reply = self._endpoint.request("POST", "/api/token/refresh/", refresh, headers)
            if reply.status == 200:
                self._access = {"Authorization": f"Bearer {loads(reply.body)['access']}"}
                reply = self._endpoint.request(*request, headers | self._access, _MAX_REPLY_BYTES)
        self._endpoint.check(reply, "set OTEL_RUNTREE_LABEL_STUDIO_TOKEN" if reply.status == 401 else None)
        return loads(reply.body or b"null")

    @contextmanager
    def expecting_its_replies(self) -> Iterator[None]:
        """Turns the errors that come of reading some other server's replies into a refusal."""
        try:
            yield
        except (ValueError, LookupError, TypeError):
            raise Refused(f"{self._endpoint.name} does not answer as Label Studio does; check the address") from None
