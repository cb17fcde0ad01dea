//! An intent: a batch that is durable but not yet carried out, with a note of the store's.

use bytes::Bytes;
use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use cairnlog_base::{Error, ErrorKind, Result};

use super::op::Op;
use super::record;

const NOTE: u16 = REQUIRED | 0x301;
const RECORDS: u16 = REQUIRED | 0x302;

#[derive(Debug, Default)]
pub(crate) struct Intent {
    pub(crate) note: Bytes,
    /// Each with its records if it is an append.
    pub(crate) ops: Vec<(Op, Bytes)>,
}

impl Intent {
    pub(crate) fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        tagged::put(&mut out, NOTE, &[], &self.note);
        for (op, records) in &self.ops {
            if !records.is_empty() {
                tagged::put(&mut out, RECORDS, &[], records);
            }
            op.encode(&mut out);
        }
        out.into()
    }

    /// Nothing, if `bytes` are empty.
    pub(crate) fn decode(bytes: &Bytes) -> Result<Option<Self>> {
        (!bytes.is_empty()).then(|| Self::parse(bytes)).transpose().map_err(|invalid| {
            let message = format!("cannot read the journal's unfinished install: {invalid}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn parse(bytes: &Bytes) -> Result<Self, Invalid> {
        let (mut intent, mut records) = (Self::default(), Bytes::new());
        for field in tagged::fields(bytes) {
            let field = field?;
            match field.tag {
                NOTE => intent.note = bytes.slice_ref(field.body),
                RECORDS => records = bytes.slice_ref(field.body),
                _ => {
                    let before = intent.ops.last_mut().map(|(op, _)| op);
                    let Some(op) = Op::decode(field, before)? else { continue };
                    let records = std::mem::take(&mut records);
                    let count = op.appended().map_or(0, |r| r.end.saturating_sub(r.start));
                    if !record::are_exactly(&records, count) {
                        return Err(Invalid::Malformed);
                    }
                    intent.ops.push((op, records));
                }
            }
        }
        Ok(intent)
    }
}
