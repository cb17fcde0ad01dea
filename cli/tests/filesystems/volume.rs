//! A file system of the test's own, mounted at `m` in a shell's directory.

use std::io::Write;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;

use crate::shell::Shell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Ext4,
    Xfs,
    Btrfs,
    Tmpfs,
    /// A container's root, here over ext4.
    Overlay,
}

impl Kind {
    /// The images are sparse, and about as small as each file system allows.
    fn make(self) -> &'static str {
        match self {
            Self::Ext4 => "truncate -s 64M image; mkfs.ext4 -q -b 4096 -m 0 image",
            Self::Xfs => "truncate -s 300M image; mkfs.xfs -q image",
            Self::Btrfs => "truncate -s 128M image; mkfs.btrfs -q image",
            Self::Tmpfs => "true",
            Self::Overlay => {
                "truncate -s 64M image; mkfs.ext4 -q -b 4096 -m 0 image
                 mkdir layers; mount -o loop image layers; mkdir layers/{lower,upper,work}"
            }
        }
    }

    fn mount(self) -> &'static str {
        match self {
            Self::Tmpfs => "mount -t tmpfs -o size=32M cairnlog m",
            Self::Overlay => {
                "mount -t overlay overlay m \
                 -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work"
            }
            _ => "mount -o loop image m",
        }
    }
}

pub(crate) struct Volume {
    shell: Shell,
    pub(crate) kind: Kind,
}

/// Runs `test` on a fresh volume of each kind that can be had here.
pub(crate) fn on_each(kinds: &[Kind], test: impl Fn(&Volume)) {
    kinds.iter().filter_map(|&kind| Volume::new(kind)).for_each(|volume| test(&volume));
}

/// Says that a part of a test cannot run here, past the capture of its output.
pub(crate) fn skip(what: impl std::fmt::Display) {
    let test = std::thread::current();
    let line = format!("skipped in {}: {what}\n", test.name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

impl Volume {
    pub(crate) fn new(kind: Kind) -> Option<Self> {
        let shell = Shell::new();
        let made = shell.run(&format!("mkdir m; {}; {}", kind.make(), kind.mount()));
        if made.status.success() {
            println!("on {kind:?}");
            return Some(Self { shell, kind });
        }
        let why =
            format!("cannot mount {kind:?}: {}", String::from_utf8_lossy(&made.stderr).trim());
        assert!(kind == Kind::Btrfs || std::env::var_os("CAIRNLOG_MUST_MOUNT").is_none(), "{why}");
        skip(why);
        None
    }

    /// The drivers that work here.
    pub(crate) fn drivers(&self) -> Vec<&'static str> {
        let probe = self.run("cairnlog append probe --io uring");
        if String::from_utf8_lossy(&probe.stderr).contains("io_uring is not available") {
            skip("io_uring is not available");
            return vec!["blocking"];
        }
        vec!["uring", "blocking"]
    }

    /// Keeps this path from ever meaning the file system beneath.
    fn mounted(&self) -> &'static str {
        let device = |name| self.path(name).metadata().unwrap().dev();
        assert_ne!(device("m"), device("."), "the volume is not mounted");
        "m"
    }

    /// Stops the file system at once, without writing its cache or its log.
    pub(crate) fn cut_power(&self) {
        self.ok(&format!("xfs_io -x -c shutdown {}", self.mounted()));
    }

    /// Makes every write to the file system wait, until the result is dropped.
    pub(crate) fn freeze(&self) -> Frozen<'_> {
        self.ok(&format!("fsfreeze --freeze {}", self.mounted()));
        Frozen(self)
    }

    pub(crate) fn remount(&self) {
        // The kernel closes the files of a process's ring a moment after its end.
        crate::shell::eventually(|| self.run("umount m").status.success());
        self.ok(self.kind.mount());
    }

    /// Takes all free space but `left` bytes.
    pub(crate) fn fill(&self, left: u64) {
        let ballast = format!("{}/ballast", self.mounted());
        self.ok(&format!(
            "mkdir -p {ballast}; cd {ballast}
             [ {left} = 0 ] || head -c {left} /dev/zero > spared
             for size in 64M 8M 1M 64K 4K; do
                 while file=$(mktemp -p .) && fallocate -l $size $file; do :; done
             done
             sync -f .; cat /dev/zero >> rest || true
             rm -f spared; sync -f ."
        ));
    }
}

pub(crate) struct Frozen<'a>(&'a Volume);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.run("fsfreeze --unfreeze m");
    }
}

impl Deref for Volume {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.run("umount --lazy m layers");
    }
}

/// Prints the records from `first` to `last`, of 200 bytes each.
pub(crate) fn records(first: u64, last: u64) -> String {
    format!("seq -f %0200.0f {first} {last}")
}

/// Checks that `store` is sound and holds those records from `first` on, and returns the last.
#[track_caller]
pub(crate) fn check_log(shell: &Shell, store: &str, first: u64) -> u64 {
    let last = shell.info(store)["next_index"].as_u64().unwrap() - 1;
    let expected = records(first, last);
    shell.ok(&format!("cairnlog verify {store}; cairnlog read {store} | cmp - <({expected})"));
    last
}
