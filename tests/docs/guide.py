"""What the guide's reader decides, for the tests that follow the guide with and without a browser."""

import json
import re

from tests.analysis.model_server import answering, run_of
from tests.docs.pages import ROOT, blocks

GUIDE = ROOT / "docs/guide.md"
RUNS, DRAWN, SKIPPED_IN_DRAW, CASES = 100, 30, 7, 27
NOTE = "It never searched for the sights."
MODE_TITLE, MODE_DEFINITION = re.search(
    r'name the mode "(.*?)", and define it as "(.*?)"', GUIDE.read_text("utf-8")
).groups()
CHAT_VERDICTS = {"chat-1": "success", "chat-2": "failure"}


def parts():
    """The blocks of the loop, and those of the recipe for a chat application."""
    found = blocks(GUIDE)
    [start] = [at for at, block in enumerate(found) if block.code.startswith("# chat.py")]
    return found[:start], found[start:]


def skips_search(item):
    return all(call.name != "search_sights" for call in item.tool_calls())


def verdict_on(item):
    return "failure" if skips_search(item) or item.status == "error" else "success"


def too_strict(request):
    """A judge that also takes a search without results for a skipped one."""
    run = run_of(request)
    return answering("no" if "search_sights(" in run and "No results." not in run else "yes")


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
