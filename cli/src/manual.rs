//! `cairnlog completions` and `cairnlog man`, both made from the program's own help.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::failure::{Failure, Result};
use crate::{Program, output};

/// Print a shell's completion script
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog completions bash > /etc/bash_completion.d/cairnlog")]
pub(crate) struct Completions {
    /// The shell
    #[arg(value_enum)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Program::command(), "cairnlog", &mut script);
        output::print_bytes(&script)
    }
}

/// Print the man page, or write one for each command
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  cairnlog man | man -l -
  cairnlog man --to /usr/local/share/man/man1")]
pub(crate) struct Man {
    /// The directory to write all pages into
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

impl Man {
    pub(crate) fn run(self) -> Result {
        let Some(dir) = self.to else {
            let mut page = Vec::new();
            let rendered = clap_mangen::Man::new(Program::command()).render(&mut page);
            rendered.map_err(|error| Failure::cannot("make the man page", error))?;
            return output::print_bytes(&page);
        };
        std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Program::command(), &dir))
            .map_err(|error| Failure::cannot(format_args!("write to {}", dir.display()), error))
    }
}
