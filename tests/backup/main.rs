//! Backups to a directory, mostly on the simulated disk. Those to S3 are tested with the program.

mod checkpoints;
mod contents;
mod crashes;
mod damage;
mod deleting;
mod format;
mod processor;
mod running;
mod support;
