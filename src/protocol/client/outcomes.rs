//! Requests that the caller has not yet heard the end of. They outlive the connection that carried them.
//!
//! The requests of one frame are a *batch*. There is one batch more than submits may take, so completions
//! that nobody polls cannot lock a blocking call out.

use super::replies::Replies;
use crate::error::Result;
use crate::memory::{Arena, Buffer, Queue, Table};
use crate::protocol::counters::Counters;
use crate::wire::frame::{HEAD, MAX_RECORDS, Request, Response, SUM, frame_size, record_size};
use crate::wire::handshake::Terms;
use crate::wire::status::Status;

/// A reply's header has three bytes, from this bit on, that mean nothing on the wire. [`match_replies`] notes
/// in them how many sums the record answers, so that the requests are not needed again.
const SUMS: u32 = 40;

/// What a server answered, which may be an error of its handler.
///
/// `Ok(reply)` only means that an answer came. [`Reply::ok`] turns the handler's error into an `Err` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the handler may have failed; call `ok()`, or look at `status`"]
pub struct Reply<'a> {
    /// How the request went.
    pub status: Status,
    /// The reply's bytes. A handler's error may carry some too.
    pub bytes: &'a [u8],
}

impl<'a> Reply<'a> {
    pub(super) const EMPTY: Self = Self { status: Status::OK, bytes: &[] };

    /// The bytes of a success, or else the error that the status stands for.
    pub fn ok(self) -> Result<&'a [u8]> {
        self.status.result().map(|()| self.bytes)
    }
}

/// Who takes a batch's outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Poll,
    /// The blocking call that is running.
    Call,
    /// The outcome has been taken, or its taker is gone.
    Nobody,
}

struct Batch {
    owner: Owner,
    alone: bool,
    /// Whether its frame is still out. One that was given up is, until the server has done with it.
    is_out: bool,
    requests: usize,
    /// The frame of replies, or why there is none.
    outcome: Option<Result<Buffer>>,
}

/// How far polls have come in the oldest batch that has ended.
#[derive(Clone, Copy, Default)]
struct Cursor {
    request: usize,
    /// Where its record starts after the head, and the sums of that record which have been handed out.
    offset: usize,
    sums: usize,
}

pub struct Outcomes {
    pub replies: Replies,
    pub counters: Counters,
    batches: Table<Batch>,
    free: Table<u8>,
    /// Batches whose outcome waits for its owner.
    for_poll: Queue<u8>,
    for_call: Queue<u8>,
    /// The batches that the blocking call owns.
    of_call: usize,
    /// The tags of the requests, so many for each batch.
    tags: Table<u64>,
    tags_a_batch: usize,
    cursor: Cursor,
}

/// Each request takes at least a word of its frame.
fn tags_a_batch(own: Terms) -> usize {
    MAX_RECORDS.min(frame_size(own.request) / 8)
}

impl Outcomes {
    pub fn bytes(own: Terms) -> usize {
        let count = own.frames + 1;
        let lists = Arena::bytes::<u8>(count) + 2 * Queue::<u8>::bytes(count);
        Replies::bytes(count + 1)
            + Arena::bytes::<Batch>(count)
            + lists
            + Arena::bytes::<u64>(count * tags_a_batch(own))
    }

    pub fn new(arena: &mut Arena, own: Terms) -> Result<Self> {
        let (count, tags_a_batch) = (own.frames + 1, tags_a_batch(own));
        let unused = |_| Batch { owner: Owner::Nobody, alone: false, is_out: false, requests: 0, outcome: None };
        Ok(Self {
            replies: Replies::new(arena, count + 1)?,
            counters: Counters::default(),
            batches: Table::filled(arena, count, unused)?,
            free: Table::new(arena, count)?,
            for_poll: Queue::new(arena, count)?,
            for_call: Queue::new(arena, count)?,
            of_call: 0,
            tags: Table::filled(arena, count * tags_a_batch, |_| 0)?,
            tags_a_batch,
            cursor: Cursor::default(),
        })
    }

    /// Starts a connection, with a batch for each reply buffer but one, which is for the goodbye. No
    /// outcome of the last connection is left.
    pub fn reset(&mut self, mut replies: impl Iterator<Item = Buffer>) {
        self.replies.clear();
        self.free.clear();
        replies.next().into_iter().for_each(|buffer| self.replies.free(buffer));
        for (batch, buffer) in replies.enumerate() {
            self.replies.free(buffer);
            self.free.push(batch as u8);
        }
    }

    pub fn free_batches(&self) -> usize {
        self.free.len()
    }

    /// Starts a batch for a frame, if there is one for this owner.
    pub fn begin(&mut self, owner: Owner, alone: bool) -> Option<usize> {
        if owner == Owner::Poll && self.free.len() == 1 {
            return None;
        }
        let batch = usize::from(self.free.pop()?);
        self.batches[batch] = Batch { owner, alone, is_out: true, requests: 0, outcome: None };
        self.of_call += usize::from(owner == Owner::Call);
        Some(batch)
    }

    /// The most requests in a batch, but for a blocking call's sums, which share a tag.
    pub fn tags_a_batch(&self) -> usize {
        self.tags_a_batch
    }

    pub fn set_tag(&mut self, batch: usize, request: usize, tag: u64) {
        self.tags[batch * self.tags_a_batch + request] = tag;
    }

    /// Counts the requests of a batch that takes no more. False if it has none, and so is free again.
    pub fn seal(&mut self, batch: usize, requests: usize) -> bool {
        self.batches[batch].requests = requests;
        self.counters.requests += requests as u64;
        if requests == 0 {
            self.disown(batch);
            self.frame_returned(batch);
        }
        requests > 0
    }

    /// Whether the batch is a submitted request that travels alone with this tag, and has not been polled.
    pub fn is_tagged(&self, batch: usize, tag: u64) -> bool {
        let Batch { owner, alone, requests, .. } = self.batches[batch];
        owner == Owner::Poll && alone && requests == 1 && self.tags[batch * self.tags_a_batch] == tag
    }

    /// Whether any batch is.
    pub fn is_unpolled(&self, tag: u64) -> bool {
        (0..self.batches.len()).any(|batch| self.is_tagged(batch, tag))
    }

    /// Ends a batch, once. A frame of replies has been through [`match_replies`].
    pub fn end(&mut self, batch: usize, outcome: Result<Buffer>) {
        match self.batches[batch].owner {
            Owner::Poll => self.for_poll.push(batch as u8),
            Owner::Call => self.for_call.push(batch as u8),
            Owner::Nobody => return outcome.into_iter().for_each(|buffer| self.replies.free(buffer)),
        }
        self.batches[batch].outcome = Some(outcome);
    }

    /// Notes that the batch's frame is no longer out.
    pub fn frame_returned(&mut self, batch: usize) {
        self.batches[batch].is_out = false;
        if self.batches[batch].owner == Owner::Nobody {
            self.free.push(batch as u8);
        }
    }

    /// Ends the owner's part in a batch, whose reply it may go on reading.
    fn disown(&mut self, index: usize) {
        let batch = &mut self.batches[index];
        self.of_call -= usize::from(batch.owner == Owner::Call);
        batch.owner = Owner::Nobody;
        if let Some(Ok(buffer)) = batch.outcome.take() {
            self.replies.show(buffer);
        }
        if !batch.is_out {
            self.free.push(index as u8);
        }
    }

    pub fn any_for_poll(&self) -> bool {
        !self.for_poll.is_empty()
    }

    pub fn any_for_call(&self) -> bool {
        !self.for_call.is_empty()
    }

    pub fn any_of_call(&self) -> bool {
        self.of_call > 0
    }

    /// Drops what a blocking call has left behind, so that it cannot go to a later one.
    #[cold]
    pub fn forget_call(&mut self) {
        while self.for_call.pop().is_some() {}
        for batch in 0..self.batches.len() {
            if self.batches[batch].owner == Owner::Call {
                self.disown(batch);
            }
        }
    }

    /// Takes the blocking call's oldest outcome, which is one record. Gives its tag, and the header of the
    /// reply, whose bytes [`Self::own_reply`] has.
    pub fn take_own(&mut self) -> Option<(u64, Result<Response>)> {
        let index = usize::from(self.for_call.pop()?);
        let Batch { requests, ref outcome, .. } = self.batches[index];
        let response = outcome.as_ref()?.as_ref().map(|frame| record_at(frame, 0).0).map_err(|&cause| cause);
        let is_success = response.is_ok_and(|response| response.status == Status::OK);
        self.counters.request_errors += if is_success { 0 } else { requests as u64 };
        let response = response.and_then(|response| check_answered(response.status).map(|()| response));
        self.disown(index);
        Some((self.tags[index * self.tags_a_batch], response))
    }

    pub fn own_reply(&self, response: Response) -> Reply<'_> {
        Reply { status: response.status, bytes: &self.replies.last_shown()[2 * HEAD..][..response.length] }
    }

    /// Gives `each` up to `limit` requests of the oldest submitted batch that has ended, and returns their number.
    /// Each has its tag, and its reply: a record, or one sum of a record.
    pub fn take_polled(&mut self, limit: usize, each: &mut impl FnMut(u64, Result<Reply<'_>>)) -> usize {
        let Some(index) = self.for_poll.first().map(|&index| usize::from(index)) else { return 0 };
        let (batch, cursor) = (&self.batches[index], &mut self.cursor);
        let tags =
            &self.tags[index * self.tags_a_batch + cursor.request..][..limit.min(batch.requests - cursor.request)];
        if let Some(Ok(frame)) = &batch.outcome {
            let mut ahead = *cursor;
            for &tag in tags {
                let reply = ahead.next_reply(frame);
                // The cursor moves first, as `each` may panic.
                *cursor = ahead;
                match reply {
                    reply if reply.status == Status::OK => each(tag, Ok(reply)),
                    reply => {
                        report_failure(tag, check_answered(reply.status).map(|()| reply), &mut self.counters, each)
                    }
                }
            }
        } else if let Some(Err(cause)) = batch.outcome {
            for &tag in tags {
                cursor.request += 1;
                report_failure(tag, Err(cause), &mut self.counters, each);
            }
        }
        let count = tags.len();
        if cursor.request == batch.requests {
            self.cursor = Cursor::default();
            self.for_poll.pop();
            self.disown(index);
        }
        count
    }
}

impl Cursor {
    /// The next reply in a matched frame, which has one.
    fn next_reply<'a>(&mut self, frame: &'a [u8]) -> Reply<'a> {
        let (Response { status, length }, sums) = record_at(frame, self.offset);
        let payload = 2 * HEAD + self.offset;
        self.request += 1;
        if sums == 0 {
            self.offset += record_size(length);
            return Reply { status, bytes: &frame[payload..][..length] };
        }
        let start = payload + 4 * self.sums;
        self.sums += 1;
        if self.sums == sums {
            (self.offset, self.sums) = (self.offset + record_size(length), 0);
        }
        Reply { status, bytes: &frame[start..][..length.min(4)] }
    }
}

/// A request that no handler answered has no reply.
fn check_answered(status: Status) -> Result {
    if let Status::NOT_SERVED | Status::DROPPED = status { status.result() } else { Ok(()) }
}

#[cold]
#[inline(never)]
fn report_failure(
    tag: u64,
    outcome: Result<Reply<'_>>,
    counters: &mut Counters,
    each: &mut impl FnMut(u64, Result<Reply<'_>>),
) {
    counters.request_errors += 1;
    each(tag, outcome);
}

/// The header of the matched record that starts `offset` after the head, and the number of sums that it answers.
fn record_at(frame: &[u8], offset: usize) -> (Response, usize) {
    let header = frame[HEAD + offset..].first_chunk().copied().unwrap_or_default();
    (Response::decode(header), (u64::from_le_bytes(header) >> SUMS) as usize)
}

/// Whether the records `replies` answer the records `requests` one for one. It notes the sums in each.
pub fn match_replies(mut requests: &[u8], mut replies: &mut [u8]) -> Option<()> {
    while let Some(&request) = requests.first_chunk() {
        let (request, header) = (Request::decode(request), replies.first_chunk_mut()?);
        let response = Response::decode(*header);
        response.answers(request).then_some(())?;
        let sums = if request.method == SUM { request.length as u64 / 8 } else { 0 };
        *header = (u64::from_le_bytes(response.encode()) | sums << SUMS).to_le_bytes();
        requests = requests.get(record_size(request.length)..)?;
        replies = replies.get_mut(record_size(response.length)..)?;
    }
    replies.is_empty().then_some(())
}
