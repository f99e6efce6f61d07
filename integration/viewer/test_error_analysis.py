"""From notes on a few runs to a corrected rate on all of them."""

import json

import pytest
from playwright.sync_api import expect

import otel_runtree
from integration.viewer.annotating import expect_progress, press, save_labels
from integration.viewer.grouping import expect_runs, new_mode, open_notes
from otel_runtree.labels.store import Answer
from otel_runtree.model.questions import load_questions
from tests.analysis.display.items import item, save, turn
from tests.analysis.model_server import answering, model_server, run_of
from tests.labels.stores import command, save_answers

RUNS, DRAWN, IN_BROWSER = 200, 40, 8
# A quarter of the runs make up a price, and another quarter are rude. The judge takes every price for a made-up one.
REPLIES = ("It costs 5, I guess.", "Look it up yourself.", "It costs 7, says the catalogue.", "We do not sell that.")
NOTES = ("price from nowhere", "rude")
MODES = ("made_up_price", "rude")


def kind_of(item_id):
    return int(item_id) % len(REPLIES)


def chat(number):
    turns = [turn("How much?", step="user", turn_id="asked"), turn(REPLIES[kind_of(number)], turn_id="said")]
    return item(f"{number:03}", turns=turns)


def open_id(page):
    return page.locator("#task").inner_text().removeprefix("Task ")


@pytest.mark.timeout(300)
def test_notes_become_modes_whose_rate_a_judge_finds_and_people_correct(visit, tmp_path, monkeypatch):
    (runs := tmp_path / "runs").mkdir()
    review = tmp_path / "review"
    command("select", save(runs, *map(chat, range(RUNS))), "-n", DRAWN, "--controls", 1, "--to", review)

    page, read = visit(review, "--annotator", "ada"), []
    expect(page.locator(".turn")).to_have_count(2)
    while len(read) < IN_BROWSER or not {0, 1} <= set(map(kind_of, read)):
        read.append(open_id(page))
        if (kind := kind_of(read[-1])) < len(NOTES):
            press(page, "w")
            page.keyboard.type(NOTES[kind])
            press(page, "Escape")
        save_labels(page, "3" if kind < len(NOTES) else "1")
    expect_progress(page, f"{len(read)} of {DRAWN}")

    noted = [kind for kind in map(kind_of, read) if kind < len(NOTES)]
    open_notes(page, len(noted))
    wording, made = [("Made-up price", "No tool gave the price."), ("Rude", "The reply is impolite.")], []
    for kind in noted:
        if kind in made:
            press(page, f"{made.index(kind) + 1}")
        else:
            new_mode(page, *wording[kind])
            made.append(kind)
        press(page, "j")
    expect_runs(page, *map(noted.count, made))
    expect(page.locator("#note-totals")).to_contain_text("0 not grouped")

    press(page, "m")
    expect_progress(page, f"0 of {DRAWN}")
    questions = load_questions(review)
    for run in (run for run in otel_runtree.load(review) if run.id not in read):
        on_modes = [Answer(name, "yes" if kind_of(run.id) == at else "no") for at, name in enumerate(MODES)]
        verdict = Answer("verdict", "failure" if kind_of(run.id) < len(NOTES) else "success")
        save_answers(review, "ada", run, [verdict, *on_modes], questions, finish=True)
    expect_progress(page, f"{DRAWN - len(read)} of {DRAWN}")
    expect(page.locator("#label-state")).to_have_text("saved")
    press(page, "s")
    expect(page.locator("#task")).to_have_text(f"Task {read[0]}")
    for _ in read:
        save_labels(page, "z")
    expect_progress(page, f"{DRAWN} of {DRAWN}")

    monkeypatch.setenv("OPENAI_API_KEY", "test")
    with model_server(lambda request: answering("yes" if "It costs" in run_of(request) else "no")) as (url, requests):
        command("judge", runs, review, "--question", MODES[0], "--model", "small", "--name", "mini", "--base-url", url)
    assert len(requests) == RUNS
    assert "No tool gave the price." in requests[0]["messages"][0]["content"]

    [rate] = json.loads(command("stats", runs, review, "--json").stdout)["judges"]["total"]
    corrected = rate["corrected"]
    assert corrected["low"] < 1 / len(REPLIES) < corrected["high"] < rate["raw"]
    overview = visit(runs, review, fragment="view=overview")
    expect(overview.locator(".judge h2")).to_have_text("made up price")
    expect(overview.locator(".judge .raw b")).to_have_text("50.0%")
    expect(overview.locator(".judge .corrected b")).to_have_text(f"{corrected['value']:.1%}")
    expect(overview.locator(".judge .corrected")).to_contain_text(f"n={DRAWN}")
