"""Labels as rows that name their run and turn, whichever store they came from, and the output of those rows."""
