//! Chunks and their descriptions, column by column.

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    chunk::Tensors, fate::Fate, mapping::Mapping, plan::Plan, pod5::index::Read, profile::Profile,
    read_key::read_key, scan::measure::Measured, spec::ChunkSpec,
};

#[derive(Default)]
pub struct Batch {
    pub tensors: Tensors,
    /// Read names, end to end.
    pub names: Vec<u8>,
    pub name_lengths: Vec<u32>,
    /// [`read_key`] of the read's name, and of its parent's.
    pub read_key: Vec<u64>,
    pub parent_key: Vec<u64>,
    pub record: Vec<u64>,
    pub run: Vec<u32>,
    /// -1 where the site is not aligned.
    pub reference: Vec<i32>,
    pub position: Vec<i64>,
    pub reverse: Vec<bool>,
    /// The site's index in SEQ from the read's 5' end; -1 where it is deleted.
    pub called_base: Vec<i32>,
    pub profiles: Vec<Profile>,
    /// A scan's reads, which give no chunks.
    pub measured: Vec<Measured>,
}

impl Batch {
    /// Adds the rows that go with a read's tensors.
    pub fn describe(&mut self, plan: &Plan, source: &Read, profile: Option<Profile>) {
        let keys = (read_key(&plan.name), xxh3_64(&source.id));
        for site in &plan.sites {
            self.names.extend(&plan.name);
            self.name_lengths.push(plan.name.len() as u32);
            self.read_key.push(keys.0);
            self.parent_key.push(keys.1);
            self.record.push(plan.ordinal);
            self.run.push(source.run);
            self.reference.push(site.place.reference.map_or(-1, |id| id as i32));
            self.position.push(site.place.position as i64);
            self.reverse.push(site.place.reverse);
            self.called_base.push(site.called_base.map_or(-1, |at| at as i32));
        }
        self.profiles.extend(profile);
    }

    /// Does for a scan what `Cutter::cut` does for chunks.
    pub fn measure(
        &mut self,
        spec: &ChunkSpec,
        plan: &Plan,
        source: &Read,
        signal: &[i16],
        profile_bases: usize,
    ) -> Result<Option<Profile>, Fate> {
        let mapping = Mapping::new(spec, &plan.track, source, signal)?;
        let read = mapping.read();
        self.measured.push(Measured::of(plan, &read, xxh3_64(&source.id))?);
        Ok((profile_bases > 0).then(|| Profile::of(&read, profile_bases)))
    }

    pub fn concat(mut parts: Vec<Batch>) -> Batch {
        // A read with very many sites makes a part alone, which is too large to copy.
        if parts.len() == 1 {
            return parts.swap_remove(0);
        }
        let mut whole = Batch::default();
        macro_rules! join {
            ($($($field:ident).+),*) => {$(
                whole.$($field).+.reserve_exact(parts.iter().map(|p| p.$($field).+.len()).sum());
                parts.iter_mut().for_each(|part| whole.$($field).+.append(&mut part.$($field).+));
            )*};
        }
        join!(tensors.signal, tensors.features, tensors.kmer, tensors.map, tensors.context);
        join!(tensors.map_bases, tensors.focus, names, name_lengths, read_key, parent_key);
        join!(record, run, reference, position, reverse, called_base, profiles, measured);
        whole
    }
}
