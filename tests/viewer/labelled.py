"""Runs with people's labels and a judge's answers, for the viewer's tests."""

from otel_runtree.labels.store import Answer
from otel_runtree.model.questions import load_questions
from tests.analysis.display.items import item, save, turn
from tests.labels.chats import judge
from tests.labels.stores import save_answers


def chat(item_id, reply="Done", **fields):
    turns = [turn("Book it", step="user", turn_id="u"), turn("I will", turn_id="t"), turn(reply, step="answer")]
    return item(item_id, turns=turns, **fields)


def reviewed(folder):
    """Five runs. On b the judge differs from people, on c people differ, and only the judge has read d and e."""
    runs = {item_id: chat(item_id, version="v1" if item_id in "abd" else "v2") for item_id in "abcde"}
    save(folder, *runs.values())
    (folder / "questions.toml").write_text(
        '[[question]]\nname = "verdict"\ntype = "choice"\noptions = ["success", "failure"]\nrequired = true\n'
        '[[question]]\nname = "faults"\ntype = "multiple"\noptions = ["made_up", "unsafe"]\nturns = {}\n'
        '[[question]]\nname = "remark"\ntype = "text"\n'
        '[[question]]\nname = "rude"\ntype = "choice"\noptions = ["yes", "no"]\n'
    )
    given = {
        ("ann", "a"): [Answer("verdict", "failure"), Answer("faults", ["made_up", "unsafe"], "t")],
        ("ann", "b"): [Answer("verdict", "success"), Answer("remark", "Slow but right")],
        ("ann", "c"): [Answer("verdict", "success")],
        ("bo", "c"): [Answer("verdict", "failure")],
    }
    for (name, item_id), answers in given.items():
        save_answers(folder, name, runs[item_id], answers, load_questions(folder), finish=True)
    said = {"a": "failure", "b": "failure", "c": "success", "d": "failure", "e": "success"}
    judge(folder, "gpt", *({"item_id": key, "verdict": said[key], "comment": f"Reason for {key}"} for key in said))
    return folder
