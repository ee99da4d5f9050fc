//! Checking a reply against its requests, and handing it out: whole to a blocking call, and request by
//! request to a poll.

use super::frames::{Failure, Owner, State};
use super::{Client, Reply};
use crate::fabric::{Fabric, Span};
use crate::wire::frame::{HEAD, Request, Response, SUM, Status, record_size};
use crate::{Error, Result};

/// A reply's header has three bytes that mean nothing on the wire. [`match_replies`] notes in them how
/// many sums the record answers, so that the requests are not needed again and their buffer is free.
const SUMS: core::ops::Range<usize> = 5..HEAD;

/// How far the oldest finished frame has been handed to polls.
#[derive(Default)]
pub struct Cursor {
    requests: usize,
    /// The bytes of its reply's records that have been passed, and the sums passed in the next record.
    passed: usize,
    sums: usize,
}

/// Whether the records `replies` answer the records `requests` one for one. It notes the sums in each.
pub fn match_replies(mut requests: &[u8], mut replies: &mut [u8]) -> Option<()> {
    while !requests.is_empty() {
        let (request, _, later) = Request::read(requests)?;
        let response = Response::decode(*replies.first_chunk()?);
        let (record, rest) = replies.split_at_mut_checked(record_size(response.length))?;
        response.answers(request).then_some(())?;
        let sums = if request.method == SUM { request.length / 8 } else { 0 };
        record[SUMS].copy_from_slice(&sums.to_le_bytes()[..SUMS.len()]);
        (requests, replies) = (later, rest);
    }
    replies.is_empty().then_some(())
}

/// The matched record that starts `passed` bytes after the head of a reply, and the sums that it answers.
fn record<'a>(reply: Span, passed: usize) -> (Reply<'a>, usize) {
    let records = reply.after(HEAD + passed).claim().into_ref();
    let Some((response, bytes, _)) = Response::read(records) else { return (Reply::EMPTY, 0) };
    let sums = records[SUMS].iter().rev().fold(0, |sums, &byte| sums << 8 | usize::from(byte));
    (Reply { status: response.status, bytes }, sums)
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
