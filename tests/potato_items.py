"""A small item with one sub-agent, for the tests of what is sent to Potato and read back from it."""

import shutil
import sqlite3
from contextlib import closing

from msgspec.structs import replace

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Turn, Usage

TRACE_ID = "7" * 31 + "a"
ROOT, PLAN, SCOUT, ASK, TOOL, REPORT, CLOSE = (letter * 16 for letter in "abcdef1")

MARKUP = (
    '</script><script>document.title="ran"</script><!--<script></div></div><style>body{display:none}</style>'
    '<img src="/asked-for" onerror="document.title=`ran`"> <\u2060b> 1 < 2'
)
OWN_QUESTIONS = """
[[question]]
name = "tone"
type = "choice"
prompt = 'Was it "kind": <b>yes</b> or no? 🕵'
options = ["yes", "no"]
required = true

[[question]]
name = "faults"
type = "multiple"
options = ["slow", "rude"]
turns = { tools = ["forecast"] }

[[question]]
name = "stars"
type = "scale"
size = 3

[[question]]
name = "note"
type = "text"
turns = { step_types = ["answer"], sub_agents = true }
"""


def _run(run_id, parent, name, run_type, span_id, first, last):
    fields = {"run_type": run_type, "status": "success", "turn_range": (first, last), "span_id": span_id}
    return RunNode(id=run_id, parent_id=parent, name=name, **fields)


def _turn(turn_id, run_id, agent, step_type, text, **more):
    return Turn(turn_id=turn_id, run_id=run_id, agent_id=agent, speaker="Agent", step_type=step_type, text=text, **more)


def delegation(answer="Take a coat.", **changes):
    fields = {
        "schema_version": 1,
        "id": TRACE_ID,
        "revision": 1,
        "complete": True,
        "status": "success",
        "task_description": "What should I wear?",
        "agent_name": "lead",
        "usage": Usage(input_tokens=90, output_tokens=10),
        "metadata_table": [],
        "conversation": [
            _turn(f"{ROOT}:system", "run-lead", "lead", "system", "Be brief."),
            _turn(f"{ROOT}:user", "run-lead", None, "user", "What should I wear?"),
            _turn(f"{PLAN}:thought", "run-llm-1", "lead", "thought", "I need the weather."),
            _turn(f"{PLAN}:call0", "run-scout", "lead", "action", 'scout(task="weather")', addressee="scout"),
            _turn(f"{ASK}:call0", "run-forecast-1", "scout", "action", 'forecast(city="Oslo")', tool="forecast"),
            _turn(f"{ASK}:result0", "run-forecast-1", "scout", "observation", "Snow."),
            _turn(f"{REPORT}:answer", "run-llm-3", "scout", "answer", "It snows."),
            _turn(f"{CLOSE}:answer", "run-llm-4", "lead", "answer", answer),
        ],
        "run_tree": [
            _run("run-lead", None, "lead", "chain", ROOT, 0, 7),
            _run("run-llm-1", "run-lead", "chat", "llm", PLAN, 2, 2),
            _run("run-scout", "run-lead", "scout", "chain", SCOUT, 3, 6),
            RunNode(id="run-llm-2", parent_id="run-scout", name="chat", run_type="llm", status=None, turn_range=None),
            _run("run-forecast-1", "run-scout", "forecast", "tool", TOOL, 4, 5),
            _run("run-llm-3", "run-scout", "chat", "llm", REPORT, 6, 6),
            _run("run-llm-4", "run-lead", "chat", "llm", CLOSE, 7, 7),
        ],
    }
    return Item(**fields | changes)


def with_more(item, text):
    """The next revision, in which the agent has gone on."""
    turn = _turn(f"{len(item.conversation):016x}:answer", "run-lead", "lead", "answer", text)
    return replace(item, revision=item.revision + 1, conversation=[*item.conversation, turn])


def with_renamed_call(item):
    """The next revision, in which a late span has given the call of `forecast` another id."""
    turns = [replace(turn, turn_id=f"{TOOL}:call") if turn.tool else turn for turn in item.conversation]
    return replace(item, revision=item.revision + 1, conversation=turns)


def message(number):
    """One trace of the session `chat`."""
    span_id = f"{number:016x}"
    return delegation(
        id=f"{number:032x}",
        session_id="chat",
        started_at=f"2026-01-01T00:00:{number:02}.000Z",
        task_description=f"Question {number}?",
        conversation=[
            _turn(f"{span_id}:user", "run-lead", None, "user", f"Question {number}?"),
            _turn(f"{span_id}:answer", "run-lead", "lead", "answer", f"Answer {number}."),
        ],
        run_tree=[_run("run-lead", None, "lead", "chain", span_id, 0, 1)],
    )


def files_holding(folder, word):
    """The files that hold a word in any case, since a search index keeps it in lower case."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in paths if word.lower().encode() in path.read_bytes().lower())


def add_database(project, texts):
    """A database as a killed Potato leaves it, with each item's text in its search index and its write-ahead log."""
    draft = project / "draft.sqlite"
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA secure_delete = OFF;
            CREATE VIRTUAL TABLE instance_fts USING fts5(instance_id UNINDEXED, body);
        """)
        connection.executemany("INSERT INTO instance_fts VALUES (?, ?)", texts.items())
        for suffix in "", "-wal":
            shutil.copy(f"{draft}{suffix}", project / f"project.sqlite{suffix}")
    draft.unlink()
