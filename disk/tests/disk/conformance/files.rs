use std::io::ErrorKind;
use std::time::Duration;

use cairnlog_disk::{AlignedBuf, FileKind, Open};
use libc::{EBADF, EINVAL};

use crate::rig::{contents, errno, filled, kind, skip};

on_every_driver! {
    fn a_file_with_a_name_a_reader_or_a_map_is_not_abandoned(rig) {
        let file = rig.file("f", b"contents");
        assert!(!file.is_abandoned());
        let reader = rig.open("f", Open::READ).unwrap();
        rig.disk.remove_file(&rig.at("f")).unwrap();
        assert!(!file.is_abandoned());
        let map = reader.map(8).unwrap();
        drop(reader);
        assert!(!file.is_abandoned());
        drop(map);
        assert_eq!(file.is_abandoned(), rig.can_tell_users());
    }

    fn holes_read_as_zeros_and_reads_stop_at_the_end(rig) {
        let file = rig.file("f", b"ab");
        file.write_all_at(b"yz", 8191).unwrap();
        file.start_writeback(0..8193);
        file.await_writeback(0..8193).unwrap();
        file.sync_data().unwrap();
        assert_eq!(contents(&*file), [b"ab", &[0; 8189][..], b"yz"].concat());
        for how in [Open::READ, Open::READ.direct(true)] {
            let (file, mut buf) = (rig.open("f", how).unwrap(), [9; 5]);
            assert_eq!((file.read_full_at(&mut buf, 8190).unwrap(), buf), (3, *b"\0yz\x09\x09"));
            assert_eq!(file.read_at(&mut buf, 8193).unwrap(), 0);
            assert_eq!(file.read_at(&mut buf, 1 << 40).unwrap(), 0);
            assert_eq!(file.read_at(&mut [], 1).unwrap(), 0);
        }
    }

    fn an_empty_write_does_not_grow_a_file(rig) {
        let file = rig.file("f", b"");
        assert_eq!(file.write_at(b"", 100).unwrap(), 0);
        assert_eq!(file.metadata().unwrap().len, 0);
    }

    fn offsets_pass_4_gib_but_not_63_bits(rig) {
        let (file, mut buf) = (rig.file("f", b""), [0; 3]);
        file.write_all_at(b"far", 5 << 30).unwrap();
        file.read_full_at(&mut buf, 5 << 30).unwrap();
        assert_eq!((&buf, file.metadata().unwrap().len), (b"far", (5 << 30) + 3));
        for offset in [1 << 63, u64::MAX] {
            assert_eq!(errno(file.write_at(b"x", offset)), EINVAL);
            assert_eq!(errno(file.read_at(&mut buf, offset)), EINVAL);
            assert_eq!(kind(file.set_len(offset)), ErrorKind::InvalidInput);
        }
    }

    fn a_file_opened_for_reading_does_not_change(rig) {
        rig.file("f", b"kept");
        let file = rig.open("f", Open::READ).unwrap();
        assert_eq!(errno(file.write_at(b"x", 0)), EBADF);
        assert_eq!(errno(file.set_len(0)), EINVAL);
        assert_eq!(errno(file.allocate(100)), EBADF);
        file.sync_data().unwrap();
        assert_eq!(contents(&*file), b"kept");
    }

    fn what_was_cut_off_grows_back_as_zeros(rig) {
        let file = rig.file("f", &[7; 9000]);
        file.sync_data().unwrap();
        file.set_len(10).unwrap();
        assert_eq!(contents(&*file), [7; 10]);
        file.set_len(9000).unwrap();
        assert_eq!(contents(&*file), [&[7; 10][..], &[0; 8990]].concat());
    }

    fn allocating_only_ever_grows_a_file(rig) {
        for (name, direct) in [("buffered", false), ("direct", true)] {
            rig.file(name, b"abc");
            let file = rig.open(name, Open::WRITE.direct(direct)).unwrap();
            for (asked, len) in [(0, 3), (2, 3), (5, 5), (10_000, 10_000), (4096, 10_000)] {
                file.allocate(asked).unwrap();
                assert_eq!(contents(&*file), [b"abc", &vec![0; len - 3][..]].concat());
            }
        }
    }

    fn a_write_moves_the_time_and_a_rename_does_not(rig) {
        let file = rig.file("f", b"a");
        let before = file.metadata().unwrap();
        assert_eq!((before.kind, before.len, before.links), (FileKind::File, 1, 1));
        rig.disk.sleep(Duration::from_millis(25));
        rig.disk.rename(&rig.at("f"), &rig.at("g")).unwrap();
        assert_eq!(file.metadata().unwrap(), before);
        file.write_all_at(b"b", 0).unwrap();
        assert!(file.metadata().unwrap().modified > before.modified);
    }

    fn direct_and_buffered_files_see_each_other(rig) {
        let buffered = rig.file("f", &[1; 8192]);
        let direct = rig.open("f", Open::WRITE.direct(true)).unwrap();
        assert_eq!(buffered.alignment(), 1);
        assert!(direct.alignment().is_power_of_two() && direct.alignment() <= AlignedBuf::ALIGN);
        assert_eq!(contents(&*direct), [1; 8192]);
        direct.write_all_at(&filled(2, 4096), 4096).unwrap();
        assert_eq!(contents(&*buffered), [[1; 4096], [2; 4096]].concat());
    }

    fn a_misaligned_direct_write_is_refused(rig) {
        let file = rig.open("f", Open::CREATE.direct(true)).unwrap();
        let (unit, buf) = (file.alignment(), filled(1, 8192));
        // Some file systems fall back to the page cache instead.
        if unit == 1 || file.write_at(&buf[..1], 0).is_ok() {
            assert!(unit == 1 || rig.disk.kind() != cairnlog_disk::DriverKind::Simulated);
            assert_eq!(file.write_at(&buf[1..4], 1).unwrap(), 3);
            if unit > 1 {
                skip("this file system takes misaligned direct writes");
            }
            return;
        }
        assert_eq!(errno(file.write_at(&buf[..unit], 1)), EINVAL);
        assert_eq!(errno(file.write_at(&buf[..unit - 1], 0)), EINVAL);
        assert_eq!(file.write_at(&buf[..unit], unit as u64).unwrap(), unit);
    }

    fn a_removed_file_lasts_while_open_or_mapped(rig) {
        let file = rig.file("f", &[3; 5000]);
        let map = file.map(4500).unwrap();
        rig.disk.remove_file(&rig.at("f")).unwrap();
        assert_eq!((contents(&*file), file.metadata().unwrap().links), (vec![3; 5000], 0));
        drop(file);
        rig.file("f", &[4; 5000]);
        map.populate(0..4500).unwrap();
        assert_eq!(map.bytes(), [3; 4500]);
    }

    fn a_map_ends_within_its_file(rig) {
        let file = rig.file("f", b"abc");
        assert_eq!(kind(file.map(4)), ErrorKind::UnexpectedEof);
        assert_eq!(file.map(0).unwrap().bytes(), b"");
        let map = file.map(3).unwrap();
        for range in [0..0, 1..2, 2..10_000, 5000..6000] {
            map.populate(range).unwrap();
        }
        file.write_all_at(b"def", 3).unwrap();
        assert_eq!(map.bytes(), b"abc");
    }
}
