//! Damage to a file at rest.

use std::path::PathBuf;

use crate::machine::Machine;

pub(crate) enum Harm {
    /// One bit was flipped.
    Bit,
    /// A file was removed, shortened, partly zeroed or given another's contents.
    Worse,
}

/// Damages one of `files`, or by bad luck leaves it as it was.
pub(crate) fn harm(machine: &mut Machine, files: &[PathBuf]) -> Harm {
    let Machine { sim, dice, tally, .. } = machine;
    let file = dice.pick(files);
    let bytes = sim.read(&file).unwrap();
    // Much of a segment is empty, so aim at a byte that is not.
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(bytes.len(), |last| last + 1);
    let start =
        if dice.one_in(3) { dice.below(used as u64) & !4095 } else { dice.below(used as u64) };
    let gap = bytes[start as usize..used].iter().position(|&byte| byte != 0).unwrap_or(0);
    let offset = (start + gap as u64 + dice.magnitude(8)).min(used.saturating_sub(1) as u64);
    tally.damages += 1;
    let (what, harm, done) = match dice.below(9) {
        _ if bytes.is_empty() => ("remove", Harm::Worse, sim.remove(&file)),
        0..5 => ("flip a bit of", Harm::Bit, sim.flip_bit(&file, offset, dice.below(8) as u8)),
        5 => ("remove", Harm::Worse, sim.remove(&file)),
        6 => ("shorten", Harm::Worse, sim.set_len(&file, offset)),
        7 => ("zero a sector of", Harm::Worse, sim.write_at(&file, &[0; 512], offset & !511)),
        _ => ("replace", Harm::Worse, sim.write(&file, sim.read(dice.pick(files)).unwrap())),
    };
    note!("{what} {} at {offset}", file.display());
    done.unwrap();
    harm
}
