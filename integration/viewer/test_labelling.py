"""`view --annotator`."""

import pytest
from playwright.sync_api import expect

from integration.viewer.annotating import labels, press, save_labels, ticked
from integration.viewer.pages import expect_open
from tests.analysis.display.items import item, save, turn
from tests.viewer.items import fleet, support

VERDICTS = ("success", "partial", "failure")
OWN_QUESTIONS = """
[[question]]
name = "tone"
type = "scale"
required = true

[[question]]
name = "topics"
type = "multiple"
options = ["billing", "</script><b>x", "returns"]

[[question]]
name = "note"
type = "text"

[[question]]
name = "why"
type = "text"
turns = { step_types = ["error"] }
"""


@pytest.mark.timeout(300)
def test_ten_runs_by_keyboard_alone_with_a_kill_in_the_middle(visit, tmp_path):
    page = visit(save(tmp_path, *fleet(10)), "--annotator", "ada")
    queue, expected = ["003", "007", "002", "006", "001", "005", "009", "000", "004", "008"], []
    for done, id in enumerate(queue):
        expect_open(page, id)
        expect(page.locator("#progress")).to_have_text(f"{done} of 10 labelled")
        if done % 2:
            press(page, "n", "2", "5", "v")
            expected += [(id, "ada", "step_errors", "c0", value) for value in ("bad_arguments", "unnecessary")]
        press(page, f"{done % 3 + 1}")
        expected.append((id, "ada", "verdict", "", VERDICTS[done % 3]))
        if done == 5:
            page.viewer.kill()
            assert labels(tmp_path) == sorted(row for row in expected if row[0] != id)
            press(page, "Enter")
            expect(page.locator("#label-message")).to_contain_text("Not saved.")
            page.viewer.start()
            expect(page.locator("#live")).to_have_text("live")
            expect_open(page, id)
        save_labels(page)
    expect(page.locator("#progress")).to_have_text("10 of 10 labelled")
    page.viewer.kill()
    assert labels(tmp_path) == sorted(expected)


def test_the_verdict_is_required_and_a_hasty_key_labels_nothing(visit, tmp_path):
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "Enter")
    expect(page.locator("#label-message")).to_contain_text("Answer this first")
    held = []
    page.route("**/labels?*", lambda route: held.append(route))
    press(page, "1", "Enter", "3", "Enter")
    while not held:
        page.wait_for_timeout(50)
    expect(page.locator("#label-message")).to_have_text("Saving…")
    held[0].continue_()
    expect_open(page, "b")
    expect(ticked(page)).to_have_count(0)
    assert labels(tmp_path) == [("a", "ada", "verdict", "", "success")]


def test_the_bar_stays_busy_while_a_change_in_the_folder_reloads_the_next_run(visit, tmp_path):
    """A key that is pressed once the bar is ready must count, so the bar is not ready before the run is shown."""
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    held, polls = [], []
    page.route("**/run?id=b*", lambda route: held.append(route))
    # A poll that saw the save before the next run opened would wait for the held reply, and so miss the new file.
    page.route("**/state?*", lambda route: route.continue_() if held else polls.append(route))
    while not polls:
        page.wait_for_timeout(50)
    press(page, "1", "Enter")
    while not held:
        page.wait_for_timeout(50)
    save(tmp_path, item("c"))
    polls[0].continue_()
    while len(held) < 2:
        page.wait_for_timeout(50)
    with page.expect_request_finished(lambda request: request == held[0].request):
        held[0].continue_()
    # Another reply of the server comes only after the page has dealt with the outdated one.
    page.evaluate("fetch('state').then((reply) => reply.text())")
    assert page.locator("#label-bar").get_attribute("aria-busy") == "true"
    held[1].continue_()
    expect(page.locator("#label-bar")).to_have_attribute("aria-busy", "false")
    assert page.locator("#task").text_content() == "Task b"


def test_new_runs_join_an_empty_queue_and_any_label_can_be_changed(visit, tmp_path):
    page = visit(save(tmp_path, item("a")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "1")
    expect(page.locator("#label-message")).to_contain_text("New runs will open here")
    save(tmp_path, item("b"))
    expect_open(page, "b")
    press(page, "k")
    expect(ticked(page)).to_have_text(["1success"])
    expect(page.locator(".listed .tick")).to_have_count(1)
    save_labels(page, "3")
    expect_open(page, "b")
    assert labels(tmp_path) == [("a", "ada", "verdict", "", "failure")]


def test_answers_stay_on_their_turn_through_a_revision_and_a_reload(visit, tmp_path):
    page = visit(save(tmp_path, support("a")), "--annotator", "ada")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator(".turn .question")).to_have_count(3)
    expect(page.locator(".turn.replayed .question")).to_have_count(0)
    press(page, "n", "n", "1")
    revised = support("a", revision=2)
    revised.conversation.insert(2, turn("A late thought", "model", turn_id="late"))
    save(tmp_path, revised)
    expect(page.locator(".turn .question")).to_have_count(4)
    press(page, "6")
    page.reload()
    expect(page.locator(".turn", has=ticked(page)).locator(".number")).to_have_text("5")
    save_labels(page, "2")
    on_turn = [("a", "ada", "step_errors", "s:3", value) for value in ("unsafe", "wrong_tool")]
    assert labels(tmp_path) == [*on_turn, ("a", "ada", "verdict", "", "partial")]


def test_two_tabs_on_two_processes_do_not_undo_each_other(visit, tmp_path):
    save(tmp_path, support("a"))
    first, second = (visit(tmp_path, "--annotator", "ada") for _ in range(2))
    for page in (first, second):
        expect(page.locator(".turn .question")).to_have_count(3)
    press(second, "3", "n", "n", "2")
    save_labels(first, "1", "n", "4")
    expect(ticked(second)).to_have_text(["4made up", "2bad arguments", "3failure"])
    save_labels(second, "v", "y")
    expect(ticked(first)).to_have_text(["4made up", "2bad arguments", "3failure"])
    assert [row[3:] for row in labels(tmp_path)] == [("s:2", "made_up"), ("s:3", "bad_arguments"), ("", "failure")]


def test_other_labels_and_scores_are_hidden_until_asked_for(visit, tmp_path):
    save(tmp_path, support("a"), support("b"))
    first = visit(tmp_path, "--annotator", "grace")
    expect(first.locator(".turn .question")).to_have_count(3)
    save_labels(first, "3", "n", "6")
    page = visit(tmp_path, "--annotator", "ada")
    expect(page.locator(".turn .question")).to_have_count(3)
    secrets = ("grace", "helpfulness", "Too slow", "bad score")
    shown = "#side, main"
    assert not [secret for secret in secrets if secret in "".join(page.locator(shown).all_text_contents())]
    press(page, "a")
    expect(page.locator(".others .note")).to_have_text(["grace: unsafe", "grace: failure"])
    expect(page.locator("#scores")).to_contain_text("Too slow")
    expect(ticked(page)).to_have_count(0)
    press(page, "s")
    expect(page.locator("#scores, .others .note")).to_have_count(0)


def test_a_users_own_questions_of_every_type(visit, tmp_path):
    (tmp_path / "questions.toml").write_text(OWN_QUESTIONS)
    page = visit(save(tmp_path, support("a")), "--annotator", "ada")
    expect(page.locator(".question")).to_have_count(4)
    press(page, "4", "1", "2", "1", "v")
    page.keyboard.type("sorry 123 jk")
    press(page, "Shift+Enter", "!", "Escape", "n")
    page.keyboard.type("no retry")
    save_labels(page)
    assert [row[2:] for row in labels(tmp_path)] == [
        ("note", "", "sorry 123 jk\n!"),
        ("tone", "", 4),
        ("topics", "", "</script><b>x"),
        ("why", "s:4", "no retry"),
    ]


def test_the_mouse_and_a_phone_will_do(visit, tmp_path):
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada", viewport={"width": 390, "height": 800})
    page.get_by_role("radio", name="partial").click()
    page.click("#save")
    expect_open(page, "b")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert labels(tmp_path) == [("a", "ada", "verdict", "", "partial")]
