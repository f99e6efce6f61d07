"""Reads what a number is from the word or key before it, and from the characters that touch it.

A check digit lets one random number in ten through, so the digits alone cannot tell a card from an order number.
Each rule reads only what `context_of` gives it, so its time is bounded.
"""

from __future__ import annotations

import re

CONTEXT_CHARS = 100
"""This holds a long attribute name, a clause of a sentence, or a few numbers of a list."""

_CARD_WORDS = (
    r"(?:credit|debit|bank|payment)?cards?|cc|ccn|pan|visa|mastercard|amex|american express|diners|discover|jcb"
    r"|unionpay|maestro|tarjeta|carte|carta|cart[aã]o|(?:kredit)?karten?|kaart|карт[аыу]"
)
_ID_WORDS = (
    r"u?uid|guid|id|identifier|order|invoice|tracking|shipment|parcel|waybill|ticket|booking|reservation|confirmation"
    r"|reference|ref|receipt|transaction|txn|trace|span|parent|session|thread|job|timestamp|ts|snowflake|serial|sku"
    r"|barcode|ean|gtin|isbn|imei|imeisv|iccid|hash|checksum|seed|nonce|cursor|offset|bytes|size|count|total|sum"
    r"|pedido|commande|bestellung|bestell|rechnungs?|facture|factura|заказа?"
)
# These name an id only before a word for "number". By themselves they are speakers or prose: "User:", "in that case".
_OWNER_WORDS = r"user|customer|client|member|case|policy|message|request|run|call|conversation|product|item|device"
_NUMBER_WORDS = r"numbers?|num|nos?\.?|nr\.?|nummer|n[uú]mero|номер"
_FORMS_OF_IS = r"is|was|ist|war|lautet|est|était|es|era"
_LINKING_WORDS = rf"{_FORMS_OF_IS}|are|code|value|details"
# Chinese, Japanese and Korean put no space before a word, and may add a particle or two after it.
_CJK_CARD_WORDS, _CJK_ID_WORDS = "卡|カード|카드", "订单|訂單|单号|單號|编号|注文|追跡|주문"
_CJK_ENDING = r"(?:号码?|號碼?|番号| ?번호)?[是为為はが는]?"

# A name does not reach past a comma, the end of a sentence, or the end of a line unless that line ends in a colon.
_GAP = r"""(?:[ \t_:=#"'`*(\[\]{>|/\x1f\uff1a\u00a0\u2116-]|\.(?! )|(?<=[:\[{])\r?\n)*+"""
_EARLIER_IN_LIST = r"""(?:\d{9,}["']?,\s*["']?)*"""
_UP_TO_NUMBER = rf"(?:{_GAP}(?:{_NUMBER_WORDS}|{_LINKING_WORDS}))*{_GAP}{_EARLIER_IN_LIST}\Z"
_WORD_START = r"(?<![a-z0-9])"

# In "the card for this order is", the number is the card's and not the order's.
_PREPOSITIONS = r"for|on|of|with|para|del?|con|pour|du|avec|f[uü]r|von|mit|zu[mr]?"
_CLAUSE_WORD = r" [\w'\u2019]+"
_CARD_FOR = (
    rf"(?:{_CLAUSE_WORD}){{0,3}} (?:{_PREPOSITIONS})(?:{_CLAUSE_WORD}){{1,3}}(?: (?:{_FORMS_OF_IS})|[ \u00a0]?:)"
)
# These two take milliseconds to compile and are seldom needed, so `re` compiles them at their first use.
_CARD_NAME = (
    rf"(?:{_WORD_START}(?:{_CARD_WORDS})(?:[ _]?id|{_CARD_FOR})?|(?:{_CJK_CARD_WORDS}){_CJK_ENDING}){_UP_TO_NUMBER}"
)
_ID_NAME = (
    rf"(?:{_WORD_START}(?:(?:{_ID_WORDS})(?:id)?s?|(?:{_OWNER_WORDS})(?:ids?|{_GAP}(?:{_NUMBER_WORDS})))"
    rf"|(?:{_CJK_ID_WORDS}){_CJK_ENDING}){_UP_TO_NUMBER}"
)
# This matches `session_id": "chat:` and `id=a-`, where the number is the rest of an id's value.
_UNDER_ID_KEY = re.compile(rf"""{_WORD_START}(?:u?uid|id)s?["']?(?:=["']?|: ?["']|:\x1f"?)[^\s"',;&]*\Z""")
# This finds the key `phone` in `{"phone": "`, in `phone=` and in `"phone": [`.
_KEY = re.compile(r"""([\w.-]++)(?:["']: ?|=|:\x1f)[\["']*\Z""")
_CAMEL_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_URL_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}|\+")

# These join a number to what is before it: `a3f`, `ORD-`, `/p/`, `0.` or `?after=`.
_JOINED_BEFORE = re.compile(r"(?:[A-Za-z0-9_#@/+-]|[A-Za-z0-9]\.|[?&][\w.%\[\]-]+=)\Z")
# These join a number to what is after it: `ab`, `@example.com`, `-01`, `.25` or `.png`.
_JOINED_AFTER = re.compile(r"[A-Za-z0-9_@]|-[A-Za-z0-9]|\.(?:\d|[a-z]{2,4}\b)")


def context_of(text: str, start: int, end: int) -> tuple[str, str]:
    """The text before and after a number. It stops at NUL, which joins texts that are scanned together."""
    before, after = text[max(start - CONTEXT_CHARS, 0) : start], text[end : end + CONTEXT_CHARS]
    return before.rpartition("\0")[2], after.partition("\0")[0]


def is_named_as_card(before: str) -> bool:
    return bool(re.search(_CARD_NAME, _words(before)))


def is_named_as_id(before: str) -> bool:
    """True after a name for an order, an id, a time or a count, as in `orderNumber=` or "tracking no. "."""
    return bool(re.search(_ID_NAME, _words(before)))


def is_under_id_key(before: str) -> bool:
    """True anywhere in the value of a key such as `session.id`, if the value has no space up to there."""
    return bool(_UNDER_ID_KEY.search(_words(before)))


def key_of(before: str) -> str | None:
    """The key in lower case, if the number is a value in JSON, in an assignment or in an attribute."""
    return found[1].lower() if (found := _KEY.search(before)) else None


def is_part_of_word(before: str, after: str) -> bool:
    """True within something longer, such as a hash, a UUID, a URL, a file name or a decimal fraction."""
    return bool(_JOINED_BEFORE.search(before) or _JOINED_AFTER.match(after))


def _words(before: str) -> str:
    """The text in lower case, with the words of `cardNumber` and of a form's `card%5Bnumber%5D` set apart."""
    return _URL_ESCAPE.sub(" ", _CAMEL_BREAK.sub("_", before)).lower()
