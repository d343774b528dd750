"""A strict reader of MM and ML, written from section 1.7 of the SAM tags specification."""

import re
from collections import defaultdict

GROUP = re.compile(r"([ACGTUN])([-+])([a-zACGTUN]+|[0-9]+)([.?]?)((?:,[0-9]+)*);")
BASE_OF_CODE = dict(zip("mhfcCgebTUaAoGnN", "CCCCCTTTTUAAGGNN", strict=True))


def read_modifications(record):
    """Each ML byte, by index along the basecalled read, strand and code.

    A base that the mode `.` leaves out has the value 0, and one that `?` leaves out is absent.
    Tags that break the specification, or that modkit would drop, fail an assertion.
    """
    text = record.get_tag("MM") if record.has_tag("MM") else ""
    groups = list(GROUP.finditer(text))
    assert "".join(group[0] for group in groups) == text
    values = list(record.get_tag("ML")) if groups else []
    assert not record.has_tag("MN") or record.get_tag("MN") == record.query_length
    sequence = record.get_forward_sequence()
    listed, implied = defaultdict(dict), defaultdict(dict)
    for group in groups:
        base, strand, names, mode, skips = group.groups()
        codes = [names] if names.isdigit() else list(names)
        assert strand == "-" or all(BASE_OF_CODE.get(code, base) == base for code in codes)
        indices = [
            at for at, found in enumerate(sequence) if base.replace("U", "T") in (found, "N")
        ]
        sites, count = [], -1
        for skip in skips.split(",")[1:]:
            count += int(skip) + 1
            sites.append(indices[count])
        for at in sites:
            for code in codes:
                assert code not in listed[at, strand], "a base is called twice"
                listed[at, strand][code] = values.pop(0)
        for at in set(indices) - set(sites) if mode != "?" else ():
            implied[at, strand] |= dict.fromkeys(codes, 0)
    assert not values
    assert not listed.keys() & implied.keys(), "an implicit call meets an explicit one"
    assert all(sum(calls.values()) <= 255 for calls in listed.values()), "a sum is over 1"
    return {
        (at, strand, code): value
        for (at, strand), calls in (listed | implied).items()
        for code, value in calls.items()
    }
