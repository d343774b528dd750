# aa-tRNA-seq: does a tRNA carry an amino acid?
# Label the deacylated samples `uncharged`. Every other label counts as charged.

# The A of CCA, where the tRNA meets the 3' adapter.
sites: {motif: CCAGGC, offset: 2}

comparisons:
  charging: {uncharged: [uncharged], charged: rest}

# Hide the tRNA's own bases, so that a model cannot learn which tRNAs tend to be charged.
train: {mask: before}

# The cl tag: 255 times the probability that the read is charged.
tagging: {uncharged_class: uncharged}
