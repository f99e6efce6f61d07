"""Items as data sets and flat tables.

Each format counts what it cannot express in `losses`, whose keys are the phrases that `export` prints.
"""
