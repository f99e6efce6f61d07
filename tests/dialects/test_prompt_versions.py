"""An item names the prompts that its run used, by whichever convention they were recorded."""

import json
from collections import Counter

import pytest

from otel_runtree import Dialect
from otel_runtree.analysis.exports import tables
from otel_runtree.analysis.exports.atif import trajectory
from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Origin, Trace
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.explain import Explainer
from otel_runtree.tree.sessions import join_session
from tests.builders import agent, assistant, build, builder, llm, span, system, turns, user
from tests.sinks.otlp.test_attributes import export
from tests.sources.examples import items_of
from tests.sources.test_langfuse import observation

HUB = {"lc_hub_owner": "-", "lc_hub_repo": "triage", "lc_hub_commit_hash": "0123abcd" * 8}
STORED = {"id": "pmpt_" + "68b1c2d3" * 6, "version": "4", "variables": {"city": "Oslo"}}
LINKED = json.dumps([{"name": "triage", "version": "2"}, {"name": "answer", "version": "7"}])
TEXT = "Sort the message into one of these kinds."


def genai(name, version):
    return {"gen_ai.prompt.name": name, "gen_ai.prompt.version": version}


def chat(*of_calls, on_agent=(), **fields):
    """An agent with one model call for each set of attributes."""
    top = agent("clerk", None, 0, 100, on_agent, **fields)
    history, calls = [], []
    for number, attributes in enumerate(of_calls or [{}]):
        history.append(user(f"Question {number}?"))
        reply = assistant(f"Answer {number}.")
        calls.append(llm(top, 10 * number + 1, 10 * number + 9, history, reply, attributes=attributes, **fields))
        history.append(reply)
    return [top, *calls]


def row_of(item):
    return next((row.value for row in item.metadata_table if row.property == "Prompt Version"), None)


RECORDED = [
    (genai("triage", "1.2.0"), "triage@1.2.0"),
    ({"llm.prompt_template.version": "A"}, "A"),
    ({"llm.prompt_template.version": "A", "prompt.id": "triage"}, "triage@A"),
    ({"prompt.name": "triage", "prompt.id": "p-81", "prompt.version": 0}, "triage@0"),
    ({"langfuse.observation.prompt.name": "triage", "langfuse.observation.prompt.version": 3}, "triage@3"),
    ({"langfuse.prompt.name": "triage", "langfuse.prompt.version": 10.0}, "triage@10"),
    (
        {"ai.telemetry.metadata.langfusePrompt": json.dumps({"name": "triage", "version": 3, "prompt": TEXT})},
        "triage@3",
    ),
    (
        {"traceloop.prompt.key": "triage", "traceloop.prompt.version": 5, "traceloop.prompt.version_hash": "f"},
        "triage@5",
    ),
    ({"mlflow.linkedPrompts": json.dumps(LINKED)}, "answer@7, triage@2"),
    ({f"langsmith.metadata.{key}": value for key, value in HUB.items()}, "triage@0123abcd"),
    ({f"traceloop.association.properties.{key}": value for key, value in HUB.items()}, "triage@0123abcd"),
    ({"metadata": json.dumps(HUB)}, "triage@0123abcd"),
    ({"langwatch.prompt.handle": "triage", "langwatch.prompt.version.number": 6}, "triage@6"),
    ({"langwatch.prompt.id": "team/triage:6", "langwatch.prompt.version.id": "ver-a"}, "team/triage@6"),
    ({f"logfire.variables.{name}.version": "2" for name in ("prompt__a", "prompt__b", "limit")}, "a@2, b@2"),
    ({"llm.invocation_parameters": json.dumps({"prompt": STORED})}, f"{STORED['id']}@4"),
    ({"output.value": json.dumps({"model": "gpt-4.1-mini", "prompt": STORED, "output": []})}, f"{STORED['id']}@4"),
    ({"gen_ai.prompt.name": "triage"}, None),
    (genai("triage", ""), None),
    (genai("triage", "__REDACTED__"), None),
    ({"langwatch.prompt.id": "team/triage:latest"}, None),
    ({"logfire.variables.prompt__triage": "<code_default>"}, None),
    ({"ai.telemetry.metadata.langfusePrompt": json.dumps({"name": "triage", "version": 0, "isFallback": True})}, None),
    ({"llm.invocation_parameters": json.dumps({"prompt": {"id": "pmpt_1", "version": None}})}, None),
    ({"llm.invocation_parameters": json.dumps({"prompt": "Which version is it?"})}, None),
    ({"output.value": json.dumps({"prompt": {"id": "in-the-answer", "version": 1}})}, None),
]


@pytest.mark.parametrize(("attributes", "expected"), RECORDED)
def test_each_convention_gives_its_prompt_and_changes_nothing_else(attributes, expected):
    item = build(*chat(attributes))
    assert (item.prompt_version, row_of(item)) == (expected, expected)
    assert (turns(item), item.warnings) == (turns(build(*chat())), [])


def test_a_request_names_its_stored_prompt_although_no_response_was_recorded():
    request = {"model": "gpt-4.1-mini", "prompt": STORED, "input": [{"role": "user", "content": "Is it raining?"}]}
    top = agent("clerk", None, 0, 9)
    item = build(top, llm(top, 1, 8, said=assistant("Yes."), attributes={"input.value": json.dumps(request)}))
    assert item.prompt_version == f"{STORED['id']}@4"
    assert [turn.text for turn in item.conversation] == ["Is it raining?", "Yes."]


def test_several_prompts_are_listed_once_each_in_order_and_a_name_pairs_only_within_its_span():
    calls = genai("triage", 2), genai("answer", 7), genai("triage", 2), {"gen_ai.prompt.version": "B"}
    assert build(*chat(*calls, on_agent={"gen_ai.prompt.name": "other"})).prompt_version == "B, answer@7, triage@2"


def test_the_prompt_of_an_aside_is_listed():
    top, call = chat(genai("answer", 7))
    guard = span("guard", top, 20, 30, {"openinference.span.kind": "GUARDRAIL"})
    check = llm(
        guard, 21, 29, [system("Judge it."), user("Is it safe?")], assistant("safe"), attributes=genai("guard", 1)
    )
    item = build(top, call, guard, check)
    assert any(turn.aside for turn in item.conversation)
    assert item.prompt_version == "answer@7, guard@1"


def test_the_resource_counts_only_if_no_span_names_a_prompt():
    origin = Origin(genai("shared", "1"))
    assert build(*chat(origin=origin)).prompt_version == "shared@1"
    assert build(*chat(genai("own", "2"), origin=origin)).prompt_version == "own@2"


def test_a_step_that_names_its_prompt_is_no_model_call():
    """The keys start like those of the list of messages, `gen_ai.prompt.0.role`."""
    top, call = chat()
    step = span("load prompt", top, 0, 1, genai("triage", 2) | {"gen_ai.prompt.variable.city": "Oslo"})
    item = build(top, step, call)
    assert (item.prompt_version, [run.run_type for run in item.run_tree].count("llm")) == ("triage@2", 1)


@pytest.mark.parametrize("length", [1, 201])
def test_the_prompt_is_read_beside_a_list_of_messages_of_any_length(length):
    listed = {f"gen_ai.prompt.{at}.role": ("user", "assistant")[at % 2] for at in range(length)}
    listed |= {f"gen_ai.prompt.{at}.content": f"Message {at}." for at in range(length)}
    top = agent("clerk", None, 0, 9)
    item = build(top, llm(top, 1, 8, said=assistant("Done."), attributes=listed | genai("triage", 2)))
    assert (item.prompt_version, len(item.conversation)) == ("triage@2", length + 1)


def test_content_under_unknown_keys_is_still_found_on_a_span_that_names_its_prompt():
    asked, said = ([{"role": role, "content": text}] for role, text in (("user", "Open?"), ("assistant", "Until six.")))
    top = agent("clerk", None, 0, 9)
    call = span("ask", top, 1, 8, {"acme.in": json.dumps(asked), "acme.out": json.dumps(said), "prompt.version": "A"})
    assert [turn.text for turn in build(top, call).conversation] == ["Open?", "Until six."]


def test_a_session_has_the_prompts_of_all_its_traces_however_it_is_made():
    parts = [
        chat(genai("triage", 2), genai("answer", "May 4, 2026"), trace_id="a" * 32),
        chat(trace_id="b" * 32),
        chat(genai("triage", 10), genai("triage", 2), trace_id="c" * 32),
    ]
    built = builder().build_session("s", [Trace(spans[0].trace_id, spans) for spans in parts]).item
    joined = join_session("s", [build(*spans) for spans in parts])
    expected = "answer@May 4,2026, triage@10, triage@2"
    assert (built.prompt_version, joined.prompt_version, row_of(joined)) == (expected, expected, expected)


def test_a_dialect_of_your_own_names_the_prompt():
    own = Dialect("acme", fields={"prompt_name": "acme.template", "prompt_version": "acme.revision"})
    assert build(*chat({"acme.template": "triage", "acme.revision": 9}), dialects=[own]).prompt_version == "triage@9"


def test_the_exports_of_langfuse_langsmith_and_mlflow_give_their_prompts(tmp_path):
    run = {"name": "clerk", "run_type": "llm", "inputs": {"input": "Weather?"}, "outputs": {"output": "Rain."}}
    stored = {"mlflow.spanType": '"AGENT"', "mlflow.spanInputs": '"Weather?"', "mlflow.spanOutputs": '"Rain."'}
    top = {"trace_id": "5a", "span_id": "a1", "name": "clerk", "start_time": 1, "end_time": 2, "attributes": stored}
    files = [
        observation(promptName="triage", promptVersion=3),
        observation(promptName=None, promptVersion=None),
        run | {"extra": {"metadata": HUB}},
        {"info": {"trace_metadata": {}, "tags": {"mlflow.linkedPrompts": LINKED}}, "data": {"spans": [top]}},
    ]
    found = [item.prompt_version for content in files for item in items_of(tmp_path, content)]
    assert found == ["triage@3", None, "triage@0123abcd", "answer@7, triage@2"]


def test_our_exports_carry_the_prompts(tmp_path):
    spans, expected = chat(genai("triage", 2), genai("answer", 7)), "answer@7, triage@2"
    item = build(*spans)
    assert dict(tables.rows(item))["items"]["prompt_version"] == expected
    assert [back.prompt_version for back in items_of(tmp_path, trajectory(item, Counter()))] == [expected]
    assert build(*export(spans)).prompt_version == expected
    assert build(*export(spans, content=False)).prompt_version == expected


def test_explain_lists_only_a_name_without_a_version_as_unused():
    spans = chat(
        genai("triage", 2) | {"logfire.variables.prompt__answer.version": "7"}, {"gen_ai.prompt.name": "other"}
    )
    explainer = Explainer(resolve(ItemSettings, {}))
    explainer.build(Trace(spans[0].trace_id, spans))
    unused = [[*report.unread_attributes, *report.unneeded_attributes] for report in explainer.explanations[0].spans]
    assert [[key for key in keys if "prompt" in key] for keys in unused] == [[], [], ["gen_ai.prompt.name"]]


@pytest.mark.parametrize(
    ("prompts", "settings", "expected"),
    [
        ([("triage", "ticket-4711")], {"redact_patterns": [r"ticket-\d+"]}, "triage@[REDACTED:pattern]"),
        ([("triage", "1.2.0")], {"redact_emails": True}, "triage@1.2.0"),
        ([("triage", 2), ("answer", 7)], {"content": False}, "answer@7, triage@2"),
        ([("triage", TEXT)], {"content": False}, "[WITHHELD]"),
        ([("triage", "v" * 500)], {"max_turn_chars": 100}, "triage@" + "v" * 66 + "… [cut from 507 characters]"),
    ],
)
def test_redaction_and_the_size_limit_cover_the_prompt(prompts, settings, expected):
    spans = chat(*(genai(*prompt) for prompt in prompts))
    for item in (build(*spans, **settings), builder(**settings).adopt(build(*spans)).item):
        assert (item.prompt_version, row_of(item)) == (expected, expected)
