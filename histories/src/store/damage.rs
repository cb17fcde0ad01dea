//! Rot in snapshots and segments, and the scrub that must find it.

use cairnlog::{Health, Options, SnapshotInfo};
use cairnlog_disk::internal::{SimFilesExt, lock};

use super::check::{dir_of, is_intact};
use super::model::Model;
use super::{DIRS, Name, World};
use crate::harm::harm;
use crate::site::Site;
use std::path::Path;

impl World {
    /// Damages a file of a snapshot, or of a transfer that was cut.
    pub(super) fn damage_a_snapshot(&mut self, name: Name) {
        let (listed, sim) = (self.store(name).snapshots(), &self.machine.sim);
        let mut files = sim.files(format!("{}/pending", DIRS[name])).unwrap_or_default();
        // No store can tell rot from what the application wrote, before it has hashed the file.
        if files.iter().any(|file| file.to_string_lossy().contains("take-")) {
            return;
        }
        let mut model = lock(&self.model);
        // A file that is being received is checked as it arrives, and not read back.
        if model.replicas[name].streamed_to {
            files.clear();
        }
        for info in &listed {
            let (dir, Some(covers)) = (dir_of(name, info.id()), info.covers()) else { continue };
            let Ok(manifest) = sim.read(dir.join("manifest")) else { continue };
            model.written[Model::number_of(covers)].manifest.get_or_insert(manifest.into());
            files.extend(sim.files(dir).unwrap());
        }
        model.replicas[name].harmed |= !files.is_empty();
        drop(model);
        if !files.is_empty() {
            harm(&mut self.machine, &files);
        }
    }

    /// After a scrub, exactly the snapshots that are not intact count as damaged.
    pub(super) fn scrub(&mut self, name: Name) {
        note!("{name}: scrub");
        let store = self.store(name);
        let before: Vec<_> = store.snapshots().iter().map(SnapshotInfo::hash).collect();
        if let Err(error) = store.scrub_blocking() {
            return self.excuse(name, &error);
        } else if !self.is_spared(name) {
            return;
        }
        assert!(!matches!(store.health(), Health::Damaged(_)), "{}", store.health());
        let model = self.model();
        for info in store.snapshots().iter().filter(|info| before.contains(&info.hash())) {
            let (dir, sim) = (dir_of(name, info.id()), &self.machine.sim);
            // It may be on its way out.
            if let Some(written) = model.written_in(info).filter(|_| sim.exists(&dir)) {
                assert_eq!(is_intact(sim, &dir, written), info.damage().is_none(), "{info:?}");
            }
        }
    }

    /// Flips a bit of a record beneath a running copy of the store.
    pub(super) fn rot_a_record(&mut self, name: Name) {
        let mut copy = self.machine.fork();
        copy.calm();
        copy.power_cut();
        // After the crash it rolls, so that all its records lie in sealed segments.
        let (disk, site) = (copy.process(), self.machine.site);
        let options = Options::default().scrub_interval(None).disk(disk.clone());
        let opened = disk.block_on(site.open(DIRS[name], options)).unwrap();
        let store = &opened.store;
        // A move would come upon the damage too, and would write to the segment that is not sealed.
        copy.sim.run_until_idle();
        let is_sealed = opened.rounds() == 0;
        let index = copy.dice.within(store.journal().indexes());
        let data = store.journal().get(index).map(|record| record.data().to_vec());
        // Enough of the record to know it by.
        let mark = data.iter().find_map(|data| data.first_chunk::<16>());
        if let Some(mark) = mark.filter(|mark| is_sealed && !mark.contains(&0)) {
            note!("{name}: record {index} rots in a copy");
            let mut files =
                copy.sim.files(Path::new(DIRS[name]).ancestors().nth(2).unwrap()).unwrap();
            files.retain(|file| file.extension().is_some_and(|it| it == "seg"));
            for file in files {
                let bytes = copy.sim.read(&file).unwrap();
                for (offset, _) in bytes.array_windows().enumerate().filter(|it| it.1 == mark) {
                    copy.sim.flip_bit_beneath_cache(&file, offset as u64, 0).unwrap();
                }
            }
            copy.tally.damages += 1;
            let found = opened.scrub().unwrap();
            let mut indexes = found.iter().filter_map(|damage| damage.indexes());
            let is_named = site == Site::InSet || indexes.any(|indexes| indexes.contains(&index));
            assert!(is_named && !found.is_empty(), "the scrub found {found:?}");
            assert!(!store.health().is_sound());
        }
        opened.close(&mut copy).unwrap();
        self.machine.tally += copy.finish();
    }
}
