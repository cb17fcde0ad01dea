use std::io::ErrorKind;

use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{FileKind, Open};
use libc::{EEXIST, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, EPERM};

use crate::rig::{contents, errno, kind};

on_every_driver! {
    fn each_access_creates_or_not(rig) {
        assert_eq!(errno(rig.open("f", Open::READ)), ENOENT);
        assert_eq!(errno(rig.open("f", Open::WRITE)), ENOENT);
        rig.open("f", Open::CREATE).unwrap().write_all_at(b"kept", 0).unwrap();
        assert_eq!(errno(rig.open("f", Open::CREATE_NEW)), EEXIST);
        for how in [Open::READ, Open::WRITE, Open::CREATE] {
            assert_eq!(contents(&*rig.open("f", how).unwrap()), b"kept");
        }
    }

    fn only_regular_files_open(rig) {
        rig.dir("d");
        rig.pipe("pipe");
        for how in [Open::READ, Open::WRITE, Open::CREATE] {
            assert_eq!(errno(rig.open("d", how)), EISDIR);
            assert_eq!(kind(rig.open("pipe", how)), ErrorKind::InvalidInput);
        }
    }

    fn bad_paths_are_refused(rig) {
        rig.file("f", b"");
        assert_eq!(errno(rig.open("f/x", Open::CREATE)), ENOTDIR);
        assert_eq!(errno(rig.open("missing/x", Open::CREATE)), ENOENT);
        assert_eq!(errno(rig.open(&"n".repeat(256), Open::CREATE)), ENAMETOOLONG);
        assert_eq!(kind(rig.open("a\0b", Open::CREATE)), ErrorKind::InvalidInput);
        assert_eq!(errno(rig.disk.metadata("".as_ref())), ENOENT);
        assert_eq!(rig.names(""), ["f"]);
    }

    fn a_list_is_sorted_and_does_not_follow_links(rig) {
        rig.pipe("d");
        rig.symlink("a", "c");
        rig.file("B", b"");
        rig.dir("a");
        let entries = rig.disk.list(&rig.at("")).unwrap();
        let kinds: Vec<_> = entries.iter().map(|entry| entry.kind).collect();
        assert_eq!(rig.names(""), ["B", "a", "c", "d"]);
        let expected = [FileKind::File, FileKind::Directory, FileKind::Symlink, FileKind::Special];
        assert_eq!(kinds, expected);
        assert_eq!(errno(rig.disk.list(&rig.at("B"))), ENOTDIR);
        assert_eq!(errno(rig.disk.list(&rig.at("missing"))), ENOENT);
    }

    fn paths_follow_links(rig) {
        rig.dir("d");
        let file = rig.file("d/f", b"x");
        rig.symlink("../d/./f", "d/link");
        rig.symlink("loop", "loop");
        rig.symlink("d/new", "dangling");
        assert_eq!(rig.disk.metadata(&rig.at("d/link")).unwrap(), file.metadata().unwrap());
        assert_eq!(errno(rig.disk.metadata(&rig.at("loop"))), ELOOP);
        assert_eq!(errno(rig.open("dangling", Open::CREATE_NEW)), EEXIST);
        rig.open("dangling", Open::CREATE).unwrap();
        rig.disk.remove_file(&rig.at("d/link")).unwrap();
        assert_eq!(rig.names("d"), ["f", "new"]);
    }

    fn a_directory_is_made_once_and_removed_only_when_empty(rig) {
        rig.dir("d");
        rig.file("d/f", b"");
        assert_eq!(errno(rig.disk.create_dir(&rig.at("d"))), EEXIST);
        assert_eq!(errno(rig.disk.create_dir(&rig.at("x/y"))), ENOENT);
        assert_eq!(kind(rig.disk.remove_dir(&rig.at("d"))), ErrorKind::DirectoryNotEmpty);
        assert_eq!(errno(rig.disk.remove_dir(&rig.at("d/f"))), ENOTDIR);
        assert_eq!(errno(rig.disk.remove_file(&rig.at("d"))), EISDIR);
        rig.disk.remove_file(&rig.at("d/f")).unwrap();
        assert_eq!(errno(rig.disk.remove_file(&rig.at("d/f"))), ENOENT);
        rig.disk.remove_dir(&rig.at("d")).unwrap();
        assert_eq!(errno(rig.disk.remove_dir(&rig.at("d"))), ENOENT);
    }

    fn a_rename_replaces_its_like(rig) {
        let rename = |from, to| rig.disk.rename(&rig.at(from), &rig.at(to));
        let (old, _) = (rig.file("old", b"old"), rig.file("new", b"new"));
        ["empty", "full"].into_iter().for_each(|name| rig.dir(name));
        assert_eq!(errno(rename("new", "empty")), EISDIR);
        assert_eq!(errno(rename("empty", "new")), ENOTDIR);
        assert_eq!(errno(rename("missing", "new")), ENOENT);
        assert_eq!(errno(rename("full", "full/inner")), EINVAL);
        rename("new", "old").unwrap();
        rename("old", "full/f").unwrap();
        assert!(rename("empty", "full").is_err());
        rename("full", "empty").unwrap();
        assert_eq!((rig.names(""), rig.read("empty/f")), (vec!["empty".into()], b"new".into()));
        assert_eq!(contents(&*old), b"old");
    }

    fn an_exchange_swaps_any_two(rig) {
        let exchange = |a, b| rig.disk.exchange(&rig.at(a), &rig.at(b));
        rig.dir("a");
        rig.file("a/inner", b"inner");
        rig.file("b", b"outer");
        assert_eq!(errno(exchange("a", "missing")), ENOENT);
        assert_eq!(errno(exchange("a", "a/inner")), EINVAL);
        exchange("a", "b").unwrap();
        assert_eq!([rig.read("a"), rig.read("b/inner")], [b"outer", b"inner"]);
    }

    fn hard_links_share_one_inode(rig) {
        let link = |from, to| rig.disk.hard_link(&rig.at(from), &rig.at(to));
        let (file, other) = (rig.file("a", b"1"), rig.file("other", b""));
        rig.dir("d");
        link("a", "d/b").unwrap();
        assert_eq!(errno(link("a", "other")), EEXIST);
        assert_eq!(errno(link("missing", "c")), ENOENT);
        assert_eq!(errno(link("d", "c")), EPERM);
        file.write_all_at(b"2", 1).unwrap();
        let (linked, other) = (rig.disk.metadata(&rig.at("d/b")).unwrap(), other.metadata().unwrap());
        assert_eq!((linked, linked.links, linked.len), (file.metadata().unwrap(), 2, 2));
        assert!(linked.device == other.device && linked.inode != other.inode);
        rig.disk.remove_file(&rig.at("a")).unwrap();
        assert_eq!((file.metadata().unwrap().links, rig.read("d/b")), (1, b"12".into()));
    }

    fn only_directories_sync(rig) {
        rig.file("f", b"");
        rig.disk.sync_dir(&rig.at("")).unwrap();
        assert_eq!(errno(rig.disk.sync_dir(&rig.at("f"))), ENOTDIR);
        assert_eq!(errno(rig.disk.sync_dir(&rig.at("missing"))), ENOENT);
    }

    fn free_space_needs_a_path(rig) {
        assert!(rig.disk.free_space(&rig.at("")).unwrap() > 0);
        assert_eq!(errno(rig.disk.free_space(&rig.at("missing"))), ENOENT);
    }

    fn a_tree_is_made_and_removed_without_following_links(rig) {
        for _ in 0..2 {
            rig.disk.create_dir_durably(&rig.at("a/b/c")).unwrap();
        }
        rig.dir("outside");
        rig.file("outside/f", b"");
        rig.file("a/b/f", b"");
        rig.symlink("../outside", "a/link");
        assert_eq!(kind(rig.disk.create_dir_durably(&rig.at("a/b/f"))), ErrorKind::NotADirectory);
        rig.disk.remove_tree(&rig.at("a")).unwrap();
        assert_eq!([rig.names(""), rig.names("outside")], [["outside"], ["f"]]);
    }

    fn removing_a_link_as_a_tree_spares_its_target(rig) {
        rig.dir("outside");
        rig.file("outside/f", b"");
        rig.symlink("outside", "link");
        assert_eq!(errno(rig.disk.remove_tree(&rig.at("link"))), ENOTDIR);
        assert_eq!(rig.names("outside"), ["f"]);
    }

    fn a_dangling_link_is_not_taken_for_a_new_directory(rig) {
        rig.symlink("unmounted/volume", "store");
        assert_eq!(errno(rig.disk.create_dir_durably(&rig.at("store"))), ENOENT);
    }
}
