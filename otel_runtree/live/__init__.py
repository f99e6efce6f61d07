"""Traces assembled and delivered while spans arrive."""
