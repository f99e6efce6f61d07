"""A Potato project for a folder of items: writing it, running it, and reading its labels back."""
