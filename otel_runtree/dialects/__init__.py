"""Reads what a span means, from its attributes in any tracing convention, into frozen facts."""
