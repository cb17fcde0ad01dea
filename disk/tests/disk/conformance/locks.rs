use std::io::ErrorKind;

use cairnlog_disk::Lock::{Exclusive, Shared};
use cairnlog_disk::Open;

use crate::rig::{errno, filled, kind, start_write};

on_every_driver! {
    fn only_shared_locks_overlap(rig) {
        let (a, b) = (rig.file("f", b""), rig.open("f", Open::WRITE).unwrap());
        for (held, asked) in [(Shared, Shared), (Shared, Exclusive), (Exclusive, Shared)] {
            assert!(a.try_lock(10..20, held).unwrap());
            assert_eq!(b.try_lock(19..21, asked).unwrap(), held == asked);
            assert!(b.try_lock(20..30, Exclusive).unwrap());
            b.unlock(0..100).unwrap();
        }
        assert!(rig.file("other", b"").try_lock(10..20, Exclusive).unwrap());
    }

    fn locks_merge_split_and_change_kind(rig) {
        let (a, b) = (rig.file("f", b""), rig.open("f", Open::WRITE).unwrap());
        assert!(a.try_lock(10..20, Exclusive).unwrap() && a.try_lock(20..30, Exclusive).unwrap());
        assert_eq!((b.find_lock(25..26).unwrap(), a.find_lock(0..99).unwrap()), (Some(10), None));
        a.unlock(15..18).unwrap();
        assert_eq!((b.find_lock(15..18).unwrap(), b.find_lock(15..99).unwrap()), (None, Some(18)));
        assert!(a.try_lock(22..24, Shared).unwrap() && b.try_lock(22..24, Shared).unwrap());
        assert_eq!(b.find_lock(29..30).unwrap(), Some(24));
        // A refused upgrade leaves the shared lock in place.
        assert!(!a.try_lock(22..24, Exclusive).unwrap());
        assert_eq!(b.find_lock(23..24).unwrap(), Some(22));
    }

    fn a_lock_follows_the_inode_and_lasts_until_its_last_map_is_gone(rig) {
        let file = rig.file("f", b"x");
        assert!(file.try_lock(0..1, Shared).unwrap());
        let map = file.map(1).unwrap();
        drop(file);
        rig.disk.hard_link(&rig.at("f"), &rig.at("g")).unwrap();
        drop(rig.open("f", Open::WRITE).unwrap());
        let rival = rig.open("g", Open::WRITE).unwrap();
        if rig.is_on_overlayfs() {
            return crate::rig::skip("overlayfs drops a lock that only a map holds");
        }
        assert!(!rival.try_lock(0..1, Exclusive).unwrap());
        drop(map);
        assert!(rival.try_lock(0..1, Exclusive).unwrap());
    }

    fn a_lock_lasts_until_a_started_write_is_over_and_no_longer(rig) {
        let rival = rig.file("f", b"");
        for byte in 1..=30 {
            let file = rig.open("f", Open::WRITE).unwrap();
            assert!(file.try_lock(0..1, Exclusive).unwrap());
            let written = start_write(&file, filled(byte, 4096), 0, false);
            drop(file);
            if rival.find_lock(0..1).unwrap().is_none() {
                assert_eq!(rig.read("f"), [byte; 4096]);
            }
            written.wait(&rig.disk).unwrap();
            assert_eq!(rival.find_lock(0..1).unwrap(), None);
        }
    }

    fn bad_locks_are_refused(rig) {
        let (file, reader) = (rig.file("f", b""), rig.open("f", Open::READ).unwrap());
        assert_eq!(errno(reader.try_lock(0..1, Exclusive)), libc::EBADF);
        for range in [5..5, 0..1 << 63] {
            assert_eq!(kind(file.try_lock(range.clone(), Shared)), ErrorKind::InvalidInput);
            assert_eq!(kind(file.unlock(range.clone())), ErrorKind::InvalidInput);
            assert_eq!(kind(file.find_lock(range)), ErrorKind::InvalidInput);
        }
        let top = (1 << 63) - 1;
        assert!(reader.try_lock(top - 1..top, Shared).unwrap());
        assert_eq!(file.find_lock(0..top).unwrap(), Some(top - 1));
    }
}
