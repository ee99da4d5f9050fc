//! Packing requests into the frame that is filling.

use super::outcomes::{Outcomes, Owner};
use crate::memory::Buffer;
use crate::wire::frame::{self, HEAD, LOAN, Loan, Request, SUM, frame_size, record_size};
use crate::wire::handshake::Terms;

/// How a request travels.
#[derive(Clone, Copy)]
pub struct Travel {
    pub owner: Owner,
    /// Whether it has a deadline or a loan, and so may be slow.
    pub alone: bool,
    pub loan: Option<Loan>,
}

impl Travel {
    /// Whether its frame takes other requests too.
    pub fn shares(&self) -> bool {
        self.owner == Owner::Poll && !self.alone
    }
}

pub struct Draft {
    /// The frame's index, its buffer, and the index of its batch.
    pub frame: usize,
    pub buffer: Buffer,
    pub batch: usize,
    pub shares: bool,
    /// The largest request that the caller may be writing at the end.
    pub reserved: Option<Request>,
    /// The caller's requests so far.
    pub requests: usize,
    /// The bytes used, with the head, and the most that may be.
    pub length: usize,
    limit: usize,
    /// What is left of a frame of replies if every reply fills its room.
    reply_left: usize,
    /// The sums in the last record; 0 if that is none of sums. Sums in a row share a record, because a
    /// header for each would double their bytes.
    run: usize,
}

impl Draft {
    pub fn new(frame: usize, mut buffer: Buffer, batch: usize, terms: Terms, travel: &Travel) -> Self {
        let loan = travel.loan.map_or(0, |loan| {
            buffer[HEAD..][..LOAN].copy_from_slice(loan.encode().as_flattened());
            LOAN
        });
        let (length, limit) = (HEAD + loan, frame_size(terms.request) + loan);
        let (reply_left, shares) = (record_size(terms.reply), travel.shares());
        Self { frame, buffer, batch, shares, reserved: None, requests: 0, length, limit, reply_left, run: 0 }
    }

    /// Whether a record with `size` bytes fits, and its reply with `room`.
    pub fn fits(&self, size: usize, room: usize) -> bool {
        self.length + record_size(size) <= self.limit && record_size(room) <= self.reply_left
    }

    /// Whether even the smallest request might not fit.
    pub fn is_full(&self) -> bool {
        !self.fits(0, 0)
    }

    /// Where the payload of the next record goes, which fits with `size` bytes.
    pub fn place(&mut self, size: usize) -> &mut [u8] {
        &mut self.buffer[self.length + HEAD..][..size]
    }

    /// Ends a record that fits, whose payload is in its place.
    pub fn append(&mut self, request: Request) {
        frame::enclose(&mut self.buffer[self.length..], request.encode(), request.length);
        self.length += record_size(request.length);
        self.reply_left -= record_size(request.room);
        (self.run, self.reserved) = (usize::from(request.method == SUM), None);
    }

    /// Adds a record with a copy of `bytes`, if it fits.
    pub fn add(&mut self, request: Request, bytes: &[u8]) -> bool {
        let fits = self.fits(request.length, request.room);
        if fits {
            let payload = self.length + HEAD;
            self.append(request);
            self.buffer[payload..][..bytes.len()].copy_from_slice(bytes);
        }
        fits
    }

    /// Adds a sum to the last record, if that is one of sums and the frame is not full.
    pub fn extend_run(&mut self, pair: [u8; 8]) -> bool {
        if self.run == 0 || self.is_full() {
            return false;
        }
        let header = Request::sums(self.run + 1).encode();
        self.buffer[self.length - 8 * self.run - HEAD..][..HEAD].copy_from_slice(&header);
        self.buffer[self.length..][..8].copy_from_slice(&pair);
        // Two sums share a word of the reply.
        self.reply_left -= if self.run.is_multiple_of(2) { 8 } else { 0 };
        (self.length, self.run, self.reserved) = (self.length + 8, self.run + 1, None);
        true
    }

    /// Counts what was just added, as `count` of the caller's requests. True if the frame takes no more.
    pub fn tag(&mut self, count: usize, tag: u64, outcomes: &mut Outcomes) -> bool {
        outcomes.set_tag(self.batch, self.requests, tag);
        self.requests += count;
        self.requests >= outcomes.tags_a_batch() || !self.shares || self.is_full()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_in_a_row_share_a_record() {
        // SAFETY: the bytes are zeros, and only ours.
        let buffer = unsafe { crate::memory::for_test(40).take(40, 1).unwrap().own() };
        let travel = Travel { owner: Owner::Poll, alone: false, loan: None };
        let mut draft = Draft::new(0, buffer, 0, Terms::new(1, 24, 24), &travel);
        assert!(!draft.extend_run([1; 8]));
        draft.place(8).copy_from_slice(&[1; 8]);
        draft.append(Request::sums(1));
        assert_eq!([2, 3, 4].map(|byte| draft.extend_run([byte; 8])), [true, true, false]);
        assert_eq!(draft.buffer[HEAD..], [Request::sums(3).encode(), [1; 8], [2; 8], [3; 8]].concat());
    }
}
