"""People's and judges' labels: storing, importing and comparing them, and sending them to a tracing backend."""
