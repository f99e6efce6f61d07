"""The words and tools of one long story, a laundry's disputed invoice, which every back_office_* agent plays.

A router or a handoff picks the desk, which reads the terms and two records. Of two changes to the account, a supervisor
allows one. A reviewer sends a note back once, and a preference is remembered.
"""

import time
from typing import Literal

from pydantic import BaseModel

ROUTER = "Sort this request to a desk of the laundry. Give words to search its terms with."
RECEPTION = "You are the front office of a laundry. Pass each request to the right desk."
BILLING = "You keep the accounts of a commercial laundry. Check the records before you agree to anything."
TRANSPORT = "You plan the van rounds of a commercial laundry."
REVIEWER = "You proofread notes to customers. Reply ACCEPT or REVISE, with a reason."
MEMORY = "Extract any lasting preference from this message. Reply with one line."
DENIAL = "Supervisor declined: fees are for the director to waive."
TURNS = (
    "The Quayside Hotel says invoice 7731 bills for sheets they never got. Are they right?",
    "Then credit them the difference, and drop their late fee as well.",
    "Now write them a short note. From today I want all our letters signed Linen Accounts.",
)
TERMS = (
    "Clause 4: shortfalls are refunded at the billed unit rate.",
    "Clause 9: the dock scan is the record of what arrived.",
)


class Route(BaseModel):
    """The desk that takes a request."""

    desk: Literal["billing", "transport"]
    search: str
    reason: str


def search_terms(query: str) -> str:
    """Search the terms of trade."""
    return "\n".join(TERMS)


def invoice_lines(number: int) -> str:
    """Read the lines of an invoice."""
    time.sleep(0.15)
    return "240 king sheets at 0.85; overdue charge 15.00"


def dock_scans(invoice: int) -> dict:
    """Count what was scanned at the customer's dock."""
    time.sleep(0.05)
    return {"scanned": 200, "remark": "cage 6 returned unopened"}


def issue_credit(invoice: int, amount: float) -> str:
    """Issue a credit note."""
    return "CN-5120 posted to the sales ledger"


def waive_fee(invoice: int) -> str:
    """Cancel the late fee of an invoice."""
    return "fee cancelled"


READS = (invoice_lines, dock_scans)
CHANGES = (issue_credit, waive_fee)


def allowed(tool):
    """What the supervisor decides."""
    return tool == "issue_credit"


def is_note(reply):
    return reply.startswith("Dear")


def with_terms(passages):
    return f"{BILLING}\n\nTerms that apply:\n" + "\n".join(passages)


def feedback(verdict):
    return f"The proofreader sent your note back. {verdict}"
