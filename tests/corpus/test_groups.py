import numpy as np
import pytest

from lamprey.common.arrays import Groups, first_rows


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 5000])
@pytest.mark.parametrize("high_bits", [0, 3, 54])
def test_groups_agree_with_unique_however_alike_the_keys_high_bits_are(count, high_bits):
    rng = np.random.default_rng(count)
    high = rng.integers(2**high_bits, size=count, dtype=np.uint64) << np.uint64(64 - high_bits)
    keys = rng.choice(high | rng.integers(1024, size=count, dtype=np.uint64), count)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    assert Groups(keys).first_rows().tolist() == first.tolist()
    assert first_rows(keys).tolist() == first[group].tolist()
