//! Random logs, lone and in sets, are damaged at random and healed, with power cuts in between.
//! `SEEDS=n` makes a long run, and `SEED=n` replays one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use cairnlog::sim::{Fault, Sim, tiny_shared_size};
use cairnlog::{
    Base, Batch, Bytes, Disk, Entry, ErrorKind, Healed, Hold, Options, Record, Result, Store,
    StoreSet, Unhealed,
};
use fastrand::Rng;

use super::{DIR, PEER, from_peer, is_sound, replica, segments};
use crate::support::Case;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

/// All that a log shows.
#[derive(Clone, Debug, PartialEq)]
struct Image {
    indexes: Range<u64>,
    base: Option<Base>,
    commit_index: Option<u64>,
    last_position: Option<u64>,
    values: Vec<(String, Bytes)>,
    holds: Vec<Hold>,
    records: Vec<Record>,
}

impl Image {
    fn of(store: &Store) -> Result<Self> {
        let log = store.journal();
        let records: Vec<Record> = log.reader(..).collect::<Result<_>>()?;
        // Seeks go by the segments' marks, which healing makes anew.
        for record in records.iter().step_by(7) {
            let found = record.position().map(|it| log.find_position(it)).transpose()?;
            assert_eq!(found.unwrap_or(record.index()), record.index());
        }
        Ok(Self {
            indexes: log.indexes(),
            base: log.base(),
            commit_index: log.commit_index(),
            last_position: log.last_position(),
            values: log.values().into_iter().collect(),
            holds: log.holds(),
            records,
        })
    }
}

/// Names the first difference, since all the records would fill pages.
#[track_caller]
fn assert_same(found: &[Image], expected: &[Image]) {
    for (found, expected) in found.iter().zip(expected) {
        found.records.iter().zip(&expected.records).for_each(|(a, b)| assert_eq!(a, b));
        let outline = |it: &Image| Image { records: Vec::new(), ..it.clone() };
        assert_eq!(outline(found), outline(expected));
    }
}

struct Node {
    set: Option<StoreSet>,
    stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    is_set: bool,
    truncates: bool,
    compacts: bool,
    has_positions: bool,
    longest_record: usize,
}

impl Shape {
    fn options(self, disk: &Disk) -> Options {
        tiny_shared_size(replica(disk), 256 << 10)
    }

    fn open(self, disk: &Disk, dir: &str) -> Result<Node> {
        let options = self.options(disk);
        if !self.is_set {
            return Ok(Node { set: None, stores: vec![Store::open_blocking(dir, options)?] });
        }
        let set = StoreSet::open_blocking(dir, options.clone())?;
        let stores = MEMBERS.iter().map(|name| set.store_blocking(name, options.clone()));
        Ok(Node { stores: stores.collect::<Result<_>>()?, set: Some(set) })
    }

    /// A batch that the log may refuse.
    fn batch(self, rng: &mut Rng, store: &Store, term: &mut u64) -> Batch {
        let (log, batch) = (store.journal(), Batch::new());
        let (indexes, committed) = (log.indexes(), log.commit_index().map_or(0, |it| it + 1));
        let name = ["vote", "other"][rng.usize(..2)];
        match rng.u8(..100) {
            0..3 if self.truncates => {
                *term += 1;
                batch.truncate_from(rng.u64(committed.max(indexes.start)..=indexes.end))
            }
            3 if self.truncates && self.compacts && rng.bool() => {
                let position = log.last_position().map(|it| it + 5);
                batch.reset(Base::new(indexes.end + rng.u64(..1000), *term).with_position(position))
            }
            4..7 if self.compacts && committed > indexes.start => batch
                .force_compact_through(rng.u64(indexes.start..committed.min(indexes.start + 40))),
            7..12 => batch.set_value(name, rng.u64(..).to_string()),
            12 => batch.remove_value(name),
            13 => batch.hold_from(name, indexes.end),
            14 => batch.release_hold(name),
            15..25 if !indexes.is_empty() => batch.commit_through(indexes.end - 1),
            _ => {
                *term += u64::from(rng.u8(..20) == 0);
                let mut position = log.last_position().unwrap_or(0);
                (0..rng.usize(1..6)).fold(batch, |batch, _| {
                    let mut data = vec![0; rng.usize(..=self.longest_record)];
                    rng.fill(&mut data);
                    position += 3;
                    let entry = Entry::new(&data).term(*term);
                    batch.append(if self.has_positions && rng.bool() {
                        entry.position(position)
                    } else {
                        entry
                    })
                })
            }
        }
    }
}

impl Node {
    fn images(&self) -> Result<Vec<Image>> {
        self.stores.iter().map(Image::of).collect()
    }

    fn close(self) {
        self.stores.iter().for_each(|store| _ = store.close_blocking());
        self.set.inspect(|set| _ = set.close_blocking());
    }

    fn heal(&self, disk: &Disk) -> Result<Healed> {
        for store in &self.stores {
            store.journal().indexes().for_each(|index| _ = store.journal().get(index));
        }
        match &self.set {
            Some(set) => set.scrub_blocking().and_then(|_| set.heal_blocking(from_peer(disk))),
            None => self.stores[0]
                .scrub_blocking()
                .and_then(|_| self.stores[0].heal_blocking(from_peer(disk))),
        }
    }
}

/// Gives the node after its last batch, which commits all.
fn live(sim: &Sim, shape: Shape, rng: &mut Rng) -> (Disk, Node) {
    let (mut disk, mut term) = (sim.process(), 1);
    let mut node = shape.open(&disk, DIR).unwrap();
    if rng.u8(..4) == 0 {
        node.stores[0].journal().write_blocking(Batch::new().start_at(0).append("first")).unwrap();
    }
    for _ in 0..rng.usize(1..if shape.is_set { 400 } else { 160 }) {
        let store = &node.stores[rng.usize(..node.stores.len())];
        let accepted = store.journal().submit_blocking(shape.batch(rng, store, &mut term));
        accepted.ok().filter(|_| rng.u8(..3) > 0).inspect(|it| it.durable_blocking().unwrap());
        store.journal().write_blocking(Batch::new()).unwrap();
        if rng.u8(..70) == 0 {
            if rng.bool() {
                sim.kill(&disk);
            }
            node.close();
            disk = sim.process();
            node = shape.open(&disk, DIR).unwrap();
        }
    }
    for log in node.stores.iter().map(Store::journal) {
        log.last_index()
            .inspect(|&last| _ = log.write_blocking(Batch::new().commit_through(last)).unwrap());
    }
    sim.advance(Duration::from_secs(2));
    (disk, node)
}

/// A replica with the same records, in other commits and with other times.
fn make_peer(sim: &Sim, shape: Shape, images: &[Image]) {
    let peer = shape.open(&sim.process(), PEER).unwrap();
    for (store, image) in peer.stores.iter().zip(images) {
        let start = Batch::new().start_at(image.indexes.start);
        store
            .journal()
            .write_blocking(image.base.map_or(start, |it| Batch::new().reset(it)))
            .unwrap();
        for records in image.records.chunks(13) {
            let append = |batch: Batch, it: &Record| {
                batch.append(
                    it.position()
                        .into_iter()
                        .fold(Entry::new(it.data()).term(it.term()), Entry::position),
                )
            };
            let batch = records.iter().fold(Batch::new(), append);
            store
                .journal()
                .write_blocking(batch.commit_through(records[records.len() - 1].index()))
                .unwrap();
        }
    }
    peer.close();
}

/// Says what it has done. Under a running node, files keep their lengths, and the last its name.
/// With `near`, it picks among three files in a row, which then cannot speak for each other.
fn spoil(sim: &Sim, rng: &mut Rng, is_running: bool, near: Option<u64>) -> String {
    let files = segments(sim, DIR);
    let at = rng.usize(..files.len());
    let at = near.map_or(at, |near| (near as usize + at % 3) % files.len());
    let (path, bytes) = (&files[at], sim.read(&files[at]).unwrap());
    let is_last = files.get(at + 1).is_none_or(|next| next.parent() != path.parent());
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(1, |last| last as u64 + 1);
    let heads = Vec::from_iter(
        (0..bytes.len().saturating_sub(4)).filter(|&at| bytes[at + 1..at + 4] == [0xff; 3]),
    );
    let offset = match rng.u8(..8) {
        0 => rng.u64(..200),
        1..4 if !heads.is_empty() => {
            (heads[rng.usize(..heads.len())] as u64 + rng.u64(..56)).saturating_sub(4)
        }
        _ => rng.u64(..used),
    };
    // Headers, first frames and footers are what neighbours go by.
    let offset = match near.map(|_| rng.u8(..5)) {
        Some(0) => rng.u64(..200),
        Some(1) => rng.u64(4096..4200),
        Some(2) => used.saturating_sub(rng.u64(..60)),
        _ => offset,
    };
    let offset = offset.min(bytes.len().max(1) as u64 - 1);
    let how = match rng.u8(..10) {
        0 | 1 if !is_last => sim.remove(path).map(|()| "removed"),
        2 if !is_last && !is_running => sim.set_len(path, offset).map(|()| "cut"),
        _ if bytes.is_empty() => Ok("left empty"),
        3 | 4 => {
            let (start, mut block) = (offset / 512 * 512, vec![0; [512, 4096][rng.usize(..2)]]);
            rng.bool().then(|| rng.fill(&mut block));
            block.truncate(bytes.len() - start as usize);
            sim.write_at(path, &block, start).map(|()| "overwritten")
        }
        _ => sim.flip_bit(path, offset, rng.u8(..8)).map(|()| "flipped"),
    };
    format!("{} {} at {offset}", path.display(), how.unwrap())
}

/// Whatever can be read is what was written.
fn assert_invents_nothing(sim: &Sim, shape: Shape, images: &[Image]) {
    let fork = sim.fork(1);
    let node = match shape.open(&fork.process(), DIR) {
        Err(error) => return assert_eq!(error.kind(), ErrorKind::Damaged, "{error}"),
        Ok(node) => node,
    };
    for (store, image) in node.stores.iter().zip(images) {
        assert_eq!(
            (store.journal().indexes(), &store.journal().values().into_iter().collect()),
            (image.indexes.clone(), &image.values)
        );
        for record in &image.records {
            store
                .journal()
                .get(record.index())
                .into_iter()
                .for_each(|found| assert_eq!(&found, record));
        }
    }
}

/// Gives why damage was left, if any was.
fn run(seed: u64) -> Option<Unhealed> {
    let (sim, mut rng) = (Sim::new(seed), Rng::with_seed(seed));
    let shape = Shape {
        is_set: seed % 2 == 1,
        truncates: rng.bool(),
        compacts: rng.bool(),
        has_positions: rng.bool(),
        longest_record: [30, 1500, 1500, 6000][rng.usize(..4)],
    };
    let (disk, node) = live(&sim, shape, &mut rng);
    let images = node.images().unwrap();
    make_peer(&sim, shape, &images);
    let (ending, count) =
        (["runs", "closed", "killed"][rng.usize(..3)], [1, 1, 2, 4][rng.usize(..4)]);
    if ending == "killed" {
        sim.kill(&disk);
    }
    let running = if ending == "runs" {
        Some(node)
    } else {
        node.close();
        None
    };
    let near = (seed % 3 == 2).then_some(seed / 3);
    let count = if near.is_some() { count + 3 } else { count };
    let harms = Vec::from_iter((0..count).map(|_| spoil(&sim, &mut rng, running.is_some(), near)));
    let mut case = Case(format!("SEED={seed}, {shape:?}, {ending}, {harms:?}"));
    sim.sync_all();

    if rng.bool() {
        sim.fault_at(
            rng.u64(..if shape.is_set { 600 } else { 200 }),
            [Fault::PowerCut, Fault::Kill][rng.usize(..2)],
        );
    }
    if let Some(node) = running {
        let healed = node.heal(&disk);
        case.0 += &format!(", running: {:?}", healed.as_ref().map(Healed::left));
        if healed.is_ok_and(|it| it.is_sound()) && sim.is_alive(&disk) {
            let found = node.images();
            if sim.is_alive(&disk) {
                assert_same(&found.unwrap(), &images);
            }
        }
        node.close();
    }
    let heal = |disk: Disk| cairnlog::heal_blocking(DIR, shape.options(&disk), from_peer(&disk));
    let first = heal(sim.process());
    assert!(first.is_ok() || !sim.take_faults().is_empty(), "{first:?}");
    sim.clear_faults();
    let healed = heal(sim.process()).unwrap();
    case.0 += &format!(", left: {:?}", healed.left());
    sim.power_cut();

    let Some(why) =
        healed.left().iter().filter_map(|part| part.why_left()).min_by_key(|&why| why as u8)
    else {
        assert!(is_sound(&sim));
        let node = shape.open(&sim.process(), DIR).unwrap();
        assert_same(&node.images().unwrap(), &images);
        node.stores.iter().for_each(|store| _ = store.journal().append_blocking("more").unwrap());
        node.close();
        assert!(is_sound(&sim));
        return None;
    };
    assert_invents_nothing(&sim, shape, &images);
    assert!(!is_sound(&sim));
    println!("{}", case.0);
    // One fault in a lone log is always healed, but for the two limits of its last segment.
    let is_limit = why == Unhealed::MayHaveTruncated && shape.truncates
        || why == Unhealed::MayHaveChangedValues && ending != "closed";
    assert!(is_limit || shape.is_set || count > 1);
    Some(why)
}

#[test]
fn what_is_healed_is_what_was_written_and_most_is_healed() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(24), |seed| seed..seed + 1);
    let mut outcomes = BTreeMap::<_, u64>::new();
    seeds.clone().for_each(|seed| {
        *outcomes.entry((seed % 2, run(seed).map(Unhealed::kind))).or_default() += 1
    });
    println!("by whether it is a set, and why damage was left: {outcomes:?}");
    let healed: u64 = outcomes.iter().filter(|((_, why), _)| why.is_none()).map(|it| it.1).sum();
    assert!(healed + 1 >= (seeds.end - seeds.start) * 2 / 3, "{outcomes:?}");
}

/// Lost commits that have truncated the log, and lost files beside headers that are lost too.
#[test]
fn rare_histories_that_need_care_are_healed() {
    assert_eq!([418, 2202, 2628, 2830].map(run), [None; 4]);
}
