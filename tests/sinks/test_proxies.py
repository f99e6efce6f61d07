import os

import pytest
import trustme
from urllib3.util import parse_url

from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.base import Unavailable
from otel_runtree.sinks.http import HttpEndpoint
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage.proxies import proxy_for
from tests.drivers.live.agents import record
from tests.drivers.sidecar.test_serve import unused_port
from tests.sinks.otlp.receivers import receiving
from tests.sinks.proxy import forwarding_proxy


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("is_tls", [False, True])
@pytest.mark.parametrize("protocol", ["protobuf", "grpc"])
def test_a_target_is_reached_through_the_proxy(protocol, is_tls, monkeypatch, tmp_path):
    authority, settings = trustme.CA() if is_tls else None, {}
    if authority:
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
        settings = {"sink_ca": tmp_path / "ca.pem", "sink_client_cert": tmp_path / "client.pem"}
    trace = ItemBuilder(ItemSettings(), with_spans=True).build(Trace(f"{1:032x}", [record(1, 1), record(1, 2)]))
    with receiving(protocol, authority) as receiver, forwarding_proxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY" if is_tls else "HTTP_PROXY", proxy.url.replace("//", "//ann:secret@"))
        sink = receiver.sink(**settings)
        sink.write(trace)
        sink.close()
    (request,) = proxy.requests
    assert (len(receiver.taken), request.startswith("CONNECT")) == (2, is_tls or protocol == "grpc")
    assert "Basic YW5uOnNlY3JldA==" in request


@pytest.mark.parametrize(
    ("target", "variables", "chosen"),
    [
        ("https://a.example", {"https_proxy": "lower:1", "HTTPS_PROXY": "upper:1"}, "lower"),
        ("https://a.example", {"HTTP_PROXY": "other:1"}, None),
        ("https://a.example", {"ALL_PROXY": "http://all:1"}, "all"),
        ("https://a.example", {"HTTPS_PROXY": "p:1", "NO_PROXY": "b.test, .example"}, None),
        ("https://a.example", {"HTTPS_PROXY": "p:1", "no_proxy": "*"}, None),
        ("https://a.example:8", {"HTTPS_PROXY": "p:1", "NO_PROXY": "a.example:9"}, "p"),
        ("http://192.0.2.7:4318", {"HTTP_PROXY": "p:1", "NO_PROXY": "192.0.2.0/24"}, None),
        ("http://localhost:8000", {"HTTP_PROXY": "p:1"}, None),
        ("http://[::1]:8000", {"ALL_PROXY": "socks5://127.0.0.1:1"}, None),
    ],
)
def test_the_variables_choose_the_proxy(target, variables, chosen, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(address := parse_url(target), address.scheme)
    assert (proxy and proxy.host) == chosen


def test_an_unusable_or_dead_proxy_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://ann:hunter22@127.0.0.1:1")
    with pytest.raises(SettingError, match="HTTP_PROXY") as unusable:
        proxy_for(parse_url("http://a.example"), "http")
    monkeypatch.setenv("HTTP_PROXY", f"http://ann:hunter22@127.0.0.1:{unused_port()}")
    with pytest.raises(Unavailable, match="through the proxy") as dead:
        HttpEndpoint(f"http://127.0.0.1:{unused_port()}/", SinkSettings()).post(b"", {})
    assert "hunter22" not in f"{unusable.value} {dead.value}"
