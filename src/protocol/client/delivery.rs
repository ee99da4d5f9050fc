//! Checking a reply against its requests, and handing it out: whole to a blocking call, and request by
//! request to a poll.

use super::frames::{Failure, Owner, State};
use super::{Client, Reply};
use crate::fabric::{Fabric, Span};
use crate::wire::frame::{HEAD, Request, Response, SUM, Status, record_size};
use crate::{Error, Result};

/// A reply's header has three bytes, from this bit on, that mean nothing on the wire. [`match_replies`] notes
/// in them how many sums the record answers, so that the requests are not needed again and their buffer is free.
const SUMS: u32 = 40;

/// How far the oldest finished frame has been handed to polls.
#[derive(Default)]
pub struct Cursor {
    requests: usize,
    /// The bytes of its reply's records that have been passed, and the sums passed in the next record.
    passed: usize,
    sums: usize,
}

/// Whether the records `replies` answer the records `requests` one for one. It notes the sums in each.
pub fn match_replies(requests: &[u8], replies: &mut [u8]) -> Option<()> {
    let (mut asked, mut answered) = (0, 0);
    while asked < requests.len() {
        let request = Request::decode(*requests[asked..].first_chunk()?);
        let header = replies.get_mut(answered..)?.first_chunk_mut()?;
        let response = Response::decode(*header);
        response.answers(request).then_some(())?;
        let sums = if request.method == SUM { request.length as u64 / 8 } else { 0 };
        *header = (u64::from_le_bytes(response.encode()) | sums << SUMS).to_le_bytes();
        asked += record_size(request.length);
        answered += record_size(response.length);
    }
    (answered == replies.len()).then_some(())
}

/// The matched record that starts `passed` bytes after the head of a reply, and the sums that it answers.
fn record<'a>(reply: Span, passed: usize) -> (Reply<'a>, usize) {
    let header = reply.word(HEAD + passed).unwrap_or_default();
    let Response { status, length } = Response::decode(header);
    let bytes = reply.part(2 * HEAD + passed, length).claim().into_ref();
    (Reply { status, bytes }, (u64::from_le_bytes(header) >> SUMS) as usize)
}

impl<F: Fabric> Client<F> {
    /// The buffer with the reply of a frame that has ended, or why it has none.
    fn reply_of(&self, index: usize) -> Result<Span> {
        match self.frames[index].state {
            State::Answered { reply } => Ok(self.frames.replies.span(reply.into())),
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
        let outcome = self.reply_of(index).map(|reply| record(reply, 0).0);
        self.frames.take_outcome(Owner::Call);
        (requests, self.account(outcome, requests))
    }

    /// Takes the next submitted request that has ended. Gives its tag, and its reply, which is lent.
    pub(super) fn next_completion(&mut self) -> Option<(u64, Result<Reply<'_>>)> {
        let index = self.frames.outcome(Owner::Poll)?;
        let tag = self.tags[index * self.tags_a_frame + self.cursor.requests];
        let outcome = self.reply_of(index).map(|reply| self.cursor.next(reply));
        self.cursor.requests += 1;
        if self.cursor.requests == self.frames[index].requests as usize {
            self.cursor = Cursor::default();
            self.frames.take_outcome(Owner::Poll);
        }
        Some((tag, self.account(outcome, 1)))
    }
}

impl Cursor {
    /// The answer to the next request: a record, or one sum of a record.
    fn next<'a>(&mut self, reply: Span) -> Reply<'a> {
        let (whole, sums) = record(reply, self.passed);
        let bytes =
            if sums > 0 { whole.bytes.get(4 * self.sums..4 * self.sums + 4).unwrap_or(&[]) } else { whole.bytes };
        self.sums += 1;
        if self.sums >= sums {
            self.passed += record_size(whole.bytes.len());
            self.sums = 0;
        }
        Reply { bytes, ..whole }
    }
}
