"""What the proxy passes on to a server in Potato's place. `integration/test_potato_privacy.py` has the real Potato."""

import gzip
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
import urllib3

from otel_runtree.labels.potato.access import tls_context
from otel_runtree.labels.potato.proxy import password_proxy
from otel_runtree.labels.potato.server import Endpoint

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/die":
            return
        self.send_response(302)
        for name in "Content-Type", "Content-Encoding", "Cookie", "Host":
            self.send_header(f"Got-{name}", self.headers.get(name, ""))
        self.send_header("Location", self.path)
        self.send_header("Set-Cookie", "session=ann")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def potato():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield Endpoint(*server.server_address)
        server.shutdown()


@pytest.fixture
def post(potato):
    with password_proxy(public := Endpoint.free_on_loopback(), potato), urllib3.PoolManager(retries=False) as http:
        yield lambda path, **request: http.request("POST", public.url + path, redirect=False, **request)


@pytest.mark.parametrize("path", ["/auth", "/login", "//auth/", "/%61uth?pass=x"])
def test_a_sign_in_always_has_a_password(post, path):
    assert post(path, body="email=ann", headers=FORM).data == b"pass=&email=ann"
    assert post(path, body="email=ann&pass=a%26b", headers=FORM).data == b"pass=a%26b&email=ann"
    multipart = post(path, fields={"email": "ann", "pass": ("a.txt", "a file")})
    assert (multipart.data, multipart.headers["Got-Content-Type"]) == (b"pass=&email=ann", FORM["Content-Type"])


def test_other_requests_pass_unchanged_and_no_cookie_is_shared(post):
    body = gzip.compress(b"x" * 3_000_000, compresslevel=0)
    for _ in range(2):
        reply = post("/a%2Fb?c=%26", body=body, headers={"Content-Encoding": "gzip", "Host": "labels.example"})
        assert (reply.status, reply.data, reply.headers["Location"]) == (302, body, "/a%2Fb?c=%26")
        got = [reply.headers[name] for name in ("Got-Content-Encoding", "Got-Host", "Got-Cookie", "Set-Cookie")]
        assert got == ["gzip", "labels.example", "", "session=ann"]


def test_a_request_that_potato_does_not_answer_gets_no_answer(post):
    with pytest.raises(urllib3.exceptions.ProtocolError):
        post("/die", body="x")


def test_the_certificate_that_the_config_names_is_served(potato, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    authority.configure_trust(trusting)
    tls = tls_context(tmp_path, {"ssl_cert": "both.pem", "ssl_key": "both.pem"})
    with (
        password_proxy(public := Endpoint.free_on_loopback(), potato, tls),
        urllib3.PoolManager(ssl_context=trusting) as http,
    ):
        assert http.request("POST", f"https://127.0.0.1:{public.port}/", body="x", redirect=False).data == b"x"
