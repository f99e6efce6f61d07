"""Tests against heavy outside parts, each in its own environment."""
