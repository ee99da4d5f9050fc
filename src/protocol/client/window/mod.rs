//! A client's frames: filled with requests, flying, then answered or failed, then handed back.
//!
//! There is one frame more than the server has buffers. Only blocking calls may take the last free
//! one, so completions that nobody polls cannot lock them out.

mod delivery;
mod filling;

use crate::fabric::{NEVER, Span, Step};
use crate::memory::{Buffers, Memory, Table};
use crate::protocol::Set;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, record_size};
use crate::wire::handshake::Terms;
use crate::{Error, Result};
use delivery::Cursor;
use filling::Filling;
use heapless::Deque;

/// The most submitted requests in one frame.
const TAGS: usize = 512;

/// Above any frame's index, and any member of a [`Set`].
const FRAMES: usize = 64;

#[derive(Clone, Copy, Default)]
struct Frame {
    deadline: u64,
    label: Label,
    length: u32,
    requests: u32,
    blocking: bool,
    /// The buffer that it posted, and the one that its reply landed in, which may be another's.
    posted: u8,
    reply: Option<u8>,
}

/// A frame that has been begun, and how much it holds. It is small enough to pass in registers.
#[derive(Clone, Copy)]
pub struct Draft {
    /// The frame's index, and above that its length.
    place: u32,
    pub requests: u32,
}

impl Draft {
    #[inline]
    pub fn index(self) -> usize {
        self.place as usize % FRAMES
    }

    #[inline]
    fn length(self) -> usize {
        self.place as usize / FRAMES
    }

    #[inline]
    fn with(self, bytes: usize, requests: usize) -> Self {
        Self { place: self.place + (bytes * FRAMES) as u32, requests: self.requests + requests as u32 }
    }
}

/// A frame on its way out, and the buffer to post for a reply.
pub struct Sealed {
    pub label: Label,
    pub span: Span,
    pub reply: (usize, Span),
}

pub struct Window {
    requests: Buffers,
    replies: Buffers,
    tags: Table<u64>,
    frames: [Frame; FRAMES],
    /// The agreed size of a frame.
    size: usize,
    serial: u32,
    free_frames: Set,
    free_replies: Set,
    /// The server's free buffers.
    credits: Set,
    filling: Option<Filling>,
    /// Sums in a row share one record. This is the room for more, and the next one's place in `tags`.
    run: Span,
    next_tag: usize,
    flying: Set,
    /// Finished frames of the blocking call, and of submitted requests.
    own: Set,
    finished: Deque<u8, FRAMES>,
    cursor: Cursor,
}

impl Window {
    /// The registered bytes and the other bytes that a window takes.
    pub fn bytes(terms: Terms) -> (usize, usize) {
        let count = terms.frames + 1;
        (2 * count * terms.frame_size(), (count * TAGS + 1) * size_of::<u64>())
    }

    pub fn new(memory: &mut Memory, buffers: Span, terms: Terms) -> Result<Self> {
        let (count, size) = (terms.frames + 1, terms.frame_size());
        let mut tags = memory.table(count * TAGS)?;
        while tags.push(0).is_some() {}
        Ok(Self {
            requests: Buffers::new(buffers, 0, size, count),
            replies: Buffers::new(buffers, count * size, size, count),
            tags,
            frames: [Frame::default(); _],
            size,
            serial: 0,
            free_frames: Set::EMPTY,
            free_replies: Set::EMPTY,
            credits: Set::EMPTY,
            filling: None,
            run: buffers.first(0),
            next_tag: 0,
            flying: Set::EMPTY,
            own: Set::EMPTY,
            finished: Deque::new(),
            cursor: Cursor::default(),
        })
    }

    /// Starts a connection, with every frame free.
    pub fn reset(&mut self, terms: Terms) {
        let all = Set::below(self.requests.count());
        (self.size, self.serial, self.credits) = (terms.frame_size(), 0, Set::below(terms.frames));
        (self.free_frames, self.free_replies, self.own) = (all, all, Set::EMPTY);
    }

    pub fn frame_size(&self) -> usize {
        self.size
    }

    /// The buffer of a frame that has not been sealed.
    #[inline]
    #[allow(unsafe_code)]
    fn draft_bytes(&mut self, draft: Draft) -> &mut [u8] {
        // SAFETY: the link wiped the buffer, the device is done with it, and `self` is borrowed.
        unsafe { self.requests.get(draft.index()).bytes_mut() }
    }

    /// The records of a sealed frame.
    #[inline]
    #[allow(unsafe_code)]
    fn records(&self, index: usize) -> &[u8] {
        // SAFETY: the link wiped the buffer, the device only reads it, and `self` is borrowed.
        unsafe { &self.requests.get(index).bytes()[HEAD..self.frames[index].length as usize] }
    }

    /// A reply buffer that is not posted.
    #[inline]
    #[allow(unsafe_code)]
    fn landed(&self, reply: usize) -> &[u8] {
        // SAFETY: the link wiped the buffer, its receive is over, and `self` is borrowed.
        unsafe { self.replies.get(reply).bytes() }
    }

    /// Starts a frame, if one is free here and on the server. It must be sealed before the next.
    #[inline(always)]
    pub fn begin(&mut self, blocking: bool) -> Option<Draft> {
        let (mut free, mut credits) = (self.free_frames, self.credits);
        let (index, buffer) = (free.pop()?, credits.pop()?);
        if !blocking && free == Set::EMPTY {
            return None;
        }
        (self.free_frames, self.credits) = (free, credits);
        let frame = &mut self.frames[index];
        (frame.label, frame.blocking, frame.reply) = (Label::new(self.serial, buffer), blocking, None);
        self.serial = self.serial.wrapping_add(1);
        Some(Draft { place: index as u32, requests: 0 }.with(HEAD, 0))
    }

    /// Appends a request that fits.
    #[inline]
    pub fn write_request(&mut self, draft: Draft, method: u16, payload: &[u8], room: usize) -> Draft {
        let (record, length) = (&mut self.draft_bytes(draft)[draft.length()..], payload.len());
        record[HEAD..][..length].copy_from_slice(payload);
        frame::enclose(record, Request { method, length, room }.encode(), length);
        draft.with(record_size(length), 1)
    }

    /// Fills a frame just begun with as many of `pairs` as fit.
    #[inline(always)]
    pub fn write_sums(&mut self, draft: Draft, pairs: &mut impl ExactSizeIterator<Item = [u8; 8]>) -> Draft {
        let count = pairs.len().min((self.size / 8 - 2).max(1));
        let words = &mut self.draft_bytes(draft).as_chunks_mut().0[1..2 + count];
        words[0] = Request::sums(count).encode();
        words[1..].iter_mut().zip(pairs).for_each(|(word, pair)| *word = pair);
        draft.with(HEAD + 8 * count, count)
    }

    /// Sets the tag that [`Self::take_own`] gives for a frame.
    pub fn set_tag(&mut self, draft: Draft, tag: u64) {
        self.tags[draft.index() * TAGS] = tag;
    }

    /// Closes a frame, which then counts as flying.
    #[inline(always)]
    pub fn seal(&mut self, draft: Draft) -> Sealed {
        let (index, length) = (draft.index(), draft.length());
        // There are as many reply buffers as frames, and a frame holds one at most.
        let reply = self.free_replies.pop().unwrap_or_default();
        let frame = &mut self.frames[index];
        (frame.length, frame.requests, frame.posted) = (length as u32, draft.requests, reply as u8);
        let label = frame.label;
        self.draft_bytes(draft)[..HEAD].copy_from_slice(&Head { label, length }.encode());
        self.flying.insert(index);
        Sealed { label, span: self.requests.get(index).first(length), reply: (reply, self.replies.get(reply)) }
    }

    pub fn set_deadline(&mut self, index: usize, deadline: u64) {
        self.frames[index].deadline = deadline;
    }

    /// The earliest deadline of a flying frame.
    #[inline]
    pub fn deadline(&self) -> u64 {
        self.flying.iter().map(|index| self.frames[index].deadline).fold(NEVER, u64::min)
    }

    /// Takes `length` bytes that landed in buffer `reply`, and gives the frame that they answer.
    #[inline]
    pub fn land(&mut self, reply: usize, length: usize) -> Step<usize> {
        const LENGTH: &Error = &Error::Protocol("a reply of the wrong length");
        let bytes = self.landed(reply);
        let replies = bytes.get(HEAD..length).ok_or(LENGTH)?;
        let label = Head::read(bytes).filter(|head| head.length == length).ok_or(LENGTH)?.label;
        let waits = |&index: &usize| self.frames[index].label == label && self.frames[index].reply.is_none();
        let index = self.flying.iter().find(waits).ok_or(&Error::Protocol("a reply to no request"))?;
        if !frame::answers(self.records(index), replies) {
            return Err(&Error::Protocol("a reply that does not match its requests"));
        }
        self.frames[index].reply = Some(reply as u8);
        Ok(index)
    }

    /// The operands of the flying frame of a classic connection, which holds one sum.
    pub fn lone_sum(&self) -> Option<(u32, u32)> {
        Some(frame::operands(*self.records(self.flying.iter().next()?).last_chunk()?))
    }

    /// Answers that frame as a server of the framed wire would have.
    #[allow(unsafe_code)]
    pub fn land_lone_sum(&mut self, sum: u32) {
        let Some(index) = self.flying.iter().next() else { return };
        let reply = self.frames[index].posted;
        // SAFETY: the link wiped the buffer, a classic link never posts it, and `self` is borrowed.
        let words = unsafe { self.replies.get(reply.into()).bytes_mut() }.as_chunks_mut().0;
        words[1..3].copy_from_slice(&[Response::SUM.encode(), frame::pair(sum, 0)]);
        self.frames[index].reply = Some(reply);
        self.finish(index);
    }

    /// Ends the flight of a frame, if it has its reply.
    #[inline]
    pub fn finish(&mut self, index: usize) {
        if self.flying.has(index) && self.frames[index].reply.is_some() {
            self.ground(index);
        }
    }

    #[inline]
    fn ground(&mut self, index: usize) {
        self.flying.remove(index);
        self.credits.insert(self.frames[index].label.buffer());
        if self.frames[index].blocking {
            self.own.insert(index);
        } else {
            // The queue holds every frame there is.
            let _ = self.finished.push_back(index as u8);
        }
    }

    /// Ends every flight, oldest first, as the connection is over. Replies that came still count.
    pub fn abandon(&mut self) {
        let newest = Label::new(self.serial, 255).0;
        while let Some(index) = self.flying.iter().max_by_key(|&index| newest.wrapping_sub(self.frames[index].label.0))
        {
            self.ground(index);
        }
    }
}
