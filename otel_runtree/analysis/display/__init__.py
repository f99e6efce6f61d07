"""How an item is presented to a person, whether in the terminal or in the viewer."""
