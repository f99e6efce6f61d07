"""The viewer, the Potato project and its labels."""
