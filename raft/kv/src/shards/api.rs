//! What clients can ask.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::Result;
use crate::driver::{Answer, Input};
use crate::http::{Request, Response};
use crate::node::{Node, tell};
use crate::state::Command;

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn answer(node: Arc<Node>, request: Request) -> Response {
    route(&node, request)
        .await
        .unwrap_or_else(|why| Response::refusal("503 Service Unavailable", why))
}

async fn route(node: &Node, Request { method, path, body }: Request) -> Result<Response> {
    let slot = path.strip_prefix("/shards/").and_then(|slot| slot.parse::<u16>().ok());
    let (reply, answer) = oneshot::channel();
    let input = match (method.as_str(), path.strip_prefix("/keys/"), slot) {
        ("GET", Some(key), _) => Input::Command(Command::Get(key.into()), reply),
        ("PUT", Some(key), _) => Input::Command(Command::Put(key.into(), body.into()), reply),
        ("PUT", _, Some(slot)) => Input::Command(Command::Split(slot.into()), reply),
        ("GET", ..) if path == "/status" => Input::Status(reply),
        _ => {
            return Ok(Response::refusal(
                "404 Not Found",
                "try /keys/KEY, /shards/SLOT or /status",
            ));
        }
    };
    tell(&node.driver, input)?;
    let answer = timeout(PATIENCE, answer).await.ok().and_then(Result::ok);
    Ok(match answer.ok_or("no outcome yet; it may still happen")? {
        Answer::Done(body) => Response::ok(body),
        Answer::NoSuchKey => Response::refusal("404 Not Found", "no such key"),
        Answer::NotNow(why) => return Err(why.into()),
        Answer::Leader(leader) => Response::redirect(&node.book, leader, &path)?,
    })
}
