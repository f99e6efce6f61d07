"""What the processor and the exporter need to live in somebody else's process: a queue, a thread, forks and exits."""
