"""Forwards each finished trace as OTLP, with the attributes that backends need to show it correctly."""
