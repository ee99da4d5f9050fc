//! A client's frames: filled with requests, flying, then answered or failed, then handed back.
//!
//! There is one frame more than the server has buffers. Only blocking calls may take the last free
//! one, so completions that nobody polls cannot lock them out.

use super::Reply;
use crate::fabric::{NEVER, Span};
use crate::memory::{Memory, Table};
use crate::protocol::Set;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, SUM, Status, record_size};
use crate::wire::handshake::{MAX_FRAMES, Terms};
use crate::{Error, Result};
use heapless::Deque;

/// The most submitted requests in one frame.
const TAGS: usize = 512;

#[derive(Clone, Copy, Default)]
struct Frame {
    label: Label,
    length: usize,
    requests: usize,
    blocking: bool,
    deadline: u64,
    /// The buffer that it posted, and the one that its reply landed in, which may be another's.
    posted: usize,
    reply: Option<usize>,
}

/// The frame that takes requests.
struct Filling {
    index: usize,
    span: Span,
    length: usize,
    /// The size of its reply at most.
    reserved: usize,
    requests: usize,
    /// How many sums end the frame. They share one record.
    run: usize,
}

/// How far the oldest finished frame has been handed back.
#[derive(Default)]
struct Cursor {
    tag: usize,
    /// Bytes of records passed, in the frame and in its reply.
    asked: usize,
    answered: usize,
    /// Sums passed in the current record.
    part: usize,
}

/// A frame on its way out, and the buffer to post for a reply.
pub struct Sealed {
    pub index: usize,
    pub label: Label,
    pub requests: usize,
    pub span: Span,
    pub reply: (usize, Span),
}

pub struct Window {
    /// Buffers of `stride` bytes: `count` for requests, then `count` for replies.
    buffers: Span,
    stride: usize,
    count: usize,
    tags: Table<u64>,
    frames: [Frame; MAX_FRAMES + 1],
    /// The agreed size of a frame.
    size: usize,
    serial: u32,
    free_frames: Set,
    free_replies: Set,
    /// The server's free buffers.
    credits: Set,
    filling: Option<Filling>,
    flying: Set,
    /// Finished frames of the blocking call, and of submitted requests.
    own: Set,
    finished: Deque<u8, { MAX_FRAMES + 1 }>,
    cursor: Cursor,
}

impl Window {
    /// The registered bytes and the other bytes that a window takes.
    pub fn bytes(terms: Terms) -> (usize, usize) {
        (
            2 * (terms.frames + 1) * terms.frame_size(),
            ((terms.frames + 1) * TAGS + 1) * size_of::<u64>(),
        )
    }

    pub fn new(memory: &mut Memory, buffers: Span, terms: Terms) -> Result<Self> {
        let count = terms.frames + 1;
        let mut tags = memory.table(count * TAGS)?;
        while tags.push(0).is_some() {}
        Ok(Self {
            buffers,
            stride: terms.frame_size(),
            count,
            tags,
            frames: [Frame::default(); _],
            size: 0,
            serial: 0,
            free_frames: Set::EMPTY,
            free_replies: Set::EMPTY,
            credits: Set::EMPTY,
            filling: None,
            flying: Set::EMPTY,
            own: Set::EMPTY,
            finished: Deque::new(),
            cursor: Cursor::default(),
        })
    }

    /// Starts a connection, with every frame free.
    pub fn reset(&mut self, terms: Terms) {
        (self.size, self.serial, self.credits) = (terms.frame_size(), 0, Set::below(terms.frames));
        (self.free_frames, self.free_replies) = (Set::below(self.count), Set::below(self.count));
        self.own = Set::EMPTY;
    }

    #[inline]
    fn buffer(&self, index: usize) -> Span {
        self.buffers.part(index * self.stride, self.stride)
    }

    /// The requests of a sealed frame.
    #[inline]
    #[allow(unsafe_code)]
    fn requests(&self, index: usize) -> &[u8] {
        // SAFETY: the link wiped the buffer, the device only reads it, and `self` is borrowed.
        unsafe { self.buffer(index).part(0, self.frames[index].length).bytes() }
    }

    /// A reply buffer that is not posted.
    #[inline]
    #[allow(unsafe_code)]
    fn replies(&self, reply: usize) -> &[u8] {
        // SAFETY: the link wiped the buffer, its receive is over, and `self` is borrowed.
        unsafe { self.buffer(self.count + reply).bytes() }
    }

    /// Starts a frame, if one is free here and on the server. None may be filling.
    #[inline]
    pub fn begin(&mut self, blocking: bool) -> bool {
        let (mut free, mut credits) = (self.free_frames, self.credits);
        let (Some(index), Some(buffer)) = (free.pop(), credits.pop()) else { return false };
        if !blocking && free == Set::EMPTY {
            return false;
        }
        (self.free_frames, self.credits) = (free, credits);
        self.frames[index] =
            Frame { label: Label::new(self.serial, buffer), blocking, ..Frame::default() };
        self.serial = self.serial.wrapping_add(1);
        let span = self.buffer(index).part(0, self.size);
        self.filling =
            Some(Filling { index, span, length: HEAD, reserved: HEAD, requests: 0, run: 0 });
        true
    }

    /// Adds a request to the filling frame, if there is one with room. Gives whether it is full now.
    #[inline(always)]
    pub fn push(&mut self, method: u16, payload: &[u8], room: usize, tag: u64) -> Option<bool> {
        let filling = self.filling.as_mut()?;
        let at = filling.length;
        if method == SUM {
            let growth = if filling.run == 0 { HEAD + 8 } else { 8 };
            let bytes = filling.grow(growth, growth)?;
            let end = at + growth;
            bytes[end - 8..end].copy_from_slice(payload);
            filling.run += 1;
            let header = end - 8 * filling.run - HEAD;
            bytes[header..header + HEAD].copy_from_slice(&Request::sums(filling.run).encode());
        } else {
            let bytes = filling.grow(record_size(payload.len()), record_size(room))?;
            bytes[filling.length - 8..filling.length].fill(0);
            bytes[at..at + HEAD]
                .copy_from_slice(&Request { method, length: payload.len(), room }.encode());
            bytes[at + HEAD..][..payload.len()].copy_from_slice(payload);
            filling.run = 0;
        }
        self.tags[filling.index * TAGS + filling.requests] = tag;
        filling.requests += 1;
        Some(
            filling.requests == TAGS || filling.length.max(filling.reserved) == filling.span.size(),
        )
    }

    /// Fills a frame just begun with as many of `pairs` as fit, and gives their number.
    #[inline]
    pub fn push_sums(
        &mut self,
        pairs: &mut impl ExactSizeIterator<Item = (u32, u32)>,
        tag: u64,
    ) -> usize {
        let count = pairs.len().min((self.size - 2 * HEAD) / 8);
        let Some(filling) = &mut self.filling else { return 0 };
        let Some(bytes) = filling.grow(HEAD + 8 * count, 0) else { return 0 };
        let words = bytes.as_chunks_mut().0;
        words[1] = Request::sums(count).encode();
        for (word, (a, b)) in words[2..2 + count].iter_mut().zip(pairs) {
            *word = frame::pair(a, b);
        }
        self.tags[filling.index * TAGS] = tag;
        filling.requests = count;
        count
    }

    /// Closes the filling frame, which then counts as flying.
    #[inline]
    pub fn seal(&mut self) -> Option<Sealed> {
        let mut filling = self.filling.take()?;
        let Filling { index, length, requests, span, .. } = filling;
        let frame = &mut self.frames[index];
        (frame.length, frame.requests) = (length, requests);
        let label = frame.label;
        filling.grow(0, 0)?[..HEAD].copy_from_slice(&Head { label, length }.encode());
        self.flying.insert(index);
        let reply = self.free_replies.pop()?;
        self.frames[index].posted = reply;
        let reply = (reply, self.buffer(self.count + reply).part(0, self.size));
        Some(Sealed { index, label, requests, span: span.part(0, length), reply })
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
    pub fn land(&mut self, reply: usize, length: usize) -> Result<usize> {
        let replies = self.replies(reply).get(..length).unwrap_or_default();
        let head = Head::read(replies).filter(|head| head.length == length);
        let label = head.ok_or(Error::Protocol("a reply of the wrong length"))?.label;
        let waits = |&index: &usize| {
            self.frames[index].label == label && self.frames[index].reply.is_none()
        };
        let index =
            self.flying.iter().find(waits).ok_or(Error::Protocol("a reply to no request"))?;
        if !frame::answers(self.requests(index), replies) {
            return Err(Error::Protocol("a reply that does not match its requests"));
        }
        self.frames[index].reply = Some(reply);
        Ok(index)
    }

    /// The operands of the flying frame of a classic connection, which holds one sum.
    pub fn lone_sum(&self) -> Option<(u32, u32)> {
        Some(frame::operands(*self.requests(self.flying.iter().next()?).last_chunk()?))
    }

    /// Answers that frame as a server of the framed wire would have.
    #[allow(unsafe_code)]
    pub fn land_lone_sum(&mut self, sum: u32) {
        let Some(index) = self.flying.iter().next() else { return };
        let reply = self.frames[index].posted;
        // SAFETY: the link wiped the buffer, a classic link never posts it, and `self` is borrowed.
        let words = unsafe { self.buffer(self.count + reply).bytes() }.as_chunks_mut().0;
        words[1..3].copy_from_slice(&[
            Response { status: Status::OK, length: 4 }.encode(),
            frame::pair(sum, 0),
        ]);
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
        let age = |frame: &Frame| Label::new(self.serial, 255).0.wrapping_sub(frame.label.0);
        let ages = self.frames.each_ref().map(age);
        while let Some(index) = self.flying.iter().max_by_key(|&index| ages[index]) {
            self.ground(index);
        }
    }

    #[inline]
    fn release(&mut self, index: usize) {
        self.free_frames.insert(index);
        if let Some(reply) = self.frames[index].reply {
            self.free_replies.insert(reply);
        }
    }

    /// Frees a finished frame of the blocking call. Gives its tag, its number of requests, and the
    /// buffer of its reply, which keeps its bytes until the next frame is sealed.
    #[inline]
    pub fn take_own(&mut self) -> Option<(u64, usize, Option<usize>)> {
        let index = self.own.pop()?;
        self.release(index);
        Some((self.tags[index * TAGS], self.frames[index].requests, self.frames[index].reply))
    }

    /// The record that starts `offset` bytes after the head of a reply that [`Self::land`] took.
    #[inline]
    pub fn reply(&self, reply: usize, offset: usize) -> Reply<'_> {
        let record = Response::read(self.replies(reply), HEAD + offset);
        record.map_or(Reply::EMPTY, |(response, bytes)| Reply { status: response.status, bytes })
    }

    /// Whether a frame is filling.
    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    /// Whether [`Self::deliver`] has something.
    pub fn has_completions(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Hands back up to `limit` submitted requests, with `cause` for those that have no reply.
    /// Gives how many there were, and how many of them failed.
    #[inline]
    pub fn deliver(
        &mut self,
        limit: usize,
        cause: Error,
        each: &mut impl FnMut(u64, Result<Reply<'_>>),
    ) -> (usize, usize) {
        let (mut count, mut failed) = (0, 0);
        while count < limit
            && let Some(&index) = self.finished.front()
        {
            let (index, Cursor { tag, asked, answered, part }) = (usize::from(index), &self.cursor);
            let (requests, reply) = (self.frames[index].requests, self.frames[index].reply);
            let Some((request, _)) = Request::read(self.requests(index), HEAD + asked) else {
                break;
            };
            let parts = if request.method == SUM { request.length / 8 } else { 1 };
            let tags = &self.tags[index * TAGS + tag..][..(parts - part).min(limit - count)];
            let record = reply.map(|reply| self.reply(reply, *answered)).ok_or(cause);
            match record {
                Ok(Reply { status: Status::OK, bytes }) if request.method == SUM => {
                    let sums = bytes[4 * part..].chunks_exact(4);
                    tags.iter()
                        .zip(sums)
                        .for_each(|(&tag, bytes)| each(tag, Ok(Reply { bytes, ..Reply::EMPTY })));
                }
                _ => tags.iter().for_each(|&tag| each(tag, record)),
            }
            let (done, length) = (tags.len(), record.map_or(0, |reply| reply.bytes.len()));
            count += done;
            failed += if record.is_ok_and(|reply| reply.status == Status::OK) { 0 } else { done };
            self.cursor = match (tag + done, part + done) {
                (tag, _) if tag == requests => {
                    self.finished.pop_front();
                    self.release(index);
                    Cursor::default()
                }
                (tag, part) if part < parts => Cursor { tag, part, ..self.cursor },
                (tag, _) => Cursor {
                    tag,
                    asked: asked + record_size(request.length),
                    answered: answered + record_size(length),
                    part: 0,
                },
            };
        }
        (count, failed)
    }
}

impl Filling {
    /// Makes room for `request` bytes here and `reply` bytes in the reply, and gives the frame.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn grow<'a>(&mut self, request: usize, reply: usize) -> Option<&'a mut [u8]> {
        let (length, reserved) = (self.length + request, self.reserved + reply);
        if length.max(reserved) > self.span.size() {
            return None;
        }
        (self.length, self.reserved) = (length, reserved);
        // SAFETY: the link wiped the buffer, the device is done with it, and each caller drops the
        // bytes before it returns.
        Some(unsafe { self.span.bytes() })
    }
}
