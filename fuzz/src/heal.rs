//! Healing with edited questions, answers or files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cairnlog::sim::{Config, Sim};
use cairnlog::{Batch, CommitBy, Entry, Healed, Healer, Options, Store};
use cairnlog_disk::internal::{ConfigExt, SimExt, SimFilesExt};

use crate::edit::Script;
use crate::sample::{File, edited};
use crate::{journal, set};

const HEAD: usize = 20;
/// The record whose data is damaged. Its checksum is not.
const SPOILED: u64 = 3;

struct Talk {
    /// `/there` is sound. `/here` has also lost a block with records that nothing can check.
    files: Vec<(PathBuf, Vec<u8>)>,
    questions: Vec<u8>,
    answers: Vec<u8>,
}

fn options(sim: &Sim) -> Options {
    Options::default().disk(sim.process()).scrub_interval(None)
}

fn data(index: u64) -> Vec<u8> {
    let mut data = format!("<{index}>").into_bytes();
    // Edits pass over zeros.
    data.resize(if (5..10).contains(&index) { 3000 } else { 8 }, 0);
    data
}

static TALK: LazyLock<Talk> = LazyLock::new(|| {
    let sim = Sim::with(Config::new(0).in_order());
    for dir in ["/here", "/there"] {
        let replica = options(&sim).commit_by(CommitBy::Caller).label("log").segment_size(64 << 10);
        let store = Store::open_blocking(dir, replica).unwrap();
        let add = |batch: Batch, index| batch.append(Entry::new(&data(index)).position(index));
        let batch = (1..=11).fold(Batch::new(), add).commit_through(11);
        store.journal().write_blocking(batch).unwrap();
        store.close_blocking().unwrap();
    }
    let segment = "/here/journal/00000000000000000001.seg";
    let bytes = sim.read(segment).unwrap();
    let find = |text: &str| bytes.windows(3).position(|it| it == text.as_bytes()).unwrap() as u64;
    sim.flip_bit(segment, find(&format!("<{SPOILED}>")), 0).unwrap();
    sim.write_at(segment, &[0; 4096], find("<7>") - 100).unwrap();

    // Each question may depend on the answers before it.
    let (mut questions, mut answers) = (Vec::new(), Vec::new());
    loop {
        questions.clear();
        let healer = Healer::new().dry_run(true).peer_blocking(&answers[..], &mut questions);
        if cairnlog::heal_blocking("/here", options(&sim), healer).unwrap().is_sound() {
            break;
        }
        let known = std::mem::take(&mut answers).len();
        serve(&sim, "/there", &questions, &mut answers).unwrap();
        assert!(answers.len() > known, "the sample does not heal");
    }
    let paths = sim.files("/").unwrap().into_iter();
    let files = paths.map(|path| (path.clone(), sim.read(path).unwrap())).collect();
    Talk { files, questions, answers }
});

fn serve(sim: &Sim, dir: &str, questions: &[u8], answers: &mut Vec<u8>) -> cairnlog::Result<()> {
    let before = sim.digest(dir).unwrap();
    let served = cairnlog::serve_blocking(dir, None, options(sim), questions, answers);
    assert_eq!(sim.digest(dir).unwrap(), before, "serving has changed a file");
    served
}

/// Makes the checksums of the messages valid, as far as their lengths allow.
fn seal(mut stream: &mut [u8]) -> Option<()> {
    loop {
        let (head, rest) = stream.split_first_chunk_mut::<HEAD>()?;
        let len = u32::from_le_bytes(*head[8..].first_chunk()?) as usize;
        let (fields, rest) = rest.split_at_mut(len.min(rest.len()));
        head[12..16].copy_from_slice(&crc32c::crc32c(fields).to_le_bytes());
        let crc = crc32c::crc32c(&head[..16]);
        head[16..].copy_from_slice(&crc.to_le_bytes());
        stream = rest;
    }
}

fn edited_stream(stream: &[u8], script: Script<'_>) -> (Sim, Vec<u8>) {
    let (sim, mut stream) =
        (Sim::with(Config::new(0).in_order().patience(10_000)), stream.to_vec());
    TALK.files.iter().for_each(|(path, bytes)| sim.write(path, bytes).unwrap());
    script.edit_all(&mut stream);
    seal(&mut stream);
    (sim, stream)
}

/// No answer changes a sound record, or one that still has its checksum.
fn heed(sim: &Sim, answers: impl Read + Send) {
    let healer = Healer::new().peer_blocking(answers, io::sink());
    let healed = cairnlog::heal_blocking("/here", options(sim), healer).unwrap();
    let store = Store::open_blocking("/here", options(sim)).unwrap();
    assert_eq!(store.journal().indexes(), 1..12);
    for index in 1..12 {
        match store.journal().get(index) {
            Ok(_) if (7..=8).contains(&index) => {}
            Ok(record) => assert_eq!(record.data(), &data(index)),
            Err(error) => assert!(!healed.is_sound() && error.damage().is_some(), "{error:?}"),
        }
    }
}

/// Heals the edited sample in `dir` from the one that it was made of.
fn heal_files(sample: &[File], dir: &str, script: Script<'_>) -> Sim {
    let sim = edited(sample, &Vec::from_iter(0..sample.len()), script);
    for file in sample {
        let within = file.path.strip_prefix(dir).unwrap();
        sim.write(Path::new("/copy").join(within), &file.bytes).unwrap();
    }
    _ = serve(&sim, dir, &TALK.questions, &mut Vec::new());
    let heal =
        || cairnlog::heal_blocking(dir, options(&sim), Healer::new().copy("/copy", options(&sim)));
    if let Some(first) = heal().ok().filter(Healed::is_sound) {
        let again = heal().unwrap();
        assert!(again.is_sound() && again.rewritten().is_empty(), "{first:?}\n{again:?}");
    }
    sim
}

/// Edits what a peer says, or the files that are healed and lent.
pub fn heal(bytes: &[u8]) {
    let mut script = Script(bytes);
    let choice = usize::from(script.byte());
    let sim = match choice & 3 {
        0 => {
            let (sim, answers) = edited_stream(&TALK.answers, script);
            heed(&sim, &answers[..]);
            sim
        }
        1 => {
            let (sim, questions) = edited_stream(&TALK.questions, script);
            _ = serve(&sim, ["/here", "/there"][choice >> 2 & 1], &questions, &mut Vec::new());
            sim
        }
        2 => heal_files(&journal::SAMPLES[choice >> 2 & 1], "/store", script),
        _ => heal_files(&set::SAMPLES[choice >> 2 & 1], "/set", script),
    };
    assert_eq!(sim.panicked_tasks(), 0);
}
