//! What every driver must do. Each case runs on io_uring, plain calls, their mix and the simulation.

/// Makes each case four tests.
macro_rules! on_every_driver {
    ($(fn $name:ident($rig:ident) $body:block)*) => {$(
        fn $name($rig: &crate::rig::Rig) $body

        mod $name {
            #[test]
            fn uring() {
                crate::rig::Rig::real(cairnlog_disk::Io::Uring).inspect(super::$name);
            }

            #[test]
            fn auto() {
                super::$name(&crate::rig::Rig::real(cairnlog_disk::Io::Auto).unwrap());
            }

            #[test]
            fn blocking() {
                super::$name(&crate::rig::Rig::real(cairnlog_disk::Io::Blocking).unwrap());
            }

            #[test]
            fn simulated() {
                crate::conformance::simulations().for_each(|rig| super::$name(&rig));
            }
        }
    )*};
}

mod differential;
mod directories;
mod files;
mod locks;
mod started;
mod threads;

use cairnlog_disk::sim::{Config, Sim};

use crate::rig::Rig;

fn simulations() -> impl Iterator<Item = Rig> {
    let alignments = [Some(512), Some(4096), None].into_iter().cycle();
    let configs = (0..6).zip(alignments).map(|(seed, bytes)| Config::new(seed).alignment(bytes));
    configs.map(|config| Rig::simulated(Sim::with(config)))
}
