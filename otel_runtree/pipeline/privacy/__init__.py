"""What may leave the process. `redact.py` is the way in; the other files find, mask or withhold one kind of thing."""
