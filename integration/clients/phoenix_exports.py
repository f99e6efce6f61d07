"""Saves a Phoenix project's spans in each of the ways that its users do. Arguments: the server's URL and a folder."""

import json
import sys
from pathlib import Path

import httpx
from phoenix.client import Client

url, folder = sys.argv[1], Path(sys.argv[2])


def pages(route):
    cursor = {}
    while cursor is not None:
        page = httpx.get(f"{url}/v1/projects/default/{route}", params={"limit": 50, **cursor}, timeout=120).json()
        yield page
        cursor = {"cursor": page["next_cursor"]} if page["next_cursor"] else None


def save(name, values):
    (folder / name).write_text("".join(json.dumps(value) + "\n" for value in values), "utf-8")


save("pages.json", listed := list(pages("spans")))
save("download.jsonl", (span for page in listed for span in page["data"]))
save("otlp-pages.json", pages("spans/otlpv1"))
frame = Client(base_url=url).spans.get_spans_dataframe(limit=100_000, timeout=120)
frame.to_csv(folder / "frame.csv")
# Parquet cannot hold a list of both texts and numbers, which LangGraph puts in its metadata.
mixed = frame[["attributes.metadata", "attributes.tool.parameters"]].map(json.dumps, na_action="ignore")
frame.assign(**mixed).to_parquet(folder / "frame.parquet")
frame.to_json(folder / "frame.jsonl", orient="records", lines=True, date_format="iso", date_unit="us")
