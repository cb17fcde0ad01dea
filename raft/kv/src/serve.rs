//! A node's ports, and its lifeline.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use crate::book::Door;
use crate::{Book, Result};

/// Has `serve` answer each connection to `port`, or to one that the system chooses, and publishes
/// that as the `door` of node `id`.
pub(crate) async fn listen<N: Send + Sync + 'static, F>(
    node: &Arc<N>,
    book: &Book,
    id: u64,
    door: Door,
    port: u16,
    serve: fn(Arc<N>, TcpStream) -> F,
) -> Result<u16>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = bound.map_err(|why| format!("cannot listen on port {port}: {why}"))?;
    let (node, port) = (Arc::clone(node), listener.local_addr()?.port());
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    _ = stream.set_nodelay(true);
                    tokio::spawn(serve(Arc::clone(&node), stream));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    book.publish(id, door, port)?;
    Ok(port)
}

pub(crate) async fn end_of_input() {
    let (hang_up, hung_up) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| hang_up.send(io::copy(&mut io::stdin(), &mut io::sink())));
    _ = hung_up.await;
}
