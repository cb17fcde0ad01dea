//! Messages between nodes: MessagePack after its length.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::book::Door;
use crate::{Book, Result};

/// Well over a page of entries with the largest value.
const MAX_MESSAGE: u32 = 16 << 20;

pub(crate) async fn write(stream: &mut TcpStream, message: &impl Serialize) -> Result<()> {
    let body = rmp_serde::to_vec(message)?;
    Ok(stream.write_all(&[&u32::try_from(body.len())?.to_be_bytes(), &body[..]].concat()).await?)
}

pub(crate) async fn read<T: DeserializeOwned>(stream: &mut TcpStream) -> Result<T> {
    let len = stream.read_u32().await?;
    if len > MAX_MESSAGE {
        return Err(format!("a message of {len} bytes is too large").into());
    }
    let mut body = vec![0; len as usize];
    stream.read_exact(&mut body).await?;
    Ok(rmp_serde::from_slice(&body)?)
}

pub(crate) async fn connect(book: &Book, to: u64) -> Result<TcpStream> {
    knock(book, to, Door::Peer).await
}

pub(crate) async fn knock(book: &Book, to: u64, door: Door) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(book.address(to, door)?).await?;
    stream.set_nodelay(true)?;
    write(&mut stream, &to).await.map(|()| stream)
}
