# DNA: is the C of a CpG methylated?
# Label the samples `canonical` and `5mC`.

sites: {motif: CG, offset: 0}

# On DNA, refining the base boundaries against the level table makes 5mC much easier to see.
chunks: {refine: true}

comparisons:
  cpg: [canonical, 5mC]

# Calls are written as MM and ML tags, and summed up as bedMethyl.
tagging:
  mod_codes: {5mC: m}
