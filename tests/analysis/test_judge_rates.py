"""The check of a judge against people, and its corrected rate."""

import json
import random
import shlex
from contextlib import closing
from pathlib import Path

import pytest

import otel_runtree
from otel_runtree.analysis.draws import random_sample
from otel_runtree.analysis.index import CURRENT, Index
from otel_runtree.analysis.intervals import prediction_powered_rate
from otel_runtree.analysis.select import choose
from otel_runtree.labels.store import Answer
from tests.analysis.made_items import call, item_of, write
from tests.labels.chats import judge, message, store
from tests.labels.stores import command, save_answers


def made_runs(count, seed, rate=0.3, first=0):
    """Runs, and whether each has failed. Failed ones more often have an error, so `select` ranks them first."""
    generator = random.Random(seed)
    truth = {f"r{number}": generator.random() < rate for number in range(first, first + count)}
    steps = {key: call("find", fails=generator.random() < (0.7 if failed else 0.1)) for key, failed in truth.items()}
    return [item_of(steps[key], id=key, version="AB"[int(key[1:]) % 2]) for key in truth], truth


def verdict(failed):
    return "failure" if failed else "success"


class Study:
    def __init__(self, tmp_path):
        self.runs, self.review, self.truth, self.said = tmp_path / "runs", tmp_path / "review", {}, {}
        self.add(300)

    def add(self, count):
        items, truth = made_runs(count, 1, first=len(self.truth))
        write(self.runs, *items)
        said = {key: failed != (int(key[1:]) % 5 == 0) for key, failed in truth.items()}
        self.truth, self.said = self.truth | truth, self.said | said
        judge(self.runs, "gpt", *({"item_id": key, "verdict": verdict(failed)} for key, failed in said.items()))

    def label(self, *flags):
        command("select", self.runs, "--to", self.review, *flags)
        for item in otel_runtree.load(self.review):
            save_answers(self.review, "ann", item, [Answer("verdict", verdict(self.truth[item.id]))])

    def rates(self, *flags):
        return json.loads(command("stats", self.runs, self.review, "--json", *flags).stdout)["judges"]

    def rate(self, *flags):
        [rate] = self.rates(*flags)["total"]
        return rate


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_select_records_how_it_drew_each_run(study):
    study.label("-n", 10, "--seed", 7)
    selections = [json.loads(path.read_bytes())["selection"] for path in study.review.glob("*.json")]
    assert sorted(selection.pop("method") for selection in selections) == ["random"] * 2 + ["rank"] * 8
    assert selections == [{"seed": 7, "candidates": 300}] * 10


def test_the_check_gives_both_rates_and_the_disagreements(study):
    study.label("-n", 40)
    labelled, rate = [item.id for item in otel_runtree.load(study.review)], study.rate()
    for name, wanted in ("true_positive_rate", True), ("true_negative_rate", False):
        hits = [study.said[key] == wanted for key in labelled if study.truth[key] == wanted]
        assert (rate[name]["value"], rate[name]["of"]) == (sum(hits) / len(hits), len(hits))
        assert rate[name]["low"] < rate[name]["value"] <= rate[name]["high"]
    assert rate["disagreements"] == sorted(key for key in labelled if study.said[key] != study.truth[key]) != []
    assert (rate["answer"], rate["raw"]) == ("failure", sum(study.said.values()) / 300)


def test_too_few_random_labels_give_no_figure_but_the_command_that_draws_enough(study):
    study.label("-n", 30)
    assert (study.rate()["corrected"], study.rate()["labels_needed"] <= 24) == (None, True)
    printed = command("stats", study.runs, study.review).stdout
    [advice] = [shlex.split(line) for line in printed.splitlines() if "otel-runtree select" in line]
    study.label(*advice[advice.index("-n") : advice.index("--to")])
    corrected = study.rate()["corrected"]
    assert 30 <= corrected["of"] <= 32
    assert corrected["low"] < sum(study.truth.values()) / 300 < corrected["high"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--controls", 0), ("--controls", 1, "--where", "judge('verdict') = 'failure'")])
def test_labels_that_were_not_drawn_from_all_runs_do_not_correct_their_rate(study, flags):
    study.label("-n", 90, *flags)
    assert study.rate()["corrected"] is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_draw_that_left_out_a_tenth_of_the_runs_does_not_correct_the_rate_of_all(study, seed):
    study.label("-n", 60, "--controls", 1, "--seed", seed, "--where", "id NOT LIKE '%7'")
    assert study.rate()["corrected"] is None


@pytest.mark.slow
def test_the_advice_leads_to_a_figure_for_a_question_that_came_after_the_first_labels(study):
    study.label("-n", 90)
    judge(study.runs, "gpt", *({"item_id": key, "scheme": "rude", "value": "no"} for key in study.truth))
    printed = command("stats", study.runs, study.review).stdout
    [advice] = [shlex.split(line) for line in printed.splitlines() if "--question rude" in line]
    assert advice[-1] == str(study.review)
    command(*advice[1:])
    drawn = [item for item in otel_runtree.load(study.review) if item.selection.method == "random"]
    judge(
        study.review,
        "ann",
        *({"item_id": item.id, "scheme": "rude", "value": "no", "store": "viewer"} for item in drawn),
    )
    assert study.rates()["total"][0]["corrected"]["of"] == 30


def test_a_verdict_on_a_session_is_not_the_truth_about_each_of_its_traces(tmp_path):
    items = store(runs := tmp_path / "runs", message(1, "Hi", "Hello."), message(2, "Refund?", "Made up."))
    judge(runs, "gpt", *({"item_id": key, "verdict": verdict(key.endswith("2"))} for key in items))
    save_answers(runs, "ann", next(otel_runtree.load(runs, by="session")), [Answer("verdict", "failure")])
    [rate] = json.loads(command("stats", runs, "--json").stdout)["judges"]["total"]
    assert (rate["true_positive_rate"], rate["disagreements"]) == (None, [])


@pytest.mark.slow
def test_no_rate_is_corrected_over_runs_that_peoples_labels_chose(study):
    study.label("-n", 60, "--controls", 1)
    rate = study.rate("--where", "label('verdict') IS NOT 'failure'")
    assert (study.rate()["corrected"]["of"], rate["corrected"], rate["labels_needed"]) == (60, None, None)


def test_a_draw_from_one_version_corrects_the_rate_of_that_version(study):
    study.label("-n", 35, "--controls", 1, "--where", "version = 'A'")
    a, b = study.rates("--by", "version")["by"]["version"]
    assert (a["group"], a["corrected"]["of"], b["corrected"], study.rate()["corrected"]) == ("A", 35, None, None)


@pytest.mark.slow
def test_a_draw_does_not_stand_for_many_runs_that_came_later(study):
    study.label("-n", 40, "--controls", 1)
    study.add(6)
    assert study.rate()["corrected"]["of"] >= 30
    study.add(300)
    assert study.rate()["corrected"] is None
    study.label("-n", study.rate()["labels_needed"], "--controls", 1)
    assert study.rate()["corrected"]["of"] >= 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "true_positives", "true_negatives"),
    [(0.3, 0.8, 0.75), (0.3, 0.97, 0.97), (0.08, 0.8, 0.95), (0.5, 0.5, 0.5)],
)
def test_the_interval_covers_the_truth_after_two_selections(tmp_path, rate, true_positives, true_negatives):
    """This is the simulation whose coverage `docs/judging.md` gives, with 30 to 35 random labels in each trial."""
    items, truth = made_runs(500, 2, rate)
    generator, covered, trials = random.Random(3), 0, 150
    with closing(Index([str(Path(write(tmp_path, *items)))])) as index:
        index.update()
        for seed in range(trials):
            said = {
                key: generator.random() < (true_positives if failed else 1 - true_negatives)
                for key, failed in truth.items()
            }
            labelled, drawn = set(), set()
            for count, controls in (40, 0.2), (24, 1):
                choices = choose(index, CURRENT, count, controls=controls, seed=seed, stratify=None, without=labelled)
                labelled |= {choice.id for choice in choices}
                drawn |= {choice.id for choice in choices if choice.selection.method == "random"}
            sample = random_sample(truth, labelled, {seed: drawn})
            others = [said[key] for key in truth.keys() - sample]
            _, low, high = prediction_powered_rate(
                [(truth[key], said[key]) for key in sample], sum(others), len(others)
            )
            covered += low <= sum(truth.values()) / 500 <= high
    assert covered / trials >= 0.9
