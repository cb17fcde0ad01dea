//! Opens a suite's store, alone or as a member of a set.

use std::path::Path;

use cairnlog::{Existence, Options, Result, Store, StoreSet};

/// Opens the store in `dir`, which is named as a member's directory is.
pub(crate) fn open(dir: impl AsRef<Path>, options: Options) -> Result<Store> {
    let dir = dir.as_ref();
    if !crate::rerun::is_as_member() {
        return Store::open_blocking(dir, options);
    }
    let (set, name) = (dir.ancestors().nth(2).unwrap(), dir.file_name().unwrap().to_str().unwrap());
    // So small that records are moved often. It closes with its member.
    let of_set = cairnlog::sim::tiny_shared_size(options.clone(), 128 << 10);
    StoreSet::open_blocking(set, of_set.existence(Existence::Any))?.store_blocking(name, options)
}
