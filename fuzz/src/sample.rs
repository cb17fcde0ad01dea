//! Sound files, and machines that hold them edited behind valid checksums.

use std::path::PathBuf;

use cairnlog_disk::internal::ConfigExt;
use cairnlog_disk::sim::{Config, Sim};

use crate::edit::{Script, places};

pub(crate) struct File {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    places: Vec<usize>,
    mend: fn(&mut [u8]),
}

impl File {
    pub(crate) fn new(path: PathBuf, bytes: Vec<u8>, mend: fn(&mut [u8])) -> Self {
        // If the format has changed and mending has not, no input would get past a checksum.
        let mut mended = bytes.clone();
        mend(&mut mended);
        assert!(mended == bytes, "mending spoils the sound file {path:?}");
        Self { places: places(&bytes), path, bytes, mend }
    }
}

/// A machine with the files of `sample`, on which the rest of `script` has edited the `targets`.
pub(crate) fn edited(sample: &[File], targets: &[usize], mut script: Script<'_>) -> Sim {
    let mut files: Vec<_> = sample.iter().map(|file| file.bytes.clone()).collect();
    // A few edits come after the mending, as plain damage.
    let mut mended = false;
    while !mended || !script.is_empty() {
        let choice = usize::from(script.byte());
        if !mended && (script.is_empty() || choice == 255) {
            targets.iter().for_each(|&n| (sample[n].mend)(&mut files[n]));
            mended = true;
        } else {
            let target = targets[choice % targets.len()];
            script.edit(&mut files[target], &sample[target].places);
        }
    }
    let sim = Sim::with(Config::new(0).in_order().patience(10_000));
    sample.iter().zip(&files).for_each(|(file, bytes)| sim.write(&file.path, bytes).unwrap());
    sim
}
