//! Answering a peer that heals.

use std::io::{Read, Write};
use std::path::Path;

use cairnlog_journal::internal::{Lender, OptionsExt, Source};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::io::AssertAsync;

use super::wire::{Message, SMALL};
use crate::{Error, ErrorKind, Options, Result};

/// Answers one [peer](crate::Healer::peer) from the store or set in `dir`, until it ends the stream.
/// `member` names the one member of a set that is served, whichever is asked for.
///
/// It lends only committed records, and changes nothing. It works whether or not a writer has the
/// store open, and also where that is damaged or does not open, so start serving before opening.
/// Like any read-only open it keeps files on the disk, so drop the future if the peer stalls.
/// Whoever has the stream can read the whole log.
pub async fn serve(
    dir: impl AsRef<Path>,
    member: Option<&str>,
    options: Options,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> Result<()> {
    let mut lender =
        Lender::new(dir.as_ref().to_owned(), member.map(str::to_owned), options.journal);
    let served = async {
        while let Some(message) = Message::read(&mut reader, SMALL).await? {
            let Message::Question(question) = message else {
                return Err(Error::new(
                    ErrorKind::BadStream,
                    "the peer answers, where it should ask",
                ));
            };
            Message::Answer(lender.ask(question).await?).write(&mut writer).await?;
        }
        Ok(())
    };
    let served = served.await;
    if let Err(error) = &served {
        // The stream itself may be what has failed.
        _ = Message::Refusal(error.to_string()).write(&mut writer).await;
    }
    lender.close().await;
    served
}

/// The blocking twin of [`serve`].
pub fn serve_blocking(
    dir: impl AsRef<Path>,
    member: Option<&str>,
    options: Options,
    reader: impl Read,
    writer: impl Write,
) -> Result<()> {
    let (disk, reader, writer) =
        (options.journal.open_disk()?, AssertAsync::new(reader), AssertAsync::new(writer));
    disk.block_on(serve(dir, member, options.disk(disk.clone()), reader, writer))
}
