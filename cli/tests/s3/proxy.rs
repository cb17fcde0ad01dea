//! A proxy on loopback that mistreats the requests to the tests' own server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// What becomes of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Pass,
    /// It is never answered.
    Stall,
    /// Its connection is closed before it arrives.
    Drop,
    /// It arrives, and its connection is closed early in the answer.
    CutAnswer,
    /// It arrives, and its answer lacks the last byte.
    CutEnd,
    /// It is answered with this status and body.
    Refuse(&'static str, &'static str),
}

type Judge = Box<dyn FnMut(&str) -> Fate + Send>;

pub(crate) struct Proxy {
    port: u16,
    judge: Arc<Mutex<Judge>>,
}

impl Proxy {
    pub(crate) fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let judge = Arc::new(Mutex::new(Box::new(|_: &str| Fate::Pass) as Judge));
        let proxy = Self { port: listener.local_addr().unwrap().port(), judge: Arc::clone(&judge) };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let judge = Arc::clone(&judge);
                thread::spawn(move || serve(client, server, &judge));
            }
        });
        proxy
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// `judge` gets the head of each request from now on.
    pub(crate) fn judge(&self, judge: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.judge.lock().unwrap() = Box::new(judge);
    }
}

/// One request for each connection, so that each has its own fate.
fn serve(mut client: TcpStream, server: u16, judge: &Mutex<Judge>) -> io::Result<()> {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        client.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    client.read_exact(&mut body)?;
    let fate = judge.lock().unwrap()(&head);
    let most = match fate {
        Fate::Pass | Fate::CutEnd => u64::MAX,
        Fate::CutAnswer if head.starts_with("GET") => 2000,
        Fate::CutAnswer => 0,
        Fate::Stall => return io::copy(&mut client, &mut io::sink()).map(drop),
        Fate::Drop => return client.shutdown(Shutdown::Both),
        Fate::Refuse(status, body) => {
            let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
            return write!(client, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}");
        }
    };
    let mut upstream = TcpStream::connect(("127.0.0.1", server))?;
    upstream.write_all(head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes())?;
    upstream.write_all(&body)?;
    upstream.peek(&mut byte)?;
    let mut answer = Vec::new();
    upstream.take(most).read_to_end(&mut answer)?;
    client.write_all(&answer[..answer.len() - usize::from(matches!(fate, Fate::CutEnd))])
}
