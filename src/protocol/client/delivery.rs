//! Checking a reply against its requests, and handing it out: whole to a blocking call, and request by
//! request to a poll.

use super::frames::{Failure, Owner, State};
use super::{Client, Reply};
use crate::fabric::{Fabric, Span};
use crate::wire::frame::{HEAD, Request, Response, SUM, Status, record_size};
use crate::{Error, Result};
use core::ops::Range;

/// A reply's header has three bytes, from this bit on, that mean nothing on the wire. [`match_replies`] notes
/// in them how many sums the record answers, so that the requests are not needed again and their buffer is free.
const SUMS: u32 = 40;

/// What is left to hand to polls of the oldest finished frame.
pub struct Cursor {
    /// The places of its tags. They are used up between frames.
    tags: Range<usize>,
    /// Its reply's records, or why it has none.
    records: Result<Span>,
    /// The sums passed in the first of those records.
    sums: usize,
}

/// Whether the records `replies` answer the records `requests` one for one. It notes the sums in each.
pub fn match_replies(mut requests: Span, mut replies: Span) -> Option<()> {
    while let Some(request) = requests.word(0).map(Request::decode) {
        let response = Response::decode(replies.word(0)?);
        response.answers(request).then_some(())?;
        requests.take(record_size(request.length))?;
        let record = replies.take(record_size(response.length))?;
        let sums = if request.method == SUM { request.length as u64 / 8 } else { 0 };
        let header = u64::from_le_bytes(response.encode()) | sums << SUMS;
        record.part(0, HEAD).claim().copy_from_slice(&header.to_le_bytes());
    }
    (replies.size() == 0).then_some(())
}

/// Cuts off the first of some matched records. Gives it, and the number of sums that it answers.
fn take_record<'a>(records: &mut Span) -> (Reply<'a>, usize) {
    let header = records.word(0).unwrap_or_default();
    let Response { status, length } = Response::decode(header);
    let bytes =
        records.take(record_size(length)).map_or(&[][..], |record| &record.claim().into_ref()[HEAD..][..length]);
    (Reply { status, bytes }, (u64::from_le_bytes(header) >> SUMS) as usize)
}

impl<F: Fabric> Client<F> {
    /// The records of the reply of a frame that has ended, or why it has none.
    fn reply_of(&self, index: usize) -> Result<Span> {
        match self.frames[index].state {
            State::Answered { reply } => Ok(self.frames.replies.span(reply.into()).after(HEAD)),
            State::Failed(Failure::Deadline) | State::Abandoned { why: Failure::Deadline, .. } => Err(Error::Deadline),
            State::Failed(Failure::Cancelled) | State::Abandoned { .. } => Err(Error::Cancelled),
            _ => Err(self.check_open().err().unwrap_or(Error::Closed)),
        }
    }

    /// Counts the errors among `requests` that end so. One that was not served has no answer.
    fn account<'a>(&mut self, outcome: Result<Reply<'a>>, requests: usize) -> Result<Reply<'a>> {
        if let Ok(Reply { status: Status::OK, .. }) = outcome {
            return outcome;
        }
        self.counters.request_errors += requests as u64;
        outcome.and_then(|reply| if reply.status == Status::NOT_SERVED { Err(Error::NotServed) } else { Ok(reply) })
    }

    /// Takes the blocking call's oldest finished frame, which has one record. Gives its number of
    /// requests, and its reply, which is lent.
    pub(super) fn take_own(&mut self) -> (usize, Result<Reply<'_>>) {
        let Some(index) = self.frames.outcome(Owner::Call) else { return (0, Err(Error::Gone)) };
        let requests = self.frames[index].requests as usize;
        let outcome = self.reply_of(index).map(|mut records| take_record(&mut records).0);
        self.frames.take_outcome(Owner::Call);
        (requests, self.account(outcome, requests))
    }

    /// Takes the next submitted request that has ended. Gives its tag, and its reply, which is lent.
    pub(super) fn next_completion(&mut self) -> Option<(u64, Result<Reply<'_>>)> {
        if self.cursor.tags.is_empty() {
            let index = self.frames.outcome(Owner::Poll)?;
            let first = index * self.tags_a_frame;
            let tags = first..first + self.frames[index].requests as usize;
            self.cursor = Cursor { tags, records: self.reply_of(index), sums: 0 };
        }
        let tag = self.tags[self.cursor.tags.next()?];
        let outcome = self.cursor.next_reply();
        if self.cursor.tags.is_empty() {
            self.frames.take_outcome(Owner::Poll);
        }
        Some((tag, self.account(outcome, 1)))
    }
}

impl Cursor {
    pub const USED_UP: Self = Self { tags: 0..0, records: Err(Error::Gone), sums: 0 };

    /// The answer to the next request: a record, or one sum of a record.
    fn next_reply<'a>(&mut self) -> Result<Reply<'a>> {
        let records = self.records.as_mut().map_err(|cause| *cause)?;
        let mut later = *records;
        let (mut reply, sums) = take_record(&mut later);
        if sums > 0 {
            reply.bytes = reply.bytes.get(4 * self.sums..4 * self.sums + 4).unwrap_or_default();
            self.sums += 1;
            if self.sums < sums {
                return Ok(reply);
            }
            self.sums = 0;
        }
        *records = later;
        Ok(reply)
    }
}
