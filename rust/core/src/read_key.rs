//! The number by which a read is known in corpora, splits and filters.

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

/// A hash of a read's name, in any letter case. Stored corpora and their splits depend on it.
pub fn read_key(name: &[u8]) -> u64 {
    Uuid::try_parse_ascii(name).map_or_else(|_| xxh3_64(name), |id| xxh3_64(id.as_bytes()))
}
