//! The record of a reply that is not yet known.
//!
//! Replies stand in the order of their requests, so one that comes late has its whole room kept for it.
//! Meanwhile the status in its header is a stamp that says who may answer. Stamps never leave the server.

use crate::fabric::Span;
use crate::wire::frame::{self, HEAD, Response, Status, record_size};
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Its handler is running.
pub const SERVING: Status = Status(251);
/// [`Server::reply`](crate::Server::reply) will answer.
pub const DEFERRED: Status = Status(252);
/// Its keeper will answer.
pub const KEPT: Status = Status(253);
/// Somebody has won the right to answer, and is writing.
const TAKEN: Status = Status(254);
/// In place of a record: the room that a late reply left over.
const GAP: Status = Status(255);

/// The status takes the first two bytes of a header.
const STAMP: usize = 2;

/// A record's place: from its header to the end of its frame, or at least of its room.
#[derive(Clone, Copy)]
pub struct Record(Span);

impl Record {
    /// The record in `span`, which is aligned, and has a header and the room.
    pub fn new(span: Span) -> Self {
        Self(span)
    }

    /// The record `offset` bytes into a reply buffer, if one can start there.
    pub fn at(buffer: Span, offset: usize) -> Option<Self> {
        let rest = buffer.after(offset);
        (offset >= HEAD && offset.is_multiple_of(8) && rest.size() >= HEAD).then_some(Self(rest))
    }

    fn stamp_cell(&self) -> &AtomicU16 {
        self.0.atomic(0).expect("a record has an aligned header")
    }

    pub fn stamp(&self) -> Status {
        Status(u16::from_le(self.stamp_cell().load(Relaxed)))
    }

    pub fn set_stamp(&self, stamp: Status) {
        self.stamp_cell().store(stamp.0.to_le(), Release);
    }

    /// Writes the header, and its status last.
    pub fn set_header(&self, header: Response) {
        self.0.part(STAMP, HEAD - STAMP).claim().copy_from_slice(&header.encode()[STAMP..]);
        self.set_stamp(header.status);
    }

    /// Takes the right to answer, if the record has `stamp`. Of two that try, one wins. Gives the room.
    pub fn take(&self, stamp: Status) -> Option<Span> {
        self.stamp_cell().compare_exchange(stamp.0.to_le(), TAKEN.0.to_le(), Acquire, Relaxed).ok()?;
        let mut header = [0; HEAD];
        header[STAMP..].copy_from_slice(&self.0.part(STAMP, HEAD - STAMP).claim());
        let room = Response::decode(header).length;
        self.0.get(0, record_size(room)).map(|record| record.part(HEAD, room))
    }

    /// Ends a record that was taken, whose reply is in place. It touches no byte of a neighbour.
    pub fn complete(&self, room: usize, response: Response) {
        let mut payload = self.0.part(HEAD, record_size(room) - HEAD).claim();
        let (used, spare) = payload.split_at_mut(record_size(response.length) - HEAD);
        frame::pad(used, response.length);
        if let Some((header, gap)) = spare.split_first_chunk_mut() {
            *header = Response { status: GAP, length: gap.len() }.encode();
        }
        self.set_header(response);
    }
}

/// Moves complete records together, and gives their new length. The first never moves.
pub fn close_gaps(records: &mut [u8]) -> usize {
    let (mut from, mut to) = (0, 0);
    while let Some((response, ..)) = Response::read(&records[from..]) {
        let size = record_size(response.length);
        if response.status != GAP {
            if from != to {
                records.copy_within(from..from + size, to);
            }
            to += size;
        }
        from += size;
    }
    to
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reply_is_taken_once_and_gives_back_its_spare_room() {
        let buffer = crate::memory::for_test(128).take(56, 8).unwrap();
        buffer.claim().fill(b'x');
        let [late, next] = [8, 48].map(|offset| Record::at(buffer, offset).unwrap());
        late.set_header(Response { status: KEPT, length: 30 });
        next.set_header(Response { status: Status::FAILED, length: 0 });
        assert!(late.take(DEFERRED).is_none());
        assert_eq!([(); 2].map(|()| late.take(KEPT).map(Span::size)), [Some(30), None]);
        late.complete(30, Response { status: Status::OK, length: 3 });

        let mut records = buffer.after(HEAD).claim();
        let length = close_gaps(&mut records);
        assert_eq!(records[..length], *b"\0\0\x03\0\0\0\0\0xxx\0\0\0\0\0\0\x01\0\0\0\0\0\0");
    }
}
