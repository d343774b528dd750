# Direct RNA: is a base modified? As it stands, this is for m6A.
# Label the samples `unmodified` (in vitro, or a knockout) and `modified`.

# Where only known positions are modified in the modified sample, add them as `bed: sites.bed`.
sites: {motif: DRACH, offset: 2}

comparisons:
  modification: [unmodified, modified]

# The code in MM tags and bedMethyl: a is m6A, m is m5C, 17802 pseudouridine and 17596 inosine.
tagging:
  mod_codes: {modified: a}
