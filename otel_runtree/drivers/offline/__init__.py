"""The driver that converts files. It reads all of them before it builds an item, so it needs no assembler."""
