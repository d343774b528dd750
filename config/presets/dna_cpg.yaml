# DNA: is the C of a CpG methylated?
# Label the samples `canonical` and `5mC`.

sites: {motif: CG, offset: 0}

comparisons:
  cpg: [canonical, 5mC]

# Base qualities differ between runs, and a model that saw them would learn which run a read is of.
train: {drop_channels: base_quality}

# Calls are written as MM and ML tags, and summed up as bedMethyl.
tagging:
  mod_codes: {5mC: m}
