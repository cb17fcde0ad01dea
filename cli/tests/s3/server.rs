//! A SeaweedFS server of the tests' own, all of it on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::eventually;

pub(crate) const KEY: &str = "test-key-id";
pub(crate) const SECRET: &str = "test-secret-key";
const ROLES: [&str; 4] = ["master", "volume", "filer", "s3"];

pub(crate) struct Server {
    program: PathBuf,
    dir: TempDir,
    /// HTTP and gRPC for each role.
    ports: [u16; 8],
    tls: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// Nothing, unless `CAIRNLOG_WEED` names the program.
    pub(crate) fn start() -> Option<Self> {
        let (program, dir) =
            (std::env::var_os("CAIRNLOG_WEED")?.into(), tempfile::tempdir().unwrap());
        let identity = serde_json::json!({"identities": [{
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }]});
        std::fs::write(dir.path().join("s3.json"), identity.to_string()).unwrap();
        let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut server = Self { program, dir, ports, tls: Vec::new(), process: None };
        server.revive();
        Some(server)
    }

    pub(crate) fn revive(&mut self) {
        let (dir, mut command) = (self.dir.path(), Command::new(&self.program));
        command.env_clear().current_dir(dir).arg("server").args([
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3.ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=40",
            "-volume.minFreeSpace=0",
            "-dir=.",
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]);
        for (name, ports) in ROLES.iter().zip(self.ports.chunks(2)) {
            command.arg(format!("-{name}.port={}", ports[0]));
            command.arg(format!("-{name}.port.grpc={}", ports[1]));
        }
        command.args(&self.tls);
        let log = File::create(dir.join("log")).unwrap();
        self.process = Some(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        eventually(|| {
            let ended = self.process.as_mut().unwrap().try_wait().unwrap();
            assert!(
                ended.is_none(),
                "{}",
                std::fs::read_to_string(self.dir.path().join("log")).unwrap()
            );
            self.put("ready", "x") && TcpStream::connect(("127.0.0.1", self.ports[6])).is_ok()
        });
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    pub(crate) fn port(&self) -> u16 {
        self.ports[6]
    }

    /// Restarts it with a second endpoint, which it gives.
    pub(crate) fn add_tls(&mut self, certificate: &Path, key: &Path) -> String {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        self.tls = vec![
            format!("-s3.port.https={port}"),
            format!("-s3.cert.file={}", certificate.display()),
            format!("-s3.key.file={}", key.display()),
        ];
        self.kill();
        self.revive();
        eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        format!("https://127.0.0.1:{port}")
    }

    /// Asks the filer, which shows the bucket `vault` as a directory and needs no signature.
    ///
    /// Gives the body unread, since the filer may take ten seconds to close the connection.
    fn ask(&self, method: &str, path: &str, body: &str) -> Option<impl Read + use<>> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.ports[4])).ok()?;
        let headers = format!("Accept: application/json\r\nContent-Length: {}", body.len());
        let request = format!("{method} /buckets/vault/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).ok()?;
        let mut answer = BufReader::new(stream);
        let head = (&mut answer).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        Vec::from_iter(head).first()?.starts_with("HTTP/1.0 2").then_some(answer)
    }

    pub(crate) fn put(&self, path: &str, contents: &str) -> bool {
        self.ask("PUT", path, contents).is_some()
    }

    pub(crate) fn remove(&self, path: &str) {
        self.ask("DELETE", path, "").unwrap();
    }

    /// The paths in `dir`.
    pub(crate) fn list(&self, dir: &str) -> Vec<String> {
        let Some(body) = self.ask("GET", &format!("{dir}/?limit=10000"), "") else {
            return Vec::new();
        };
        let mut values = serde_json::Deserializer::from_reader(body).into_iter();
        let listing: serde_json::Value = values.next().unwrap().unwrap();
        let entries = listing["Entries"].as_array().into_iter().flatten();
        entries.map(|it| it["FullPath"].as_str().unwrap().replace("/buckets/vault/", "")).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        // No option moves these.
        for (name, ports) in ROLES.iter().zip(self.ports.chunks(2)) {
            _ = std::fs::remove_file(format!("/tmp/seaweedfs-{name}-grpc-{}.sock", ports[1]));
        }
    }
}
