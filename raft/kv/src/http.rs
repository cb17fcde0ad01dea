//! Just enough HTTP/1.1 for `curl`: one request to a connection.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::book::Door;
use crate::{Book, Result};

const MAX_HEAD: usize = 8 << 10;
const MAX_BODY: usize = 1 << 20;

pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) body: Vec<u8>,
}

pub(crate) struct Response {
    pub(crate) status: &'static str,
    pub(crate) location: Option<String>,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { status: "200 OK", location: None, body: body.into() }
    }

    pub(crate) fn refusal(status: &'static str, why: impl std::fmt::Display) -> Self {
        Self { status, location: None, body: format!("{why}\n").into() }
    }

    pub(crate) fn redirect(book: &Book, leader: u64, path: &str) -> Result<Self> {
        let address = book.address(leader, Door::Http).map_err(|_| "the leader is gone")?;
        let moved = Self::refusal("307 Temporary Redirect", format_args!("node {leader} leads"));
        Ok(Self { location: Some(format!("http://{address}{path}")), ..moved })
    }
}

/// A request without its body, the length of its head and the length of its body.
fn parse(bytes: &[u8]) -> Result<Option<(Request, usize, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(head_len) = head.parse(bytes)? else {
        return if bytes.len() < MAX_HEAD { Ok(None) } else { Err("the head is too long".into()) };
    };
    let header = |name| head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let body_len = match (header("content-length"), header("transfer-encoding")) {
        (_, Some(_)) => return Err("a body needs a Content-Length".into()),
        (Some(length), None) => str::from_utf8(length.value)?.parse()?,
        (None, None) => 0,
    };
    if body_len > MAX_BODY {
        return Err(format!("a value can have at most {MAX_BODY} bytes").into());
    }
    let [method, path] = [head.method, head.path].map(|part| part.unwrap_or_default().to_owned());
    Ok(Some((Request { method, path, body: Vec::new() }, head_len, body_len)))
}

async fn read(stream: &mut TcpStream) -> Result<Request> {
    let mut bytes = Vec::with_capacity(MAX_HEAD);
    while stream.read_buf(&mut bytes).await? > 0 {
        if let Some((request, head_len, body_len)) = parse(&bytes)?
            && let Some(body) = bytes.get(head_len..head_len + body_len)
        {
            return Ok(Request { body: body.to_vec(), ..request });
        }
    }
    Err("the request was cut short".into())
}

pub(crate) async fn serve<F: Future<Output = Response>>(
    mut stream: TcpStream,
    answer: impl FnOnce(Request) -> F,
) -> Result<()> {
    let Response { status, location, body } = match read(&mut stream).await {
        Ok(request) => answer(request).await,
        Err(why) => Response::refusal("400 Bad Request", why),
    };
    let location = location.map(|to| format!("Location: {to}\r\n")).unwrap_or_default();
    let head = format!(
        "HTTP/1.1 {status}\r\n{location}Content-Type: application/octet-stream\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Ok(stream.write_all(&[head.as_bytes(), &body].concat()).await?)
}
