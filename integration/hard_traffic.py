"""The requests and connections that strain a sidecar. The tests check its answers, and the benchmarks its memory."""

import gzip
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from urllib.parse import urlsplit

import grpc
import urllib3
from msgspec.structs import replace

from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import record
from tests.drivers.sidecar.running import METHODS, PROTOBUF

MB = 10**6


@cache
def _vocabulary():
    chance = random.Random(0)
    return ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 9))) for _ in range(5000)]


def words(size, seed):
    return " ".join(random.Random(seed).choices(_vocabulary(), k=size // 5))[:size]


def coding_loop(trace_number, calls, task="Mend the build 🙂"):
    """An agent whose every call replays the history, with 4 kB tool results. 300 calls come to 190 MB."""
    history = [{"role": "user", "parts": [{"type": "text", "content": task}]}]
    for call in range(calls):
        call_id, result = f"call_{call}", words(3950, call)
        asked = {"type": "tool_call", "id": call_id, "name": f"tool{2 * call + 3}", "arguments": {"step": call}}
        reply = {"role": "assistant", "parts": [asked]}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
            "gen_ai.input.messages": json.dumps(history, ensure_ascii=False),
            "gen_ai.output.messages": json.dumps([reply]),
        }
        yield replace(record(trace_number, 2 * call + 2), name="chat gpt-4o", attributes=attributes)
        tool = record(trace_number, 2 * call + 3, result=result)
        yield replace(tool, attributes=tool.attributes | {"gen_ai.tool.call.id": call_id})
        history += [
            reply,
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": result}]},
        ]
    yield record(trace_number, 1)


def in_requests(spans, size):
    body = []
    for span in spans:
        body.append(encode_traces([span]))
        if sum(map(len, body)) >= size:
            yield b"".join(body)
            body = []
    if body:
        yield b"".join(body)


def large_requests(count, calls):
    """Functions that each make one request with a whole trace. 115 calls come to 28 MB."""
    marker = 0x0123456789ABCDEF0123456789ABCDEF
    template = encode_traces(list(coding_loop(marker, calls)))
    return [lambda n=n: template.replace(marker.to_bytes(16), n.to_bytes(16)) for n in range(1, count + 1)]


def send_at_once(served, requests, *, over_grpc=False):
    """Send all at the same time, each on its own connection, and again for as long as the answer is to retry."""

    def send(make):
        body = make()
        while not (_call if over_grpc else _post)(served, body):
            time.sleep(1)

    with ThreadPoolExecutor(len(requests)) as senders:
        list(senders.map(send, requests))


def _post(served, body):
    with urllib3.PoolManager(retries=False, timeout=300) as http:
        status = http.request("POST", f"{served.url}/v1/traces", body=body, headers={"Content-Type": PROTOBUF}).status
    assert status in (200, 408, 503)
    return status == 200


def _call(served, body):
    with grpc.insecure_channel(served.grpc_address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            channel.unary_unary(METHODS["traces"])(body, timeout=300)
        except grpc.RpcError as error:
            assert error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
            return False
    return True


def tiny_spans(count):
    """Gzip of this many spans that hold only their ids."""
    span = b"\x12\x1c\x0a\x10" + (7).to_bytes(16) + b"\x12\x08" + (7).to_bytes(8)
    return gzip.compress(field(1, field(2, span * count)))


def field(number, payload):
    head, length = bytearray([number << 3 | 2]), len(payload)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes(head) + bytes([length]) + payload


@contextmanager
def connections(address, count, opening=b""):
    """Connections that send `opening` and then nothing."""
    url = urlsplit(address if "://" in address else f"//{address}")
    with ExitStack() as stack:
        opened = []
        for _ in range(count):
            opened.append(stack.enter_context(socket.create_connection((url.hostname, url.port), timeout=120)))
            with suppress(ConnectionError):  # The sidecar has turned it away.
                opened[-1].sendall(opening)
        yield opened


def stalled_upload(size):
    """A request that stops one byte short."""
    head = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {PROTOBUF}\r\nContent-Length: {size}\r\n\r\n"
    return head.encode() + bytes(size - 1)
