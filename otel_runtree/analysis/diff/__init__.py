"""Two versions of an agent, paired by case: what each change fixed and broke, and where the runs part ways."""
