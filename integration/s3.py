"""A real S3 server on loopback: SeaweedFS from conda-forge, which checks signatures and conditional puts."""

import json
import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import urllib3
from filelock import FileLock
from obstore.store import S3Store

from integration.environments import CACHE, free_port, wait_for
from integration.servers import running

PACKAGE, BUCKET = "seaweedfs=4.18", "runs"
KEY_ID, SECRET, REGION = "key-for-the-test", "secret-for-the-test", "us-east-1"


@dataclass
class S3:
    endpoint: str

    @property
    def variables(self):
        """With all four set, the client asks no metadata service and no other host."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_REGION": REGION, "AWS_ENDPOINT_URL": self.endpoint}

    def store(self):
        config = {"endpoint": self.endpoint, "access_key_id": KEY_ID, "secret_access_key": SECRET, "region": REGION}
        return S3Store(BUCKET, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0})

    def items(self, prefix):
        store = self.store()
        keys = [entry["path"] for page in store.list(prefix) for entry in page]
        return {item["id"]: item for item in (json.loads(bytes(store.get(key).bytes())) for key in keys)}


def _weed():
    folder = CACHE / "programs" / PACKAGE.replace("=", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "bin/weed").exists():
            subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", PACKAGE], check=True)
    return folder / "bin/weed"


@contextmanager
def running_s3(folder):
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    user = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}), "ascii")
    flags = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": ".", "master.telemetry": "false", **ports}
    flags |= {"s3": "true", "s3.config": "users.json", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 64}
    flags |= {"volume.preStopSeconds": 0, "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    command = [_weed(), "server", *(f"-{name}={value}" for name, value in flags.items())]
    with running(command, folder, [ports["filer.port"], ports["s3.port"]]) as process:
        # To SeaweedFS a bucket is a folder under /buckets.
        assert urllib3.request("POST", f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/").status == 201
        s3 = S3(f"http://127.0.0.1:{ports['s3.port']}")
        wait_for(lambda: _takes_objects(s3), "the bucket")
        yield s3
        process.kill()


@contextmanager
def behind_tls(s3, authority):
    """The address of a front that speaks TLS with a certificate of that trustme authority, and relays to the server."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    class Relay(BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", urlsplit(s3.endpoint).port)) as server,
            ):
                while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                    (server if ready is client else client).sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{front.server_address[1]}"
        finally:
            front.shutdown()


def _takes_objects(s3):
    try:
        # After its first object, a new server holds up the next for longer than a sink waits.
        return all(s3.store().put(name, b"yes") for name in ("ready", "still-ready"))
    except Exception:
        return False
