"""The report of a run: one offline HTML page, and one table across comparisons and arms."""
