//! Packing requests into the frame that is filling.

use crate::fabric::Span;
use crate::wire::frame::{self, HEAD, Request, SUM, record_size};

/// What a filling frame holds so far.
#[derive(Clone, Copy)]
pub struct Draft {
    /// The frame's index in the table.
    pub frame: usize,
    /// Each sum counts as one.
    pub requests: usize,
    buffer: Span,
    /// What is left of the buffer, and of a reply frame if every reply fills its room.
    rest: Span,
    reply_left: usize,
    /// The sums in the last record; 0 if that is none of sums. Sums in a row share a record, because a
    /// header for each would double their bytes.
    run: usize,
}

impl Draft {
    pub fn new(frame: usize, buffer: Span, reply_frame: usize) -> Self {
        Self { frame, requests: 0, buffer, rest: buffer.after(HEAD), reply_left: reply_frame - HEAD, run: 0 }
    }

    /// The bytes used, with the head.
    pub fn length(&self) -> usize {
        self.buffer.size() - self.rest.size()
    }

    /// Whether a record with `size` bytes fits, and its reply with `room`.
    pub fn fits(&self, size: usize, room: usize) -> bool {
        record_size(size) <= self.rest.size() && record_size(room) <= self.reply_left
    }

    /// Whether even the smallest request might not fit.
    pub fn is_full(&self) -> bool {
        !self.fits(0, 0)
    }

    /// Where the payload of the next record goes, which fits.
    pub fn payload(&mut self, size: usize) -> &mut [u8] {
        self.rest.part(HEAD, size).claim().into_mut()
    }

    /// Ends a record that fits, and gives its payload, which is in place or is written next.
    pub fn append(&mut self, request: Request) -> &mut [u8] {
        let record = self.rest.take(record_size(request.length)).expect("the record fits").claim().into_mut();
        frame::enclose(record, request.encode(), request.length);
        self.reply_left -= record_size(request.room);
        self.requests += 1;
        self.run = usize::from(request.method == SUM);
        &mut record[HEAD..][..request.length]
    }

    /// Adds a sum to the last record, if that is one of sums and the frame is not full.
    pub fn extend_run(&mut self, pair: [u8; 8]) -> bool {
        if self.run == 0 || self.is_full() {
            return false;
        }
        let header = self.buffer.part(self.length() - 8 * self.run - HEAD, HEAD);
        // Two sums share a word of the reply.
        self.reply_left -= if self.run.is_multiple_of(2) { 8 } else { 0 };
        self.run += 1;
        self.requests += 1;
        header.claim().copy_from_slice(&Request::sums(self.run).encode());
        self.rest.take(8).map(|word| word.claim().copy_from_slice(&pair)).is_some()
    }

    /// Fills an empty frame with one record of as many of `pairs` as fit.
    pub fn fill_with_sums(&mut self, pairs: &mut impl Iterator<Item = [u8; 8]>) {
        let most = ((self.rest.size() - HEAD) / 8).min((self.reply_left - HEAD) / 4);
        let words = self.payload(8 * most).as_chunks_mut().0;
        let count = words.iter_mut().zip(pairs).map(|(word, pair)| *word = pair).count();
        self.append(Request::sums(count));
        self.requests = count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(request_frame: usize, reply_frame: usize) -> Draft {
        Draft::new(0, crate::memory::for_test(256).take(request_frame, 8).unwrap(), reply_frame)
    }

    #[test]
    fn sums_in_a_row_share_a_record() {
        let mut draft = draft(40, 40);
        assert!(!draft.extend_run([1; 8]));
        draft.append(Request::sums(1)).copy_from_slice(&[1; 8]);
        assert_eq!([2, 3, 4].map(|byte| draft.extend_run([byte; 8])), [true, true, false]);
        assert_eq!(draft.buffer.claim()[HEAD..], [Request::sums(3).encode(), [1; 8], [2; 8], [3; 8]].concat());
    }

    #[test]
    fn the_smaller_frame_limits_the_sums() {
        for (request_frame, reply_frame, count) in [(128, 24, 2), (24, 128, 1), (128, 128, 14)] {
            let mut draft = draft(request_frame, reply_frame);
            draft.fill_with_sums(&mut core::iter::repeat([0; 8]));
            assert_eq!(draft.requests, count);
        }
    }
}
