import json
import subprocess
import sys

import pytest

from otel_runtree.model.settings import SettingError
from tests.builders import agent, assistant, build, llm, user
from tests.pipeline.privacy.test_redact import redactor, said, span_with
from tests.pipeline.privacy.test_whole_traces import finished

PHONE, IBAN = "[REDACTED:phone]", "[REDACTED:iban]"
ON = {"redact_phones_and_ibans": True}
WITH_REGIONS = ON | {"phone_regions": ["us", "GB"]}


@pytest.mark.parametrize(
    ("value", "mask"),
    [
        *((phone, PHONE) for phone in ("+14155552671", "+1 (415) 555-2671", "+44\u00a020\u00a07946\u00a00958")),
        *((iban, IBAN) for iban in ("DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "be68 5390 0754 7034")),
        ("AT61 1904 3002 3457 3201", IBAN),
    ],
)
@pytest.mark.parametrize("sentence", ["@", "Use @.", "one\n@ or so and @ too", "tel:@"])
def test_phone_numbers_and_ibans_are_masked_once_the_switch_is_on(value, mask, sentence):
    for write in (str, json.dumps):
        text = write(sentence.replace("@", value))
        assert (said(text), said(text, **ON)) == (text, write(sentence.replace("@", mask)))


@pytest.mark.parametrize("number", ["(415) 555-2671", "415.555.2671", "4155552671", "020 7946 0958"])
def test_a_number_without_a_plus_needs_its_region(number):
    text = f"Call me on {number}."
    assert (said(text, **ON), said(text, **WITH_REGIONS)) == (text, f"Call me on {PHONE}.")


@pytest.mark.parametrize(
    "text",
    [
        *("order 4155552671", '{"busy_ns": 4155552671}', "415.5552671", "+49.301234567", "a4155552671", "+1 234 567"),
        *("2026-01-31 12:30:00", "201.255.50.123", "DE89370400440532013001", "xDE89370400440532013000"),
    ],
)
def test_other_numbers_stay(text):
    assert said(text, **WITH_REGIONS) == text


def test_a_phone_number_that_is_a_json_number_becomes_a_string():
    assert said('{"phone":4155552671}', **WITH_REGIONS) == f'{{"phone":"{PHONE}"}}'
    span = redactor(**WITH_REGIONS).span(span_with({"user.phone": 4155552671, "idle_ns": 4155552671}))
    assert span.attributes == {"user.phone": PHONE, "idle_ns": 4155552671}


@pytest.mark.parametrize(("given", "shown"), [("4155552671", "4155552671"), ("+14155552671", PHONE)])
def test_a_user_id_is_masked_only_if_its_plus_shows_it_to_be_a_phone_number(given, shown):
    top = agent("clerk", None, 0, 9, {"user.id": given})
    assert build(top, llm(top, 1, 2, [user("Hi")], assistant("Hello")), **WITH_REGIONS).user_id == shown


def test_a_message_that_is_only_a_phone_number_is_masked_in_a_forwarded_span_too():
    top = agent("clerk", None, 0, 9)
    done = finished([top, llm(top, 1, 2, [user("4155552671")], assistant("Noted."))], **WITH_REGIONS)
    assert "4155552671" not in repr(done)


def test_an_unknown_region_is_refused():
    with pytest.raises(SettingError, match="phone_regions 'UK'"):
        redactor(**ON, phone_regions="UK")
    with pytest.raises(SettingError, match="unless redact_phones_and_ibans is on"):
        redactor(phone_regions="US")


@pytest.mark.parametrize("library", ["phonenumbers", "stdnum"])
def test_a_missing_library_names_the_extra(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(SettingError, match=r"otel-runtree\[pii\]"):
        redactor(**ON)


def test_the_libraries_are_not_imported_while_the_switch_is_off():
    program = (
        "import sys; from otel_runtree.pipeline.build import ItemBuilder, ItemSettings; ItemBuilder(ItemSettings());"
        "sys.exit('phonenumbers' in sys.modules or 'stdnum' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("unit", ["4", "+1 ", "+", "(", "415 ", "DE89 ", "a"])
def test_a_long_run_of_near_misses_is_got_through(unit):
    assert said(f"{unit * (20_000 // len(unit))}\nor +14155552671", **WITH_REGIONS).endswith(PHONE)
