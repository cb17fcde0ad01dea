//! A file's mode, in terms of who may read it. Access control lists are not looked at.

use std::io;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};

use super::directory::At;
use crate::Readers;

/// Another group's permissions say nothing about a copy, which has this process's group.
fn has_our_group(stat: &Stat) -> bool {
    stat.st_gid == rustix::process::getegid().as_raw()
}

pub(super) fn readers(at: &At) -> io::Result<Readers> {
    let stat = rustix::fs::statat(at.dir(), &at.path, AtFlags::empty())?;
    let (by_group, by_others) = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => (Mode::XGRP, Mode::XOTH),
        _ => (Mode::RGRP, Mode::ROTH),
    };
    Ok(match Mode::from_raw_mode(stat.st_mode) {
        mode if mode.contains(by_others) => Readers::Anyone,
        mode if mode.contains(by_group) && has_our_group(&stat) => Readers::Group,
        _ => Readers::Owner,
    })
}

pub(super) fn restrict(at: &At, readers: Readers) -> io::Result<()> {
    if readers == Readers::Anyone {
        return Ok(());
    }
    let file = at.open(OFlags::RDONLY | OFlags::NONBLOCK)?;
    let stat = rustix::fs::fstat(&file)?;
    let keeps_group = readers == Readers::Group && has_our_group(&stat);
    let denied = if keeps_group { Mode::RWXO } else { Mode::RWXO | Mode::RWXG };
    let mode = Mode::from_raw_mode(stat.st_mode);
    if mode.intersects(denied) { Ok(rustix::fs::fchmod(&file, mode - denied)?) } else { Ok(()) }
}
