//! A server behind a bad network, behind TLS, or with rules of its own.

use std::collections::HashSet;
use std::process::Command;

use cairnlog::backup::{ArchiverOptions, Backups, Key, Point};
use cairnlog::{Options, Store};

use crate::proxy::{Fate, Proxy};
use crate::{Rig, assert_fails, eventually};

fn through(rig: &Rig, proxy: &Proxy) -> Backups {
    let own = [("AWS_ENDPOINT_URL", proxy.endpoint()), ("AWS_TIMEOUT", "2s".into())];
    Backups::s3("s3://vault/p", rig.settings().into_iter().chain(own)).unwrap()
}

#[test]
fn requests_that_stall_or_are_dropped_are_tried_again_and_an_outage_leaves_no_gap() {
    let Some(rig) = Rig::new(8) else { return };
    let proxy = Proxy::to(rig.server.port());
    let mistreat = || {
        let mut count = 0;
        proxy.judge(move |_| {
            count += 1;
            match count % 23 {
                3 => Fate::Stall,
                9 | 17 => Fate::Drop,
                13 | 21 => Fate::CutAnswer,
                _ => Fate::Pass,
            }
        });
    };
    let backups = through(&rig, &proxy).compress(true).key(Key::from_bytes([9; 32]));
    mistreat();
    let archiver = backups.archive(&rig.store, ArchiverOptions::default());
    for index in 101..=140 {
        if index == 120 {
            proxy.judge(|_| Fate::Drop);
        }
        rig.store.journal().append_blocking(&index.to_string()).unwrap();
        match index {
            120..124 => {}
            124 => {
                assert!(archiver.flush_blocking().unwrap_err().to_string().contains("no answer"));
                mistreat();
            }
            _ => eventually(|| archiver.flush_blocking().is_ok()),
        }
    }
    assert_eq!(archiver.stats().gaps, 0);
    drop(archiver);
    // Requests that run side by side could give one of them every bad fate in a row.
    let mut failed = HashSet::new();
    let mut fates = [Fate::Drop, Fate::CutAnswer, Fate::Pass, Fate::CutEnd].into_iter().cycle();
    proxy.judge(move |head| match failed.insert(head.lines().next().unwrap().to_owned()) {
        true => fates.next().unwrap(),
        false => Fate::Pass,
    });

    for (point, last) in [(Point::Index(122), 122), (Point::Latest, 140)] {
        let to = rig.dir.path().join(last.to_string());
        backups.restore_to_blocking(point, &to, Options::default()).unwrap();
        let restored = Store::open_blocking(to, Options::default()).unwrap();
        let theirs = restored.journal().reader(..).map(Result::unwrap);
        assert!(theirs.eq(rig.store.journal().reader(41..=last).map(Result::unwrap)));
    }
}

#[test]
fn every_kind_of_request_outlasts_an_answer_that_breaks_off() {
    let Some(rig) = Rig::new(1) else { return };
    let proxy = Proxy::to(rig.server.port());
    let mut cut = HashSet::new();
    proxy.judge(move |head| match cut.insert(head.lines().next().unwrap().to_owned()) {
        true => Fate::CutEnd,
        false => Fate::Pass,
    });
    for arguments in
        ["create s --to s3://vault/p", "verify s3://vault/p", "delete s3://vault/p --keep 0"]
    {
        let output = rig.command(arguments).env("AWS_ENDPOINT_URL", proxy.endpoint()).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }
    assert!(rig.server.list("p/objects").is_empty());
}

#[test]
fn a_server_without_bulk_delete_works_and_one_with_object_lock_names_the_setting() {
    let Some(rig) = Rig::new(3) else { return };
    let proxy = Proxy::to(rig.server.port());
    proxy.judge(|head| match head {
        _ if head.starts_with("POST") => Fate::Refuse("501 Not Implemented", "<Error><Code>NotImplemented</Code></Error>"),
        _ if head.starts_with("PUT") && !head.contains("x-amz-checksum") => Fate::Refuse(
            "400 Bad Request",
            "<Error><Code>InvalidRequest</Code><Message>a checksum is required with Object Lock</Message></Error>",
        ),
        _ => Fate::Pass,
    });
    let command = |arguments| {
        let mut command = rig.command(arguments);
        command.env("AWS_ENDPOINT_URL", proxy.endpoint());
        command
    };
    assert_fails(
        command("create s --to s3://vault/p").output().unwrap(),
        1,
        "AWS_CHECKSUM_ALGORITHM",
    );
    for arguments in
        ["create s --to s3://vault/p", "create s --to s3://vault/p", "delete s3://vault/p --keep 0"]
    {
        let output = command(arguments).env("AWS_CHECKSUM_ALGORITHM", "sha256").output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert!(rig.server.list("p/objects").is_empty() && rig.server.list("p/claims").is_empty());
}

#[test]
fn tls_takes_an_authority_of_ones_own_and_names_the_setting_without_it() {
    let Some(mut rig) = Rig::new(3) else { return };
    let make = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        for name in ca other; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.pem; done
        openssl req -x509 $key -subj /CN=server -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1; mkdir none; : > none.pem";
    let made = Command::new("sh").args(["-ec", make]).current_dir(rig.dir.path()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let endpoint =
        rig.server.add_tls(&rig.dir.path().join("server.pem"), &rig.dir.path().join("server.key"));
    let run = |arguments, settings: &[(&str, &str)]| {
        let mut command = rig.command(arguments);
        command.env("AWS_ENDPOINT_URL", &endpoint).envs(settings.iter().copied()).output().unwrap()
    };
    let (create, bare) =
        ("create s --to s3://vault/p", [("SSL_CERT_FILE", "none.pem"), ("SSL_CERT_DIR", "none")]);
    assert_fails(
        run(create, &[("AWS_CA_BUNDLE", "other.pem")]),
        1,
        "is not trusted: AWS_CA_BUNDLE",
    );
    assert_fails(run(create, &[("AWS_CA_BUNDLE", "none.pem")]), 1, "holds no PEM certificates");
    assert_fails(run(create, &bare), 1, "no CA certificates");
    for arguments in [create, "verify s3://vault/p"] {
        let output = run(arguments, &[bare[0], bare[1], ("AWS_CA_BUNDLE", "ca.pem")]);
        assert!(output.status.success(), "{output:?}");
    }
    // Without TLS, an image needs no certificates.
    assert!(rig.command("verify s3://vault/p").envs(bare).output().unwrap().status.success());
    rig.assert_restores("p");
}
