# aa-tRNA-seq: which amino acid does a tRNA carry?
# Label each sample with its amino acid. One model tells all the labels apart.

# The A of CCA, where the tRNA meets the 3' adapter.
sites: {motif: CCAGGC, offset: 2}

comparisons: all

# Hide the tRNA's own bases, which would give the amino acid away. The signal still shows which
# tRNA it is: where each amino acid sits on several, test on unseen ones with the line below.
train: {mask: before}
# split: {by: reference}
