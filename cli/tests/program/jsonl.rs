use crate::shell::Shell;

const APPEND: &str = "cairnlog append s in --format jsonl";

#[test]
fn read_into_append_copies_a_log_exactly() {
    let sh = Shell::new();
    let log = r#"{"index":0,"term":0,"data":""}
{"index":1,"term":3,"position":10,"data":"two\nlines \"é\" \u0000"}
{"index":2,"term":3,"data_base64":"/wAK"}
{"index":3,"term":18446744073709551615,"position":18446744073709551614,"data":"😀"}
"#;
    sh.write("in", log);
    sh.ok(APPEND);
    sh.ok("cairnlog read s --format jsonl | cairnlog append copy --format jsonl");
    assert_eq!(sh.ok("cairnlog read copy --format jsonl"), log);
    assert_eq!(sh.bytes("cairnlog read copy --from 2 --to 2"), b"\xff\0\n\n");
}

#[test]
fn copy_of_a_compacted_log_starts_at_its_first_index() {
    let sh = Shell::with_log(5000);
    sh.ok("cairnlog compact s --up-to 99 --force");
    sh.ok("cairnlog read s --format jsonl | cairnlog append copy --format jsonl");
    sh.ok("cmp <(cairnlog read s --format jsonl) <(cairnlog read copy --format jsonl)");
    assert_eq!(sh.info("copy")["first_index"], 100);
}

#[test]
fn record_of_control_characters_fits_the_line_limit() {
    let sh = Shell::new();
    sh.write("in", [vec![0; 1 << 20], vec![b'\n']].concat());
    sh.ok("cairnlog append s in && cairnlog read s --format jsonl > lines");
    sh.ok("cairnlog append copy lines --format jsonl --max-record-size 1MiB");
    sh.ok("cairnlog read copy | cmp - in");
}

#[test]
fn bom_crlf_blank_lines_and_nulls_are_accepted() {
    let sh = Shell::new();
    let text = "\u{feff}{\"data\":\"a\"}\r\n\r\n \t\n\u{feff} { \"term\": 4, \"data\": \"b\" } \r\n\
                {\"index\":null,\"position\":null,\"data\":null,\"data_base64\":\"Yw\"}";
    sh.write("in", text);
    assert_eq!(sh.ok(&format!("{APPEND} --term 2 --ack | tail -1")), "3\n");
    let stored = r#"{"index":1,"term":2,"data":"a"}
{"index":2,"term":4,"data":"b"}
{"index":3,"term":2,"data":"c"}
"#;
    assert_eq!(sh.ok("cairnlog read s --format jsonl"), stored);
}

#[test]
fn whole_numbers_may_have_a_point_or_quotes() {
    let sh = Shell::new();
    sh.write("in", r#"{"index":7.0,"term":"2","position":"9007199254740993","data":"a"}"#);
    let stored = r#"{"index":7,"term":2,"position":9007199254740993,"data":"a"}"#;
    assert_eq!(sh.ok(&format!("{APPEND}; cairnlog read s --format jsonl")).trim(), stored);
}

#[test]
fn bad_line_is_named_and_those_before_it_are_kept() {
    let bad: [(&[u8], &str); 16] = [
        (br#"{"data":"x""#, "EOF while parsing"),
        (b"plain text", "not a JSON object"),
        (br#"[1,1,1,"x",null]"#, "JSON array"),
        (b"{", "several lines"),
        (b"{\"data\":\"x\"}\r{\"data\":\"y\"}", "carriage return alone"),
        (b"{\"data\":\"caf\xe9\"}", "not UTF-8 at byte 13"),
        (br#"{"term":1}"#, "neither `data`"),
        (br#"{"data":"x","data_base64":"eA=="}"#, "both `data`"),
        (br#"{"data_base64":"!"}"#, "not base64"),
        (br#"{"data":"x","postion":9}"#, "unknown field `postion`"),
        (br#"{"data":"x","term":-1}"#, "a whole number"),
        (br#"{"data":"x","term":1.5}"#, "a whole number"),
        (br#"{"data":"x","term":9007199254740993.0}"#, "a whole number"),
        (br#"{"data":"x","index":4}"#, "the next index is 3, not 4"),
        (br#"{"data":"x","index":2}"#, "the next index is 3, not 2"),
        (br#"{"data":"x","position":5}"#, "position 5 does not rise"),
    ];
    let before = b"{\"index\":1,\"position\":5,\"data\":\"a\"}\n\n{\"data\":\"b\"}\n";
    for (line, cause) in bad {
        let sh = Shell::new();
        sh.write("in", [before, line, b"\n{\"data\":\"after\"}\n"].concat());
        sh.ends(APPEND, 1, &["line 4 of in", cause, "the last index stored is 2"]);
        assert_eq!(sh.ok("cairnlog read s"), "a\nb\n");
    }
}

#[test]
fn line_numbers_count_across_batches() {
    let sh = Shell::new();
    sh.write("in", "{\"data\":\"x\"}\n".repeat(3000) + "{\"index\":7,\"data\":\"x\"}\n");
    let words = ["line 3001 ", "the last index stored is 3000"];
    sh.ends(&format!("{APPEND} --segment-size 64KiB"), 1, &words);
}

#[test]
fn wide_encodings_are_named() {
    let sh = Shell::new();
    for mark in ["\u{feff}", ""] {
        let text = format!("{mark}{{\"data\":\"a\"}}\n");
        let wide: [(&str, Vec<u8>); 4] = [
            ("UTF-16", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("UTF-16", text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect()),
            ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect()),
        ];
        for (name, bytes) in wide {
            sh.write("in", bytes);
            sh.ends(APPEND, 1, &["line 1 of in", name, "nothing was stored"]);
        }
    }
}
