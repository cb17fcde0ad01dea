//! Contenders that stay open, each in a process of its own, and take short turns.
//!
//! The machine's speed drifts within seconds, so only figures from interleaved turns can be
//! compared. A process is stopped between its turns, so that it does its background work on its own
//! time.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use crate::device::{DEVICE, Device};
use crate::meter::Cost;
use crate::reads::Warm;
use crate::steady::Steady;
use crate::writes::Load;

/// A contender that is ready for its turns.
pub trait Player {
    /// Times one turn.
    fn turn(&mut self, turn: Turn) -> Result<Cost>;

    /// Checks what is left to check, and closes.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// What a contender does in one turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Turn {
    /// Appends this.
    Append(Load),
    /// Reads all records in order.
    Scan,
    /// Reads this many at random.
    PointReads(u64),
}

/// What a contender is set up for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Role {
    /// Appends loads with these writers and records, to a log in its steady state.
    Append(Load),
    /// Reads a log that was filled.
    Read {
        /// How long it is.
        records: u64,
    },
}

/// A role for a contender.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entrant {
    contender: String,
    dir: PathBuf,
    role: Role,
}

impl Entrant {
    /// Plays in this process: a turn for each line of standard input, with its cost as the answer.
    pub fn play(&self) -> Result<()> {
        // A stopped process would outlast a parent that was interrupted.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let (name, dir) = (self.contender.as_str(), &self.dir);
        let mut player: Box<dyn Player> = match self.role {
            Role::Append(load) if name == DEVICE => Box::new(Device::new(load, dir)?),
            Role::Append(load) => Box::new(Steady::new(name, dir, load)?),
            Role::Read { records } => Box::new(Warm::new(name, dir, records)?),
        };
        for line in std::io::stdin().lines() {
            let cost = player.turn(serde_json::from_str(&line?)?)?;
            println!("{}", serde_json::to_string(&cost)?);
        }
        player.finish()
    }
}

/// The process of an entrant.
#[derive(Debug)]
pub struct Seat {
    contender: String,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Seat {
    /// Starts the process, and has it take one `turn` that does not count.
    pub fn take(contender: &str, dir: &Path, role: Role, turn: Turn) -> Result<Self> {
        let entrant = Entrant { contender: contender.to_owned(), dir: dir.to_owned(), role };
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("play").arg(serde_json::to_string(&entrant)?);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut seat = Self { contender: entrant.contender, child, answers };
        seat.turn(turn).map(|_| seat)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    fn turn(&mut self, turn: Turn) -> Result<Cost> {
        self.signal(Signal::CONT)?;
        let (asked, mut answer) = (serde_json::to_string(&turn)? + "\n", String::new());
        self.child.stdin.as_ref().expect("it is piped").write_all(asked.as_bytes())?;
        self.answers.read_line(&mut answer)?;
        self.signal(Signal::STOP)?;
        serde_json::from_str(&answer).with_context(|| format!("{} failed", self.contender))
    }

    /// Has it check what it wrote, and end.
    pub fn finish(mut self) -> Result<()> {
        self.signal(Signal::CONT)?;
        ensure!(self.child.wait()?.success(), "{} failed its check", self.contender);
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Gives each seat `turns` turns, and returns what they cost each in all. The order is new each
/// time, since a turn feels what the one before it has left in the caches and the device.
pub fn round(seats: &mut [Seat], turn: Turn, turns: u32) -> Result<Vec<Cost>> {
    let mut costs = vec![Vec::new(); seats.len()];
    let mut order = Vec::from_iter(0..seats.len());
    for _ in 0..turns {
        fastrand::shuffle(&mut order);
        for &seat in &order {
            costs[seat].push(seats[seat].turn(turn)?);
        }
    }
    Ok(costs.into_iter().filter_map(|turns| turns.into_iter().reduce(Cost::then)).collect())
}
