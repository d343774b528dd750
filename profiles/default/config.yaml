# Snakemake applies this to every run, on top of any --profile. Each key here replaces that
# profile's key whole, so resources must never be set here.

# One bad sample or arm does not stop independent work.
keep-going: true
# A job that was killed along with Snakemake is simply run again.
rerun-incomplete: true
printshellcmds: true
