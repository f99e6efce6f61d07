"""A model as an annotator: its prompt, the requests to its server, and asking it about many runs."""
