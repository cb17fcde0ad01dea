use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

const DEADLINE: Duration = Duration::from_secs(180);

#[track_caller]
pub(crate) fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// A status code and a body.
pub(crate) type Answer = (u16, Vec<u8>);

/// Talks only to the ports that the cluster's directory names just now.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) dir: PathBuf,
}

impl Client {
    pub(crate) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub(crate) fn port(&self, id: u64, door: &str) -> Option<u16> {
        fs::read_to_string(self.dir.join(format!("{id}.{door}"))).ok()?.parse().ok()
    }

    pub(crate) fn nodes(&self) -> Vec<u64> {
        (1..=4).filter(|&id| self.port(id, "http").is_some()).collect()
    }

    /// Asks node `id`, and the node that it redirects to.
    pub(crate) fn follow(&self, id: u64, method: &str, path: &str, body: &[u8]) -> Option<Answer> {
        let (code, head, answer) = self.ask(id, method, path, body)?;
        if code != 307 {
            return Some((code, answer));
        }
        let is_named = |port| head.contains(&format!("Location: http://127.0.0.1:{port}{path}\r"));
        let leader = (1..=4).find(|&id| self.port(id, "http").is_some_and(is_named))?;
        let (code, _, answer) = self.ask(leader, method, path, body)?;
        (code != 307).then_some((code, answer))
    }

    fn ask(
        &self,
        id: u64,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Option<(u16, String, Vec<u8>)> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port(id, "http")?)).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(20))).ok()?;
        let head = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat()).ok()?;
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).ok()?;
        let body = bytes.split_off(bytes.windows(4).position(|end| end == b"\r\n\r\n")? + 4);
        let head = String::from_utf8(bytes).unwrap();
        let is_whole = head.contains(&format!("Content-Length: {}\r", body.len()));
        is_whole.then(|| (head[9..12].parse().unwrap(), head, body))
    }

    /// Asks some node. None, unless the cluster could answer.
    pub(crate) fn try_any(&self, method: &str, path: &str, body: &[u8]) -> Option<Answer> {
        self.follow(fastrand::choice(self.nodes())?, method, path, body)
            .filter(|(code, _)| *code != 503)
    }

    #[track_caller]
    pub(crate) fn insist(&self, method: &str, path: &str, body: &[u8]) -> Answer {
        let answer =
            until(&format!("{method} {path} is answered"), || self.try_any(method, path, body));
        assert!(answer.0 == 200 || method == "GET", "{method} {path}: {answer:?}");
        answer
    }

    pub(crate) fn status(&self, id: u64) -> Option<String> {
        Some(String::from_utf8(self.follow(id, "GET", "/status", b"")?.1).unwrap())
    }

    pub(crate) fn field(&self, id: u64, name: &str) -> Option<String> {
        let status = self.status(id)?;
        Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().to_owned())
    }

    pub(crate) fn number(&self, id: u64, name: &str) -> Option<u64> {
        self.field(id, name)?.parse().ok()
    }
}
