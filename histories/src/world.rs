//! The course of a history, whatever its subject.

use crate::dice::Dice;
use crate::machine::{Machine, Tally};
use crate::site::Site;
use crate::trace::DEPTH;

/// How likely a step is, and what it does.
pub(crate) type Step<W> = (u64, fn(&mut W));

/// A subject on a machine, with the model of what it should hold.
pub(crate) trait World: Sized + 'static {
    /// The steps to choose from while the subject is open. The first is never left out.
    const STEPS: &[Step<Self>];

    /// Those that it adds to them here.
    fn further_steps(&self) -> &'static [Step<Self>] {
        &[]
    }

    fn new(machine: Machine) -> Self;

    fn machine(&mut self) -> &mut Machine;

    fn is_open(&self) -> bool;

    /// Tries to open the subject, and checks all that it then holds.
    fn open(&mut self);

    /// Checks what has happened since the last step, and clears up after a death.
    fn review(&mut self);

    /// Stops in some way.
    fn stop(&mut self);
}

/// Plays one history from an empty disk.
pub(crate) fn play<W: World>(mut dice: Dice, site: Site) -> Tally {
    DEPTH.set(0);
    // A short history is crashed at each of its operations, and a long one at a few.
    let (steps, fork_one_in) = dice.pick(&[(12, 1), (25, 1), (60, 16), (150, 64), (400, 256)]);
    let mut world = W::new(Machine::new(dice, fork_one_in, site));
    go_on(&mut world, steps);
    world.machine().finish()
}

/// Plays out a fork of a world: recovery, and at times a few more steps.
pub(crate) fn play_fork<W: World>(mut world: W) -> Tally {
    DEPTH.set(DEPTH.get() + 1);
    let machine = world.machine();
    let steps = machine.dice.pick(&[0, 0, 0, 1, 3, 6]);
    // A fork is as if killed.
    let killed = machine.dice.one_in(4);
    if killed {
        machine.tally.crashes += 1
    } else {
        machine.power_cut()
    }
    if steps > 0 {
        go_on(&mut world, steps);
    } else {
        finish(&mut world);
    }
    if killed {
        // What an open has shown must last, though the process before it never synced that.
        world.machine().power_cut();
        finish(&mut world);
    }
    DEPTH.set(DEPTH.get() - 1);
    world.machine().finish()
}

fn go_on<W: World>(world: &mut W, steps: u64) {
    // Leaving some kinds of step out lets the others reach states that a full mix never does.
    let table = [W::STEPS, world.further_steps()].concat();
    let dice = &mut world.machine().dice;
    let mut weights: Vec<u64> = table.iter().map(|s| s.0 * dice.pick(&[1, 1, 0, 3])).collect();
    weights[0] = weights[0].max(W::STEPS[0].0);
    for _ in 0..steps {
        if world.machine().dice.is_spent() {
            break;
        } else if world.is_open() {
            let step = world.machine().dice.weighted(&weights);
            table[step].1(world);
        } else {
            let machine = world.machine();
            if machine.dice.one_in(4) {
                machine.arm();
            }
            world.open();
        }
        world.machine().tally.steps += 1;
        world.review();
    }
    if world.is_open() {
        world.stop();
        world.review();
    }
    finish(world);
}

/// Whatever went before, an undamaged store opens.
fn finish<W: World>(world: &mut W) {
    world.machine().calm();
    world.open();
    assert!(world.is_open(), "it does not open on a sound disk");
    world.stop();
    world.review();
}
