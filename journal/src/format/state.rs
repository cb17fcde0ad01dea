//! The journal's small state, as headers and footers restate it.

use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};

use super::op::{self, Op};
use super::{Flaw, Seq, Stamp, pack};

const IDENTITY: u16 = REQUIRED | 0x101;
const BOUNDS: u16 = REQUIRED | 0x102;

/// The most that the encoding takes besides the label, the values, the holds and the intent.
pub(crate) const FIXED_LEN: usize = 3 * tagged::OVERHEAD + 10 * 8;
/// The most that a value or a hold takes besides its name and contents.
pub(crate) const ENTRY_LEN: usize = tagged::OVERHEAD + 16;

/// The fields of `log::State`, which says what they mean.
#[derive(Clone, Debug)]
pub(crate) struct StoredState {
    pub(crate) label: String,
    pub(crate) caller_commits: bool,
    pub(crate) cuts: u32,
    pub(crate) first_segment: Seq,
    pub(crate) first: u64,
    pub(crate) commit_end: u64,
    pub(crate) next: u64,
    pub(crate) last: Stamp,
    pub(crate) base: Option<Stamp>,
    /// The values, the holds and the intent, as the operations that set them.
    pub(crate) named: Vec<Op>,
}

impl StoredState {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        tagged::put(&mut out, IDENTITY, &[self.caller_commits.into()], self.label.as_bytes());
        let mut bounds =
            vec![self.cuts.into(), self.first_segment.0, self.first, self.commit_end, self.next];
        for stamp in [self.last].into_iter().chain(self.base) {
            bounds.extend([stamp.term, pack(stamp.position)]);
        }
        tagged::put(&mut out, BOUNDS, &bounds, &[]);
        self.named.iter().for_each(|op| op.encode(&mut out));
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let mut fields = tagged::fields(bytes);
        let mut expect = |tag| {
            let field = fields.next().ok_or(Invalid::Malformed)??;
            if field.tag == tag { Ok(field) } else { Err(Invalid::Malformed) }
        };
        let (mut identity, mut bounds) = (expect(IDENTITY)?, expect(BOUNDS)?);
        let mut state = Self {
            caller_commits: identity.number()? != 0,
            cuts: bounds.number()? as u32,
            first_segment: Seq(bounds.number()?),
            first: bounds.number()?,
            commit_end: bounds.number()?,
            next: bounds.number()?,
            last: op::stamp(&mut bounds)?,
            base: op::optional_stamp(&mut bounds)?,
            label: op::text(identity.body)?,
            named: Vec::new(),
        };
        for field in fields {
            match Op::decode(field?, None)? {
                Some(op @ (Op::SetValue { .. } | Op::Hold { .. } | Op::Intent { .. })) => {
                    state.named.push(op);
                }
                Some(_) => return Err(Invalid::Malformed.into()),
                None => {}
            }
        }
        let ordered = (state.first..=state.next).contains(&state.commit_end);
        if !ordered || state.first_segment == Seq(0) || (state.first == 0 && state.base.is_some()) {
            return Err(Flaw::Senseless("the journal's bounds contradict each other"));
        }
        Ok(state)
    }
}
