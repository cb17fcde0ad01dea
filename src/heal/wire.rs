//! Questions and answers on a stream, as `docs/internals/streams.md` describes them.

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use cairnlog_disk::internal::crc32c;
use cairnlog_journal::internal::{Answer, Lent, Question, Reply};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::{AsyncReadExt, AsyncWriteExt};

use crate::limits::journal::MAX_NAME_BYTES;
use crate::{Base, Bytes, Error, ErrorKind, Result};

const MAGIC: &[u8; 8] = b"CAIRNHEL";
/// The magic, the length of the fields, their checksum, and the checksum of those three.
const HEAD: usize = 20;

const QUESTION: u16 = REQUIRED | 1;
const LABEL: u16 = REQUIRED | 2;
const RECORD: u16 = REQUIRED | 3;
const ABSENT: u16 = REQUIRED | 4;
const DAMAGED: u16 = REQUIRED | 5;
const REFUSAL: u16 = REQUIRED | 6;

/// The most that a message takes besides its records.
pub(super) const SMALL: u64 = 4096;
const LONGEST_REFUSAL: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Question(Question),
    Answer(Answer),
    /// Why there is no answer.
    Refusal(String),
}

fn pack(position: Option<u64>) -> u64 {
    position.map_or(0, |position| position.saturating_add(1))
}

fn name(bytes: &[u8]) -> Result<String, Invalid> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_BYTES);
    text.map(str::to_owned).ok_or(Invalid::Malformed)
}

impl Message {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = vec![0; HEAD];
        let mut put =
            |tag, numbers: &[u64], bytes: &[u8]| tagged::put(&mut out, tag, numbers, bytes);
        match self {
            Self::Question(Question { member, indexes, .. }) => {
                put(QUESTION, &[indexes.start, indexes.end], member.as_bytes());
            }
            Self::Refusal(why) => {
                put(REFUSAL, &[], &why.as_bytes()[..why.floor_char_boundary(LONGEST_REFUSAL)])
            }
            Self::Answer(Answer { label, reply }) => {
                put(LABEL, &[], label.as_deref().unwrap_or_default().as_bytes());
                match *reply {
                    Reply::Have(ref records) => records.iter().for_each(|it| {
                        put(RECORD, &[it.term, pack(it.position), it.time as u64], &it.data);
                    }),
                    Reply::Absent { until, base: None } => put(ABSENT, &[until], &[]),
                    Reply::Absent { until, base: Some(base) } => {
                        put(ABSENT, &[until, base.index, base.term, pack(base.position)], &[]);
                    }
                    Reply::Damaged { until } => put(DAMAGED, &[until], &[]),
                }
            }
        }
        seal(&mut out);
        out
    }

    fn decode(bytes: &Bytes) -> Result<Self, Invalid> {
        let (mut label, mut records, mut reply) = (None, Vec::new(), None);
        for field in tagged::fields(bytes) {
            let mut field = field?;
            match field.tag {
                QUESTION => {
                    let indexes =
                        Some(field.number()?..field.number()?).filter(|it| !it.is_empty());
                    let (indexes, member) = (indexes.ok_or(Invalid::Malformed)?, name(field.body)?);
                    return Ok(Self::Question(Question { member, indexes, most_bytes: u64::MAX }));
                }
                REFUSAL if field.body.len() <= LONGEST_REFUSAL => {
                    return Ok(Self::Refusal(String::from_utf8_lossy(field.body).into_owned()));
                }
                REFUSAL => return Err(Invalid::Malformed),
                LABEL => label = Some(name(field.body)?),
                RECORD => {
                    let (term, position) = (field.number()?, field.number()?.checked_sub(1));
                    let (time, data) = (field.number()? as i64, bytes.slice_ref(field.body));
                    records.push(Lent { term, position, time, data });
                }
                ABSENT => {
                    let (until, index) = (field.number()?, field.optional_number()?);
                    let base = |index| {
                        Ok(Base::new(index, field.number()?)
                            .with_position(field.number()?.checked_sub(1)))
                    };
                    reply = Some(Reply::Absent { until, base: index.map(base).transpose()? });
                }
                DAMAGED => reply = Some(Reply::Damaged { until: field.number()? }),
                _ => field.skip()?,
            }
        }
        match (label, reply, records.is_empty()) {
            (label @ Some(_), Some(reply), true) => Ok(Self::Answer(Answer { label, reply })),
            (label @ Some(_), None, false) => {
                Ok(Self::Answer(Answer { label, reply: Reply::Have(records) }))
            }
            _ => Err(Invalid::Malformed),
        }
    }

    pub(super) async fn write(&self, writer: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        writer.write_all(&self.encode()).await.map_err(broken)?;
        writer.flush().await.map_err(broken)
    }

    /// The next one, unless the stream has ended. It must not be longer than `most` bytes, and takes
    /// no more memory than has arrived.
    pub(super) async fn read(
        reader: &mut (impl AsyncRead + Unpin),
        most: u64,
    ) -> Result<Option<Self>> {
        let bad = |why: &str| Err(Error::new(ErrorKind::BadStream, why));
        let mut head = Vec::new();
        (&mut *reader).take(HEAD as u64).read_to_end(&mut head).await.map_err(broken)?;
        let word = |at: usize| {
            head.get(at..).and_then(<[u8]>::first_chunk).map(|it| u32::from_le_bytes(*it))
        };
        if head.is_empty() {
            return Ok(None);
        } else if !MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]) {
            let start = head.escape_ascii();
            return bad(&format!(
                "the other end does not speak cairnlog's healing: it began with \"{start}\""
            ));
        }
        let (Some(len), Some(crc), Some(own_crc)) = (word(8), word(12), word(16)) else {
            return bad("the stream ended within a message");
        };
        if own_crc != crc32c(&head[..HEAD - 4]) {
            return bad("a message fails its checksum");
        } else if u64::from(len) > most {
            return bad(&format!("a message has {len} bytes, where at most {most} are of use"));
        }
        let mut fields = Vec::new();
        reader.take(len.into()).read_to_end(&mut fields).await.map_err(broken)?;
        if fields.len() < len as usize {
            return bad("the stream ended within a message");
        } else if crc32c(&fields) != crc {
            return bad("a message fails its checksum");
        }
        Self::decode(&fields.into()).map(Some).map_err(|invalid| {
            let kind = if invalid == Invalid::Malformed {
                ErrorKind::BadStream
            } else {
                ErrorKind::Unsupported
            };
            Error::new(kind, format!("cannot read a message: {invalid}"))
        })
    }
}

/// Fills in the head of `message`, whose fields follow it.
fn seal(message: &mut [u8]) {
    let (head, fields) = message.split_at_mut(HEAD);
    head[..8].copy_from_slice(MAGIC);
    head[8..12].copy_from_slice(&(fields.len() as u32).to_le_bytes());
    head[12..16].copy_from_slice(&crc32c(fields).to_le_bytes());
    let crc = crc32c(&head[..HEAD - 4]);
    head[16..].copy_from_slice(&crc.to_le_bytes());
}

fn broken(error: std::io::Error) -> Error {
    Error::from(error).wrap(ErrorKind::Io, "the stream has failed")
}
