"""Decides what may leave the process. `redact.py` is the entry point, and the other modules are its helpers."""
