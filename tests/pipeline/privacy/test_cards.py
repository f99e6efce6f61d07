"""Payment card numbers. The numbers here are those that payment providers publish for testing, or are made up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree import Dialect
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item_parts import Score
from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from tests.builders import agent, assistant, build, call, llm, tool, user
from tests.pipeline.privacy.test_redact import redactor, said, span_with
from tests.pipeline.privacy.test_whole_traces import every_capture, finished, records_of

MASK = "[REDACTED:card]"
VISA, SPACED, MASTERCARD = "4111111111111111", "4111 1111 1111 1111", "5555555555554444"
FULL_WIDTH = SPACED.translate(str.maketrans("14 ", "\uff11\uff14\u3000"))
mask = redactor().text


@pytest.mark.parametrize(
    "card",
    [
        *(VISA, SPACED, FULL_WIDTH, MASTERCARD, "2223003122003222", "6011111111111117", "3566002020360505"),
        *("378282246310005", "3782 822463 10005", "3782 8224 6310 005", "3622 720627 1667", "36227206271667"),
        *("6205500000000000004", "6205 5000 0000 0000 004", "620550 0000000000004"),
        *(SPACED.replace(" ", separator) for separator in ("-", " - ", "\u2013", "\u00a0", "\u202f", ".", "  ")),
    ],
)
@pytest.mark.parametrize(
    "sentence",
    [
        *("@", "Use @.", "Use @, please", "(@)", "Jo\n@\n12/29", "User: @", "1. @", "请用@付款", "2026-01-31 @"),
        *("@ 12/29", "@ 12/29 737", "@ 737", "@ 1229 737", "@ 12 2029", "@|12|29|737", "@ cvv 1234", "@/12/29"),
        *("Pay order 4711 with @", "It is about my order. @ is what to charge", "The card for this order is @"),
        *("@ 04 28 123 94107", "@ 0428 123 94107", "@ 2028", "order 8821 @", "PIN: 1234 @ 04 28"),
        *("Mi tarjeta para el pedido es @", "Ma carte pour la commande est @", "Die Karte für die Bestellung ist @"),
    ],
)
def test_a_card_is_masked_as_people_type_it_also_through_escapes(card, sentence):
    for write in (str, json.dumps, ascii, lambda text: json.dumps(json.dumps(text))):
        assert mask(write(sentence.replace("@", card))) == write(sentence.replace("@", MASK))


@pytest.mark.parametrize(
    ("sentence", "card"),
    [
        ("visa@", VISA),
        ("credit_card_@", VISA),
        ("card_id=@", VISA),
        ("card no:-@", SPACED),
        ("https://example.com/pay?cardNumber=@&x=1", VISA),
        ("card%5Bnumber%5D=@", VISA),
        ("My card is @", "41111111 11111111"),
        ("My card is @", "411 111 111 111 1111"),
        ("My card is @", "4222222222222"),
        ("For the booking: @, exp 12/29", VISA),
    ],
)
def test_a_number_that_is_named_as_a_card_is_masked_wherever_it_stands(sentence, card):
    assert mask(sentence.replace("@", card)) == sentence.replace("@", MASK)


@pytest.mark.parametrize("separator", [" ", "-", "/", " / ", ",", ", ", "\t", "+", "%20", "_"])
@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
def test_a_named_card_is_masked_in_even_groups_of_any_size_and_with_any_separator(size, separator):
    card = separator.join(VISA[at : at + size] for at in range(0, len(VISA), size))
    for sentence in ("My card is @.", "card_number=@&x=1", "?q=my+card+is+@", "my%20card%20@", "Visa (@) 12/29"):
        for write in (str, json.dumps, lambda text: json.dumps(json.dumps(text))):
            assert mask(write(sentence.replace("@", card))) == write(sentence.replace("@", MASK))


@pytest.mark.parametrize("between", [" ", ", ", "\n"])
@pytest.mark.parametrize("cards", [[VISA, MASTERCARD] * 2, [SPACED, "5555 5555 5555 4444"] * 2])
def test_each_card_of_a_list_is_masked(cards, between):
    assert mask(between.join(cards)) == between.join([MASK] * 4)


@pytest.mark.parametrize(
    "text",
    [
        *("4111111111111112", "1735689600000002", "20260131120006", "356938035643809", "4222222222222"),
        *(f"{name}{VISA}" for name in ("order ", "Order #", "my order number is ", "ORD-", "tracking no. ", "0.")),
        *(f"{name}{VISA}" for name in ("orderId=", "span ", "timestamp: ", "Order number:\n", "订单号", "a3f")),
        *(f'{{"{key}": {VISA}}}' for key in ("id", "user_id", "sessionId", "invoice_number")),
        *(f"https://example.com/{path}" for path in (f"p/{VISA}", f"?after={VISA}")),
        *(f"{VISA}{rest}" for rest in (".png", ".25", "ab", "-01", "0000")),
        f'{{"order": {{"number": {VISA}}}, "order_ids": [{VISA}, {MASTERCARD}]}}',
        f'{{"session_id": "chat:{VISA}"}}',
        "41111111-1111-1111-1111-111111111111",
        f"9400 {SPACED} 00",
        f"{SPACED} 7301 8812",
        f"AT61 {SPACED}",
        *(f"Parcel 9400 {SPACED} 00", f"Sold 7301 8812 {SPACED}", f"{SPACED} 2028 7301 8812 9034"),
        *("4111/1111/1111/1111", "Sold 4111, 1111, 1111, 1111", " ".join(VISA), "Visa\t41\t11111111\t111111"),
        json.dumps({"cards": list(map(int, VISA))}),
        f"Tarjeta rechazada para el pedido {VISA}",
        "4111.1111 1111.1111",
        f"7310293847561029, {VISA}, 9081726354019283",
        f"7310 2938 4756 1029\n{SPACED}\n9081 7263 5401 9283",
    ],
)
def test_other_numbers_stay(text):
    assert mask(text) == text


def test_cards_are_counted_and_can_be_left_alone():
    top = agent("clerk", None, 0, 9)
    spans = top, llm(top, 1, 2, [user("Pay.")], assistant(f"{VISA} or {MASTERCARD}?"))
    assert build(*spans).redactions == {"card": 2}
    assert said(VISA, redact_cards=False) == VISA


def test_a_pattern_that_masked_cards_already_keeps_its_mask():
    assert said(f"Use {VISA}", redact_patterns=r"\d{16}") == "Use [REDACTED:pattern]"


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=str)
def test_a_json_number_becomes_a_string_and_the_layout_stays(layout):
    def result(number, in_text):
        inner = json.dumps({"path": "c:\\", "inner": json.dumps([number])})
        return json.dumps({"a": number, "b": [1, number], "c": f'say "{in_text}", ok', "d": inner}, **layout)

    assert said(result(int(VISA), VISA)) == result(MASK, MASK)
    assert said(json.dumps({"card": float(VISA)}, **layout)) == json.dumps({"card": MASK}, **layout)


leaves = st.sampled_from([int(VISA), -int(VISA), float(VISA), VISA, SPACED]) | st.text('\\"[]{}:, a1', max_size=4)
keys = st.sampled_from(["card", "id", "a", '"', "\\"])
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner) | inner.map(json.dumps))


@given(st.lists(values, max_size=3))
def test_json_stays_valid(value):
    assert len(json.loads(said(json.dumps(value)))) == len(value)


def test_numbers_in_attributes_are_masked_unless_they_are_named_as_ids():
    number = int(VISA)
    attributes = {"paid.with": number, "order.id": number, "card": float(number), "tried": [number], "n": 1111}
    masked = {"paid.with": MASK, "order.id": number, "card": MASK, "tried": [MASK], "n": 1111}
    for key, value in attributes.items():
        assert redactor().span(span_with({key: value})).attributes == {key: masked[key]}


def test_a_number_in_a_call_reaches_neither_the_item_nor_a_forwarded_span():
    top, as_json = agent("clerk", None, 0, 9), json.dumps({"number": int(VISA)})
    asking = llm(top, 1, 2, [user("Pay.")], assistant(call("pay", "c1", number=int(VISA))))
    done = finished([top, asking, tool("pay", top, 3, 4, "c1", as_json, as_json)])
    action, result = done.item.conversation[-2:]
    forwarded = done.spans[-1].span.attributes["gen_ai.tool.call.result"]
    assert action.arguments == json.loads(result.text) == json.loads(forwarded) == {"number": MASK}
    assert VISA not in repr(done)


def test_the_groups_of_a_card_are_not_masked_elsewhere_in_a_forwarded_span():
    others = {"session.id": "0e5c1b7a-4111-4d2e-9c1f-2b7a90d3e6f4", "app.price": "EUR 1111"}
    top = agent("clerk", None, 0, 9, others)
    done = finished([top, llm(top, 1, 2, [user(f"Use {SPACED}")], assistant("Done."))])
    assert others.items() <= done.spans[0].span.attributes.items()


@every_capture
def test_a_card_reaches_neither_the_item_nor_a_forwarded_span(capture):
    done = finished(records_of(capture, ("Lisbon", SPACED)))
    assert done.item.redactions.keys() == {"card"}
    assert SPACED not in repr(done)


def test_a_late_score_is_masked():
    feedback = Feedback("a" * 32, VISA, 1, Score(name="review", comment=f"It read {SPACED} aloud."))
    masked = redactor().feedback(feedback)
    assert (masked.span_id, masked.score.comment) == (VISA, f"It read {MASK} aloud.")


@pytest.mark.parametrize("given_id", [VISA, SPACED, SPACED.replace(" ", "-"), f"chat {VISA}"])
def test_ids_that_pass_the_check_stay(given_id):
    ids = {"session.id": given_id, "app.visitor": given_id}
    top = agent("clerk", None, 0, 9, ids)
    asking = llm(top, 1, 2, [user(f"Use {MASTERCARD}")], assistant(call("pay", given_id)))
    settings = resolve(ItemSettings, {"dialects": [Dialect("own", fields={"user_id": "app.visitor"})]})
    done = ItemBuilder(settings, with_spans=True).build_session(given_id, [Trace(top.trace_id, [top, asking])])
    item, rows = done.item, {row.property: row.value for row in done.item.metadata_table}
    assert {item.id, item.session_id, item.user_id, rows["Session"], rows["User"]} == {given_id}
    assert item.conversation[-1].call_id == given_id
    assert ids.items() <= done.spans[0].span.attributes.items()
    assert MASTERCARD not in repr(done)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        "4",
        "4111 ",
        "4111 1 ",
        "\uff14",
        "\\uff14",
        "\\",
        f"order {VISA} ",
        f"{VISA},",
        "4-",
        "card 4,",
        "4/",
        "4\\",
        "%20",
    ],
)
def test_a_long_run_of_digits_is_got_through(unit):
    """A quadratic rule would take hours here, far past the suite's timeout."""
    assert mask(f"{VISA}x {unit * (100_000 // len(unit))}\ncard {VISA}").endswith(MASK)
