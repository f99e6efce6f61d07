"""Items as data sets and flat tables. Each format counts, by a plain phrase, what it cannot express."""
