"""Whether two things belong together. `table.py` ranks the evidence, and the other files hold its tests."""
