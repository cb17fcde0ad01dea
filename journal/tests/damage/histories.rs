//! What particular damage costs.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_journal::internal::{Checked, JournalExt, check_live};
use cairnlog_journal::{Base, Batch, Entry, ErrorKind, Loss, Progress, verify_blocking};

use crate::support::*;

/// The bytes from the start of a frame to the data of its first record.
const TO_DATA: u64 = 48 + 8;

fn texts(sim: &Sim) -> String {
    let records = Contents::of(&open(&sim.process()).unwrap()).records;
    let texts: Vec<_> = records.iter().map(|it| String::from_utf8_lossy(it.data())).collect();
    texts.join(" ")
}

/// Wipes the header of the frame whose first record is `text`.
fn wipe_frame(sim: &Sim, text: &str) {
    let (path, offset) = find(sim, text);
    sim.write_at(path, &[0; 48], offset - TO_DATA).unwrap();
}

fn check(sim: &Sim) -> Checked {
    let disk = sim.process();
    disk.block_on(check_live(&disk, DIR.as_ref(), &options(&disk), &Progress::default())).unwrap()
}

#[test]
fn a_damaged_frame_followed_by_a_truncation_and_a_new_vote_revives_neither() {
    for end in [Writer::close, Writer::kill, Writer::kill_at_once] {
        for damage in [spoil, wipe_frame] {
            let writer = Writer::new(0);
            writer.write(Batch::new().append("one").set_value("vote", "old"));
            writer.append("two dropped damaged");
            writer.write(Batch::new().truncate_after(2).set_value("vote", "new"));
            let (sim, truth) = end(writer);
            damage(&sim, "damaged");
            assert_eq!(judge(&sim, &truth).lost(), None);
            assert_eq!(texts(&sim), "one two");
            assert_eq!(open(&sim.process()).unwrap().value("vote").unwrap(), "new");
        }
    }
}

#[test]
fn a_lost_frame_that_held_a_truncation_revives_nothing() {
    let mut writer = Writer::new(0);
    writer.write(Batch::new().append("one").commit_through(1));
    writer.append("two three");
    writer.write(Batch::new().truncate_after(1).append("TWO").append("THREE").append("FOUR"));
    let killed = writer.sim.fork(0);
    writer.roll();
    let (sim, truth) = writer.close();
    // The sealed segment loses its footer and that frame.
    let (path, offset) = find(&sim, "TWO");
    sim.set_len(path, offset - TO_DATA).unwrap();
    assert_eq!(judge(&sim, &truth).lost(), Some(2..5));
    assert_eq!(texts(&sim), "one");

    // The same in a segment that never had a footer.
    let writer =
        Writer { journal: open(&killed.process()).unwrap(), disk: killed.process(), sim: killed };
    writer.write(Batch::new().truncate_after(1).append("2nd").append("3rd").append("4th"));
    writer.append("5th");
    let (sim, truth) = writer.kill_at_once();
    wipe_frame(&sim, "2nd");
    assert_eq!(judge(&sim, &truth).lost(), Some(2..6));
}

#[test]
fn records_behind_a_lost_reset_are_kept_whatever_position_the_old_base_had() {
    let (old, new) =
        (Base::new(9, 1).with_position(Some(300)), Base::new(9, 2).with_position(Some(20)));
    let entry = |text, position| Entry::new(text).position(position);
    for (restates_base, base) in [(true, new), (false, old.with_position(None))] {
        let writer = Writer::new(0);
        writer.write(Batch::new().reset(old));
        writer.write(Batch::new().append("lost").reset(new));
        writer.write(Batch::new().append(entry("ten", 21)).append(entry("eleven", 400)));
        if restates_base {
            writer.write(Batch::new().truncate_after(9).append(entry("TEN", 22)));
        }
        writer.append("last");
        let (sim, _) = writer.kill_at_once();
        wipe_frame(&sim, "lost");
        assert!(repair(&sim, Loss::Accept).unwrap().may_be_stale());
        assert_eq!(texts(&sim), if restates_base { "TEN last" } else { "ten eleven last" });
        assert_eq!(open(&sim.process()).unwrap().base(), Some(base));
    }
}

#[test]
fn a_lost_frame_without_a_truncation_keeps_the_base_of_an_empty_log() {
    let (writer, base) = (Writer::new(0), Base::new(9, 1).with_position(Some(300)));
    writer.write(Batch::new().reset(base));
    writer.write(Batch::new().set_value("vote", "lost"));
    writer.append("ten eleven");
    let (sim, _) = writer.kill_at_once();
    spoil(&sim, "lost");
    assert!(repair(&sim, Loss::Accept).unwrap().may_be_stale());
    assert_eq!(texts(&sim), "ten eleven");
    assert_eq!(open(&sim.process()).unwrap().base(), Some(base));
}

#[test]
fn a_lost_frame_without_a_truncation_costs_no_earlier_record() {
    let writer = Writer::new(0);
    writer.append("one two three four");
    let (sim, truth) = writer.kill_at_once();
    wipe_frame(&sim, "three");
    let report = judge(&sim, &truth);
    assert_eq!(report.findings()[0].damage().indexes(), Some(3..4));
    assert_eq!((report.lost(), report.may_be_stale()), (Some(3..5), true));
}

#[test]
fn a_deleted_segment_without_a_truncation_costs_no_earlier_record() {
    for deleted in [2, 3] {
        let mut writer = Writer::new(0);
        writer.append("one two");
        for words in ["three four", "five six"] {
            writer.roll();
            writer.append(words);
        }
        let (sim, truth) = writer.close();
        sim.remove(segment(deleted)).unwrap();
        assert_eq!(judge(&sim, &truth).lost(), Some(2 * deleted - 1..7));
    }
}

#[test]
fn damage_to_truncated_or_compacted_records_and_to_caches_costs_nothing() {
    let (sim, truth) = sample(0).close();
    for text in ["one", "old-five", "old-seven", "old-nine", "CAIRNSEG"] {
        spoil(&sim, text);
    }
    sim.set_len(segment(3), 8192).unwrap();
    sim.flip_bit(format!("{DIR}/watermark"), 30, 0).unwrap();
    let report = judge(&sim, &truth);
    assert_eq!((report.findings().len(), report.loses_data()), (7, false));
}

#[test]
fn each_finding_says_whether_it_costs_data() {
    let (sim, truth) = sample(0).close();
    for text in ["old-five", "six", "eight"] {
        spoil(&sim, text);
    }
    let report = judge(&sim, &truth);
    let found =
        report.findings().iter().map(|it| (it.damage().indexes().unwrap(), it.loses_data()));
    assert_eq!(Vec::from_iter(found), [(5..6, false), (6..7, true), (8..9, true)]);
    let expected = [
        "Rebuild { indexes: 2..6 }",
        "Lose { indexes: 6..11 }",
        "Uncommit { from: 6 }",
        r#"PullBackHold { name: "audit" }"#,
    ];
    assert_eq!(steps(&report), expected);
}

#[test]
fn the_oldest_snapshot_that_covers_the_damage_becomes_the_base() {
    let (sim, _) = sample(0).close();
    spoil(&sim, "three");
    let plan = check(&sim).plan(&[Base::new(2, 1), Base::new(4, 1), Base::new(7, 3)]);
    let expected =
        ["Rebuild { indexes: 5..11 }", "Compact { through: 4 }", r#"BreakHold { name: "export" }"#];
    assert_eq!(steps(&plan.report), expected);
    assert!(!plan.report.loses_data());
}

#[test]
fn a_log_from_before_an_install_is_not_kept_behind_its_snapshot() {
    let writer = Writer::new(0);
    writer.append("one two three four");
    writer.write(Batch::new().reset(Base::new(2, 9)).append("THREE"));
    let (sim, _) = writer.kill();
    wipe_frame(&sim, "THREE");
    assert_eq!(check(&sim).plan(&[Base::new(2, 9)]).report.kept(), 3..3);
}

#[test]
fn an_unfinished_install_survives_only_if_the_log_does() {
    for (text, survives) in [("CAIRNMRK", true), ("two", false)] {
        let writer = Writer::new(0);
        writer.append("one two");
        let announce =
            async { writer.journal.guard_install().await?.announce(b"note", Batch::new()).await };
        writer.disk.block_on(announce).unwrap();
        let (sim, _) = writer.close();
        spoil(&sim, text);
        let report = repair(&sim, Loss::Accept).unwrap();
        assert_eq!(steps(&report).contains(&"CancelInstall".into()), !survives);
        assert_eq!(open(&sim.process()).unwrap().intent().unwrap().is_some(), survives);
    }
}

#[test]
fn a_journal_without_any_segment_is_mended_but_never_taken_for_new() {
    for lost in [4, 5] {
        let (sim, truth) = sample(0).close();
        files(&sim)[..lost].iter().for_each(|path| sim.remove(path).unwrap());
        let report = judge(&sim, &truth);
        assert!(report.loses_data() && steps(&report).contains(&"AssumeIdentity".into()));
    }
}

#[test]
fn a_log_that_starts_at_zero_keeps_its_start() {
    let writer = Writer::new(0);
    writer.write(Batch::new().start_at(0).append("zero").append("one"));
    let (sim, truth) = writer.close();
    spoil(&sim, "one");
    assert_eq!(judge(&sim, &truth).kept(), 0..1);
}

#[test]
fn a_torn_tail_is_not_damage_unless_the_watermark_is_gone_too() {
    let writer = Writer::new(0);
    writer.append("one two torn");
    let (sim, _) = writer.kill_at_once();
    spoil(&sim, "torn");
    let report = verify(&sim);
    assert_eq!((report.is_sound(), report.kept()), (true, 1..3));
    sim.remove(format!("{DIR}/watermark")).unwrap();
    assert!(verify(&sim).loses_data());
}

#[test]
fn rot_beneath_the_page_cache_is_found() {
    let (sim, _) = sample(0).close();
    let (path, offset) = find(&sim, "eight");
    sim.flip_bit_beneath_cache(path, offset, 0).unwrap();
    assert_eq!(verify(&sim).lost(), Some(8..11));
}

#[test]
fn a_file_that_the_device_cannot_read_is_damage() {
    let (sim, _) = sample(0).close();
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Read).path("3.seg").rate(1.0));
    let report = repair(&sim, Loss::Accept).unwrap();
    assert!(report.findings().iter().all(|it| it.damage().file() == segment(3)));
    assert!(report.loses_data() && verify(&sim).is_sound());
}

#[test]
fn a_newer_format_is_refused_by_name_and_never_repaired() {
    for path in [segment(2), format!("{DIR}/watermark").into()] {
        let (sim, _) = sample(0).close();
        let mut preamble = sim.read(&path).unwrap()[..20].to_vec();
        preamble[8] = 99;
        preamble.extend(crc32c::crc32c(&preamble).to_le_bytes());
        sim.write_at(&path, &preamble, 0).unwrap();
        let error = repair(&sim, Loss::Accept).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("format version 99"), "{error}");
    }
}

#[test]
fn a_wrong_path_or_label_is_refused_and_nothing_is_made() {
    let sim = Sim::new(0);
    assert_eq!(repair(&sim, Loss::Accept).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!sim.exists("/data"));
    let (sim, _) = sample(0).close();
    let found = verify_blocking(DIR, options(&sim.process()).label("other"), Progress::default());
    assert_eq!(found.unwrap_err().kind(), ErrorKind::WrongLabel);
}

#[test]
fn damage_everywhere_gives_a_bounded_list_from_a_bounded_number_of_reads() {
    let writer = Writer::new(0);
    writer.write((0..3000).fold(Batch::new(), |batch, _| batch.append(Entry::new("record"))));
    let (sim, truth) = writer.close();
    let (path, last) = find(&sim, "record");
    (0..1500).for_each(|n| sim.flip_bit(&path, last - n * 28, 0).unwrap());
    let report = verify(&sim);
    assert!(sim.count(OpKind::Read) < 30);
    assert_eq!(report.findings().len(), 100);
    assert_eq!(report.findings()[99].damage().indexes(), Some(200..3001));
    assert_eq!(judge(&sim, &truth).kept(), 1..2);
}
