"""Where stored items, and the scores that came after them, lie."""
