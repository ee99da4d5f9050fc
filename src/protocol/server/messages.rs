//! A session's messages: notifies and cancels from the CQ, and replies into the send queue.
//!
//! A message may have several frames: a *carrier*, and *riders* behind it. Above that, each frame has its own life.

use super::frame::{Fate, FrameState, Served};
use super::layout::NOTIFY;
use super::session::Session;
use crate::error::{Error, FastResult};
use crate::fabric::{Completion, Fabric, Span, WorkRequest};
use crate::memory::{Buffer, Exposed};
use crate::protocol::counters::Counters;
use crate::protocol::qp::{Completed, WorkId};
use crate::protocol::time::Instant;
use crate::wire::frame::{self, HEAD, Head, Label, QUESTION};

impl<F: Fabric> Session<F> {
    /// Takes a completion of its QP. True if the session now has work.
    #[inline(always)]
    pub fn on_completion(&mut self, fabric: &mut F, completion: Completion) -> FastResult<bool> {
        if let Some(cause) = completion.error {
            return Err(cause);
        }
        match self.qp.complete(WorkId(completion.id)) {
            Completed::Receive(_) => {
                self.unposted_receives += 1;
                if let Some(label) = completion.immediate
                    && self.is_open()
                    && !self.is_classic
                    && let Some(buffer) = self.on_notify(Label(label))
                {
                    return self.take_riders(fabric, Label(label), buffer).map(|()| true);
                }
                self.on_other_message(fabric, completion.immediate, completion.length as usize)?;
            }
            Completed::Chunk(index) => self.on_chunk(index),
            Completed::Send => {}
        }
        Ok(self.has_work())
    }

    /// Free to notified. Gives where the client writes the frame, if the label is the next one and names a free frame.
    #[inline(always)]
    fn on_notify(&mut self, label: Label) -> Option<Span> {
        let index = label.buffer();
        let frame = self.frames.get_mut(index)?;
        if frame.state != FrameState::Free || label != Label::new(self.serial, index) {
            return None;
        }
        frame.state = FrameState::Notified;
        frame.fate = Fate::Wanted;
        frame.label = label;
        frame.carrier = label;
        let buffer = frame.request;
        self.notified.push_back(&mut self.frames, index);
        self.serial = self.serial.wrapping_add(1);
        Some(buffer)
    }

    /// Notifies the frames that came behind this one, if any did. That cannot wait, as later notifies and cancels
    /// depend on their labels.
    #[inline(always)]
    fn take_riders(&mut self, fabric: &F, carrier: Label, buffer: Span) -> FastResult {
        // SAFETY: the buffer was wiped, and is the connection's.
        let message = unsafe { buffer.view(false) };
        let head = Head::decode(message.word(0).unwrap_or_default());
        if head.is_followed { self.unpack(fabric, carrier, message, head.length) } else { Ok(()) }
    }

    /// Moves each rider to its own frame's private copy, as it may outlive its carrier.
    #[inline(never)]
    fn unpack(&mut self, fabric: &F, carrier: Label, message: Exposed<'_>, carrier_length: usize) -> FastResult {
        const MALFORMED: &Error = &Error::Protocol("a rider against the rules");
        if !self.params.riders {
            return Err(MALFORMED);
        }
        self.gathering_since = Instant::roughly_now(fabric);
        let trailer = self.params.trailer();
        let (mut rest, mut length) = (message, carrier_length);
        loop {
            if length < HEAD || !length.is_multiple_of(8) {
                return Err(MALFORMED);
            }
            rest = rest.get(length + trailer..rest.len()).ok_or(MALFORMED)?;
            let word = rest.word(0).ok_or(MALFORMED)?;
            let head = Head::decode(word);
            let rider = rest.get(0..head.length + trailer).ok_or(MALFORMED)?;
            self.on_notify(head.label).ok_or(MALFORMED)?;
            self.frames[head.label.buffer()].take_rider(carrier, word, rider);
            if !head.is_followed {
                return Ok(());
            }
            length = head.length;
        }
    }

    /// Whether the next frame to serve came in the same message as this one.
    #[inline(always)]
    pub fn is_followed(&self, index: usize) -> bool {
        self.notified.first(&self.frames).is_some_and(|next| next.carrier == self.frames[index].carrier)
    }

    /// Whether the step goes on with the next frame, and the replies wait. It ends when the coarse clock ticks, or a row
    /// of slow handlers would hold up all those replies, and all other clients.
    #[inline(always)]
    pub fn may_gather(&mut self, fabric: &F) -> bool {
        self.may_serve() && {
            let now = Instant::roughly_now(fabric);
            now == core::mem::replace(&mut self.gathering_since, now)
        }
    }

    /// Takes any message but the usual notify: one that came as a SEND, a cancel, a hello, a question, or a wrong one.
    #[inline(never)]
    fn on_other_message(&mut self, fabric: &mut F, immediate: Option<u32>, length: usize) -> FastResult {
        if !self.is_live() {
            return Ok(());
        }
        self.has_chores = true;
        // The receives that wait to be posted again follow the last posted one in the ring. This is the newest.
        let buffer = self.receives.get((self.next_receive + self.unposted_receives - 1) % self.receives.count());
        // SAFETY: the bytes were wiped, and the receive has completed.
        let landed = unsafe { buffer.first(length).own() };
        let label = match (self.is_classic, immediate, length) {
            (false, Some(label), _) => Label(label),
            (false, None, NOTIFY) => Label(landed.first_chunk().map_or(0, |&label| u32::from_le_bytes(label))),
            (false, None, 0) if self.awaits_hello => {
                self.awaits_hello = false;
                return self.post_receives(fabric);
            }
            (false, None, QUESTION) if self.params.progress => {
                self.progress.is_asked = true;
                return Ok(());
            }
            (true, None, _) => {
                self.classic_notify = landed.iter().copied().collect();
                Label::new(self.serial, 0)
            }
            _ => return Err(&Error::Protocol("a malformed notify")),
        };
        match label.cancelled() {
            // A client that is being dropped has had its frames given up, and its notifies may be damaged.
            _ if self.is_dropped() => {}
            Some(label) => self.on_cancel(label),
            None => {
                let buffer = self.on_notify(label).ok_or(&Error::Protocol("a notify outside the window"))?;
                if !self.is_classic {
                    self.take_riders(fabric, label, buffer)?;
                }
            }
        }
        Ok(())
    }

    /// A cancel that has crossed its frame's reply is ignored.
    fn on_cancel(&mut self, label: Label) {
        if let Some(frame) = self.frames.get_mut(label.buffer())
            && frame.label == label
            && frame.state != FrameState::Free
            && frame.fate == Fate::Wanted
        {
            frame.fate = Fate::Cancelled;
            if frame.state == FrameState::Notified {
                // It takes no handler, and its client may be waiting to get a loan back.
                self.notified.replace(&mut self.frames, label.buffer(), None);
                self.notified.push_front(label.buffer(), &mut self.frames[label.buffer()]);
            }
            self.give_up(label.buffer());
        }
    }

    #[inline(always)]
    pub fn post_receives(&mut self, fabric: &mut F) -> FastResult {
        while self.unposted_receives > 0 {
            let buffer = self.receives.get(self.next_receive);
            self.unposted_receives -= 1;
            self.next_receive = if self.next_receive + 1 == self.receives.count() { 0 } else { self.next_receive + 1 };
            self.qp.receive(fabric, 0, buffer)?;
        }
        Ok(())
    }

    /// Ends the serving of a frame that is not to have a reply, if one is being served. True if one was.
    #[cold]
    pub fn abort_serving(&mut self) -> bool {
        let Some(index) = self.frames.iter().position(|frame| frame.state == FrameState::Serving) else { return false };
        self.frames[index].fate = Fate::Dropped;
        self.frames[index].served = Served::default();
        self.hold(index);
        true
    }

    /// Serving to ready, or to held if requests have references.
    #[inline(always)]
    pub fn end_serving(&mut self, index: usize, served: Served) {
        self.frames[index].served = served;
        if served.deferred == 0 { self.on_released(index) } else { self.hold(index) }
    }

    /// Serving to held, and on unless requests still have references.
    #[inline(always)]
    fn hold(&mut self, index: usize) {
        let is_dropped = self.is_dropped();
        let frame = &mut self.frames[index];
        frame.state = FrameState::Held;
        frame.was_given_up = false;
        frame.transfer.has_progressed = false;
        let shared = frame.shared;
        if !shared.has_references() {
            return self.on_released(index);
        }
        if is_dropped {
            self.give_up(index);
        }
        if shared.release() {
            self.on_released(index);
        }
    }

    /// Held to ready, as the last reference is gone. A frame whose reply is dropped is free instead.
    #[inline(always)]
    pub fn on_released(&mut self, index: usize) {
        let frame = &mut self.frames[index];
        if frame.fate == Fate::Dropped {
            frame.state = FrameState::Free;
        } else {
            frame.state = FrameState::Ready;
            self.has_chores = true;
            self.ready.push_back(&mut self.frames, index);
        }
    }

    /// Posts the replies that are ready, as far as the send queue has room. Small ones share a message, in the reply
    /// buffer of the first.
    #[inline(never)]
    pub fn post_ready(&mut self, fabric: &mut F, counters: &mut Counters) -> FastResult {
        let mut message: Option<(Buffer, usize)> = None;
        // There is room for two work requests: the message that is full, and the one after it.
        while self.qp.has_room()
            && let Some((index, frame)) = self.ready.pop_front(&mut self.frames)
        {
            let Served { mut length, deferred, .. } = frame.served;
            if frame.fate == Fate::Wanted && deferred > 0 {
                // SAFETY: a frame that is ready has no references.
                let mut replies = unsafe { frame.reply_buffer() };
                length = frame.shared.close_gaps(&mut replies, length, deferred, &mut counters.request_errors);
            }
            let (reply, size) = self.seal_reply(index, length, counters);
            if let Some((buffer, used)) = &mut message
                && *used + size <= self.batch_bytes
            {
                buffer[*used..][..size].copy_from_slice(&reply[..size]);
                *used += size;
            } else if let Some((buffer, used)) = message.replace((reply, size)) {
                self.post_message(fabric, buffer.span().first(used))?;
            }
        }
        message.map_or(Ok(()), |(buffer, used)| self.post_message(fabric, buffer.span().first(used)))
    }

    /// Serving or ready to free, for a frame that has no references, and whose records end at `length`. Gives its
    /// reply buffer, and the number of bytes to send.
    #[inline(always)]
    pub fn seal_reply(&mut self, index: usize, length: usize, counters: &mut Counters) -> (Buffer, usize) {
        let frame = &mut self.frames[index];
        frame.state = FrameState::Free;
        let length = if frame.fate == Fate::Cancelled { HEAD } else { length };
        counters.bytes_sent += length as u64;
        // SAFETY: the frame has no references, and the client cannot use it again before it has this reply.
        let mut buffer = unsafe { frame.reply_buffer() };
        if self.is_classic {
            return (buffer, length);
        }
        let size = frame::seal(&mut buffer, Head::reply(frame.label, length), self.params.checksums);
        (buffer, size)
    }

    /// SENDs replies. The send queue has room.
    #[inline(always)]
    pub fn post_message(&mut self, fabric: &mut F, bytes: Span) -> FastResult {
        // A classic client cannot be probed, so only a completion shows that its sum has arrived.
        self.qp.post(fabric, WorkRequest { send: Some(bytes), signal: self.is_classic, ..WorkRequest::default() })?;
        self.post_receives(fabric)
    }
}
