"""Shows results to people: the HTML report, the table of comparisons, `inspect` and plots."""
