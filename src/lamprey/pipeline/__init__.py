"""What the Snakemake rules know: the config, the sample sheet and the plan of jobs."""
