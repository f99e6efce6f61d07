"""The tools and documents that the situations share."""

POLICIES = ["Returns are free within 30 days of delivery.", "Parcels leave the warehouse on weekdays."]
QUESTION = "How long do I have to send something back?"
REFUND = "I want my money back for order A-17."
SLOGAN = "Write a slogan for a kettle."
CHAT = ["Hello.", "Where is order A-17?", "Thanks."]


def find_order(order: str) -> str:
    """Look an order up."""
    return f"{order}: one kettle, sent on Monday"


def issue_refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}"
