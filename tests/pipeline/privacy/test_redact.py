import base64
import copy
import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Agent, ItemWarning, MetadataRow, RunNode, SourceIds, Turn, Usage
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.model.span import Event, Link, Origin, Span
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor

KEY = "sk-" + "q7Zx0Lm3Vb9Tn2Kd5Rw8Hs1Fj4Gp6Yc0"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(12_292)).decode()
# What the builder writes from times, ids and fixed words. Any other text field must be masked.
NEVER_FROM_A_TRACE = {
    *("Item.trace_id", "Item.started_at", "Item.status", "ItemWarning.code", "ItemWarning.run_id"),
    *("Turn.turn_id", "Turn.run_id", "Turn.timestamp", "MetadataRow.property"),
    *(f"RunNode.{name}" for name in ("id", "parent_id", "run_type", "status", "span_id", "trace_id", "started_at")),
}


def redactor(**settings):
    return Redactor(resolve(RedactionSettings, settings))


def item_with(text="hello", **fields):
    run = {"run_type": "chain", "status": "success", "turn_range": (0, 0)}
    parts = {
        "task_description": "a task",
        "agents": [Agent("lead")],
        "warnings": [ItemWarning(code="some_code", run_id="run-look-1", message="a message")],
        "metadata_table": [MetadataRow("Model", "m-1")],
        "conversation": [Turn(speaker="Agent", step_type="action", run_id="run-look-1", tool="look", text=text)],
        "run_tree": [
            RunNode(id="run-lead", parent_id=None, name="lead", usage=Usage(input_tokens=7), **run),
            RunNode(id="run-look-1", parent_id="run-lead", name="look", **run),
        ],
    }
    return Item(schema_version=1, id="a" * 32, revision=1, complete=True, **parts | fields)


def redacted(item, **settings):
    redactor(**settings).item(item)
    return item


def said(text, **settings):
    return redacted(item_with(text), **settings).conversation[0].text


def span_with(attributes=None, **fields):
    return Span("a" * 32, "b" * 16, None, fields.pop("name", "chat m-1"), 1, 2, attributes or {}, **fields)


def parts_of(item):
    return [item, item.agents[0], item.warnings[0], item.metadata_table[0], item.conversation[0], item.run_tree[1]]


def text_fields():
    for index, part in enumerate(parts_of(item_with())):
        for field in msgspec.structs.fields(part):
            name, kind = f"{type(part).__name__}.{field.name}", str(field.type)
            if name == "Item.source_ids":
                for ids in (SourceIds(format=KEY), SourceIds(trace_id=KEY), SourceIds(span_ids={"b" * 16: KEY})):
                    yield pytest.param(index, field.name, {"a" * 32: ids}, id=name)
            elif "str" in kind and name not in NEVER_FROM_A_TRACE and name != "Item.redactions":
                value = {"deep": [{"er": KEY}]} if "dict" in kind else [KEY] if "list" in kind else f"with {KEY}"
                yield pytest.param(index, field.name, [value] if "list[list" in kind else value, id=name)


@pytest.mark.parametrize(("index", "field", "value"), list(text_fields()))
def test_a_key_is_masked_in_every_field_that_can_hold_text(index, field, value):
    item = item_with(extra={} if field == "extra" else None)
    setattr(parts_of(item)[index], field, copy.deepcopy(value))
    assert KEY.encode() not in redacted(item).to_json()
    assert item.redactions == {"api_key": 1}


def test_a_clean_item_is_unchanged():
    assert redacted(item_with()) == item_with()


def test_secrets_can_be_left_in():
    assert said(KEY, redact_secrets=False) == KEY


@pytest.mark.parametrize("settings", [{}, {"content": False}, {"max_turn_chars": 100}])
def test_redacting_again_changes_and_counts_nothing(settings):
    once = redacted(item_with(f"{KEY} {KEY} " + "long " * 50), **settings)
    assert redacted(copy.deepcopy(once), **settings) == once


def test_ids_made_from_a_masked_name_are_replaced_and_still_join_up():
    item = item_with()
    item.run_tree[0].name = item.agents[0].id = item.conversation[0].agent_id = "for ada@example.com"
    item.run_tree[0].id = item.run_tree[1].parent_id = "run-for_ada_example.com"
    item.conversation[0].run_id = item.warnings[0].run_id = "run-for_ada_example.com"
    assert b"example" not in redacted(item, redact_emails=True).to_json()
    top, child = item.run_tree
    assert top.name == "for [REDACTED:email]"
    assert top.id == child.parent_id == item.conversation[0].run_id == item.warnings[0].run_id == "run-redacted-1"
    assert item.agents[0].id == item.conversation[0].agent_id


def test_the_formats_own_words_and_trace_ids_are_beyond_the_users_rules():
    item = redacted(item_with(), redact_patterns=r"\w+")
    assert (item.id, item.conversation[0].speaker, item.conversation[0].step_type) == ("a" * 32, "Agent", "action")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Ask <ada.l+x@mail.example.co.uk>.", "Ask <#>."),
        ("to='d.o'neil@example.com'", "to='#'"),
        ('send(body="Hi\\nada@example.com")', 'send(body="Hi\\n#")'),
        ("josé@exämple.org, jos\\u00e9@example.org", "#, #"),
        ("連絡はada@example.comまで", "連絡は#まで"),
        ("?to=ada%40example.com", "?to=#"),
        ("npm i react@18.2.0 @types/node", "npm i react@18.2.0 @types/node"),
    ],
)
def test_email_addresses_are_masked_on_request(text, masked):
    assert said(text, redact_emails=True) == masked.replace("#", "[REDACTED:email]")


def test_own_patterns_see_through_escapes_and_overlap_safely():
    patterns = [r"\bACC-\d+", re.compile("josé", re.IGNORECASE), r"Zx0", r"x*"]
    text = f'f(a="no\\nACC-12", b="Jos\\u00e9") {KEY}'
    item = redacted(item_with(text), redact_patterns=patterns)
    assert item.conversation[0].text == 'f(a="no\\n[REDACTED:pattern]", b="[REDACTED:pattern]") [REDACTED:api_key]'
    assert item.redactions == {"api_key": 1, "pattern": 2}


def test_patterns_in_the_environment_are_one_a_line(monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_REDACT_PATTERNS", "\\d{2,3}\n^Dear")
    assert said("Dear 123") == "[REDACTED:pattern] [REDACTED:pattern]"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"redact_patterns": "(open"}, "not a regular expression"),
        ({"redactor": "no_such_module:f"}, "PYTHONPATH"),
        ({"redactor": "string:digits"}, "not a function"),
        ({"max_turn_chars": 5}, ">= 100"),
    ],
)
def test_an_unusable_setting_is_named(settings, cause):
    with pytest.raises(SettingError, match=f"{next(iter(settings))}.*{cause}"):
        redactor(**settings)


def test_a_function_sees_text_after_the_other_rules():
    item = redacted(item_with(f"Ada has {KEY}"), redactor=lambda text: text.replace("Ada", "X").replace(KEY, "late"))
    assert item.conversation[0].text == "X has [REDACTED:api_key]"
    assert item.redactions == {"api_key": 1, "redactor": 1}


@pytest.mark.parametrize("failure", [lambda text: int(text), lambda text: None])
def test_text_is_withheld_when_the_function_fails(failure, caplog):
    def function(text):
        return failure(text) if "private" in text else text

    item = redacted(item_with("private words"), redactor=function)
    assert (item.task_description, item.conversation[0].text) == ("a task", "[WITHHELD]")
    assert item.redactions == {"redactor_failed": 1}
    assert item.warnings[-1].code == "redactor_failed"
    assert redactor(redactor=function).span(span_with({"a": "private"})).attributes == {"a": "[WITHHELD]"}
    assert "private" not in caplog.text


def test_no_content_keeps_the_structure_and_nothing_that_was_said():
    item = item_with("private", task_description="private", extra={"note": "private"})
    item.attributes = {"input.value": "private", "gen_ai.request.model": "m-1"}
    item.run_tree[0].name = item.run_tree[1].error = item.warnings[0].message = "Tell me a private thing"
    item.metadata_table[0].value = "private"
    item.conversation[0].extra = {"screenshot": "data:image/png;base64,private"}
    assert b"private" not in redacted(item, content=False).to_json()
    assert item.conversation[0].text == "look([WITHHELD])"
    assert (item.run_tree[1].id, item.run_tree[0].usage.input_tokens) == ("run-look-1", 7)
    assert item.attributes == {"gen_ai.request.model": "m-1"}


def test_without_content_the_table_of_details_keeps_names_and_figures():
    values = [
        "m-1, m-2",
        "0.81 s",
        "$0.0100 (lacks 2 of the calls)",
        "what the user asked for",
        "a message, as said here",
    ]
    item = item_with(metadata_table=[MetadataRow("Row", value) for value in values])
    item.warnings[0].message = values[-1]
    shown = [row.value for row in redacted(item, content=False).metadata_table]
    assert shown == [*values[:3], "[WITHHELD]", "some code"]


def test_a_long_turn_is_cut_after_masking():
    item = redacted(item_with("a " * 30 + KEY + " b" * 500), max_turn_chars=100)
    text = item.conversation[0].text
    assert len(text) == 100
    assert "sk-" not in text
    assert text.endswith("… [cut from 1,078 characters]")
    assert (item.warnings[-1].code, item.warnings[-1].run_id) == ("turn_cut", "run-look-1")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"see ![x](data:image/png;base64,{PNG}) here", "see ![x]([image/png, 12.3 kB]) here"),
        (f"data:application/pdf;name=a.pdf;base64,{PNG}\nNext", "[application/pdf, 12.3 kB]\nNext"),
        ("data:image\\/gif;base64,R0lG\\/\\/\\/\\/", "[image/gif, 6 B]"),
        (f"data:;base64,{base64.encodebytes(bytes(300)).decode()}End", "[file, 300 B]\nEnd"),
        ("data:image/svg+xml,%3Csvg" + "%20a" * 100, "[image/svg+xml, 204 B]"),
        (f'{{"data": "{PNG}"}}', '{"data": "[image/png, 12.3 kB]"}'),
        ('f"data:image/png;base64,{encoded}"', 'f"data:image/png;base64,{encoded}"'),
    ],
    ids=range(7),
)
def test_a_file_inside_a_text_becomes_its_type_and_size(text, shown):
    assert said(text) == shown


def test_a_hand_written_turn_keeps_its_screenshot():
    item = item_with(extra={})
    item.conversation[0].extra = {"screenshot": f"data:image/png;base64,{PNG}"}
    assert PNG in redacted(item).conversation[0].extra["screenshot"]


def test_half_a_surrogate_pair_is_mended_everywhere():
    item = item_with("cut \ud83d", service="\udc00", attributes={"k\ud83d": ["\ud83d"]})
    assert json.loads(redacted(item).to_json())["conversation"][0]["text"] == "cut \ufffd"
    span = redactor().span(span_with({"a": {"b": ["\ud83d"]}}, name="\ud83d", status_message="\ud83d"))
    assert msgspec.json.encode(span).decode().count("\ufffd") == 3


def everywhere_in_a_span(text):
    inner = {"plain": text, "list": ("a", text), "map": {"in": [{text: text}]}, "bytes": text.encode(), text: 1}
    inner["json"] = json.dumps([{"content": json.dumps({"result": f"line\n{text}"})}])
    inner["cut json"] = inner["json"][:-3]
    return span_with(
        inner,
        name=text,
        events=[Event(text, 1, inner)],
        links=[Link("c" * 32, "d" * 16, inner, trace_state=text)],
        status_message=text,
        trace_state=text,
        origin=Origin(resource=inner, scope_attributes=inner),
    )


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (KEY, {}),
        ("q7Zx0@example.com", {"redact_emails": True}),
        ("Zoë q7Zx0", {"redact_patterns": r"\bZoë \w+"}),
        ("tell me about q7Zx0", {"content": False}),
    ],
)
def test_a_forwarded_span_is_masked_at_any_depth_and_the_original_is_untouched(text, settings):
    span = everywhere_in_a_span(text)
    assert "q7Zx0" not in repr(redactor(**settings).span(span))
    assert span == everywhere_in_a_span(text)


def test_json_in_an_attribute_stays_json_and_is_rewritten_only_when_masked():
    attributes = {"a": '{"pin": 4711, "note": "pass: abc","n":1}', "b": '{ "n" : 1.0 }'}
    masked = redactor(redact_patterns=[r"pass: \S+", "4711"]).span(span_with(attributes)).attributes
    assert json.loads(masked["a"]) == {"pin": "[REDACTED:pattern]", "note": "[REDACTED:pattern]", "n": 1}
    assert masked["b"] == attributes["b"]


def test_an_attributes_name_can_mark_its_value_as_a_credential():
    attributes = {"http.request.header.authorization": ["Basic dXNlcjpwYXNz"], "config": {"api_key": KEY[3:]}}
    assert redactor().span(span_with(attributes)).attributes == {
        "http.request.header.authorization": ["Basic [REDACTED:bearer_token]"],
        "config": {"api_key": "[REDACTED:api_key]"},
    }


def test_pages_sent_as_images_do_not_swell_a_forwarded_span():
    pages = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}] * 50
    span = redactor().span(span_with({"input.value": json.dumps(pages), "raw": b"\xff" * 2000}))
    assert json.loads(span.attributes["input.value"])[49]["image_url"] == {"url": "[image/png, 12.3 kB]"}
    assert span.attributes["raw"] == "[file, 2.0 kB]"


def test_without_content_a_span_keeps_its_kind_model_and_usage():
    kept = {
        "mlflow.spanType": '"CHAT_MODEL"',
        "gen_ai.request.model": "m-1",
        "gen_ai.usage.input_tokens": 5,
        "langfuse.observation.usage_details": '{"input": 5}',
        "gen_ai.response.finish_reasons": ("stop",),
    }
    dropped = {"output.value": 42, "unknown.key": "yes", "gen_ai.agent.name": "who was told to do this"}
    span = redactor(content=False).span(span_with(kept | dropped))
    assert (span.name, span.attributes) == ("chat m-1", kept)


def test_a_value_nested_past_the_limit_is_withheld():
    value = KEY
    for _ in range(5000):
        value = [value]
    assert "['[WITHHELD]']" in repr(redactor().span(span_with({"deep": value})))


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(values, st.booleans(), st.booleans())
def test_any_attribute_value_comes_out_encodable_and_without_the_key(value, content, emails):
    span = span_with({"model": [value, KEY], "other": value})
    masked = redactor(content=content, redact_emails=emails).span(span)
    assert KEY.encode() not in msgspec.json.encode(masked)
