//! The data path on the framed wire: posting frames, cancels and receives, and taking replies from the CQ.
//!
//! Small frames that are queued together leave in one message: the first is the *carrier*, and the *riders* are copied
//! behind it. Replies may share a message in the same way. Above that, each frame has its own life.

use super::Client;
use super::connection::ConnectionState;
use super::frame::{FrameState, Reason};
use super::layout::CANCEL;
use crate::error::{Error, FastResult};
use crate::fabric::{Completion, Fabric, Remote, Span, WorkRequest};
use crate::memory::Buffer;
use crate::protocol::qp::{Completed, WorkId};
use crate::protocol::time::Instant;
use crate::wire::frame::{self, HEAD, Head, Label};

impl<F: Fabric> Client<F> {
    /// Takes back the polled replies, ends the filling frame, and posts all that waits.
    #[inline(always)]
    pub(super) fn send_all(&mut self) {
        self.window.replies.take_back();
        match self.window.end_filling() {
            Some(index) => self.send_frame(index),
            None if self.window.any_queued() => self.send(),
            None => {}
        }
    }

    /// Posts a frame that has just stopped filling. It joins the queue only if it cannot leave at once.
    #[inline(always)]
    pub(super) fn send_frame(&mut self, index: usize) {
        let is_framed = matches!(self.state, ConnectionState::Framed);
        if !is_framed || self.window.any_queued() || !self.qp.has_room() {
            self.window.enqueue(index);
            self.send();
        } else if let Err(cause) = self.post_frame(index) {
            self.fail_after_completions(cause);
        }
    }

    /// Ends a submit. While a reply is owed the caller will poll, so frames wait for that until they fill most of a message.
    #[inline(always)]
    pub(super) fn send_unless_more_may_ride(&mut self) {
        if self.window.any_queued()
            && (self.window.at_server() == 0 || self.window.fresh_bytes >= self.batch_bytes / 4 * 3)
        {
            self.send();
        }
    }

    /// Posts the frames that are queued, and the cancels, if there are any.
    #[inline(always)]
    pub(super) fn send_queued(&mut self) {
        if self.window.any_queued() || self.window.any_cancels() {
            self.send();
        }
    }

    /// Posts what waits, as far as reply buffers and the send queue allow.
    #[inline(never)]
    pub(super) fn send(&mut self) {
        let any_fresh = core::mem::take(&mut self.window.fresh_bytes) > 0;
        if !matches!(self.state, ConnectionState::Framed) {
            self.advance_connection();
        } else if let Err(cause) = self.post_waiting() {
            self.fail_after_completions(cause);
        }
        if any_fresh && self.window.any_queued() {
            self.start_queued_deadlines();
        }
    }

    /// Some devices refuse work requests once the peer has closed. The replies and the goodbye that came first count.
    #[cold]
    #[inline(never)]
    fn fail_after_completions(&mut self, cause: &Error) {
        self.poll_cq_again();
        self.fail(*cause);
    }

    #[inline(always)]
    fn post_waiting(&mut self) -> FastResult {
        if self.window.any_cancels() {
            self.post_cancels()?;
        }
        let mut now = None;
        while self.qp.has_room()
            && self.prepare_next(usize::MAX, &mut now)?
            && let Some((carrier, frame)) = self.window.mark_first_posted(self.qp.posted_count())
        {
            let (head, mut buffer) = (frame.head(carrier), core::mem::replace(&mut frame.buffer, Buffer::EMPTY));
            let (size, bytes) = (self.add_riders(&mut buffer, head, &mut now), buffer.span());
            self.window.frames[carrier].buffer = buffer;
            self.post_message(head.label, bytes.first(size?))?;
        }
        Ok(())
    }

    /// Copies queued frames behind the carrier in `message`, as far as they fit, and seals them all. Gives the size.
    #[inline(always)]
    fn add_riders(&mut self, message: &mut [u8], carrier: Head, now: &mut Option<Instant>) -> FastResult<usize> {
        let (checksums, trailer) = (self.params.checksums, self.params.trailer());
        // The last frame so far. Its head says whether another follows, so it is sealed once that is known.
        let (mut start, mut head) = (0, carrier);
        loop {
            let space = self.batch_bytes.saturating_sub(start + head.length + trailer);
            if !self.prepare_next(space.saturating_sub(trailer), now)? {
                break;
            }
            let Some((index, rider)) = self.window.mark_first_posted(self.qp.posted_count()) else { break };
            start += frame::seal(&mut message[start..], Head { is_followed: true, ..head }, checksums);
            head = rider.head(index);
            message[start..][..head.length].copy_from_slice(&rider.buffer[..head.length]);
        }
        Ok(start + frame::seal(&mut message[start..], head, checksums))
    }

    /// Gets the oldest queued frame ready to leave: posts a receive for its reply, and starts its deadline. Gives up
    /// those that have missed theirs. False if none is ready that has at most `space` bytes. The clock is read into
    /// `now` at most once.
    #[inline(always)]
    fn prepare_next(&mut self, space: usize, now: &mut Option<Instant>) -> FastResult<bool> {
        while self.window.any_queued() && (self.has_receives() || self.post_receives_now()?) {
            let Some((index, frame)) = self.window.first_queued().filter(|(_, frame)| frame.length <= space) else {
                break;
            };
            let Some(deadline) = frame.deadline else { return Ok(true) };
            let now = *now.get_or_insert_with(|| Instant::now(&self.fabric));
            if now < frame.due.alarm() {
                let due = frame.due.no_later_than(now + deadline);
                self.window.alarm = self.window.alarm.min(due);
                return Ok(true);
            }
            self.window.give_up(index, Reason::Deadline);
        }
        Ok(false)
    }

    /// Whether there is a receive for each reply that is owed, for that of one more frame, and for a goodbye.
    #[inline(always)]
    fn has_receives(&self) -> bool {
        self.window.replies.posted() >= self.window.at_server() + 2
    }

    /// Posts receives until there are enough. False if the buffers ran out.
    #[inline(always)]
    fn post_receives(&mut self) -> FastResult<bool> {
        while !self.has_receives() {
            let Some((index, buffer)) = self.window.replies.take_free() else { return Ok(false) };
            self.qp.receive(&mut self.fabric, index as u8, buffer.span())?;
        }
        Ok(true)
    }

    /// The same, off the usual path.
    #[inline(never)]
    pub(super) fn post_receives_now(&mut self) -> FastResult<bool> {
        self.post_receives()
    }

    /// Posts a frame in a message of its own, or queues it if no buffer is free for its reply.
    #[inline(never)]
    fn post_frame(&mut self, index: usize) -> FastResult {
        if !self.has_receives()
            && let outcome @ (Ok(false) | Err(_)) = self.post_receives_now()
        {
            self.window.enqueue(index);
            return outcome.map(drop);
        }
        let (checksums, frame) = (self.params.checksums, self.window.mark_posted(index, self.qp.posted_count()));
        let head = frame.head(index);
        let size = frame::seal(&mut frame.buffer, head, checksums);
        let bytes = frame.buffer.span().first(size);
        self.post_message(head.label, bytes)
    }

    /// RDMA-writes a message into the server's buffer for its first frame, and notifies the server of that one's label.
    #[inline(always)]
    fn post_message(&mut self, label: Label, bytes: Span) -> FastResult {
        let address = self.remote.address.wrapping_add((label.buffer() * self.remote_stride) as u64);
        let write = Some((bytes, Remote { address, key: self.remote.key }));
        let request = if self.params.immediate {
            WorkRequest { write, immediate: Some(label.0), ..WorkRequest::default() }
        } else {
            // A frame starts with its label.
            WorkRequest { write, send: Some(bytes.first(4)), ..WorkRequest::default() }
        };
        self.qp.post(&mut self.fabric, request)?;
        // The receive for the next frame is posted now, so that it does not delay that frame. But if the caller still
        // has a reply buffer, it is better to wait for that one, which is in the cache.
        if !self.window.replies.any_shown() {
            self.post_receives()?;
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn post_cancels(&mut self) -> FastResult {
        while self.qp.has_room()
            && let Some(label) = self.window.take_cancel()
        {
            let offset = label.buffer() * CANCEL;
            self.control[offset..][..CANCEL].copy_from_slice(&label.cancel().0.to_le_bytes());
            self.qp.send(&mut self.fabric, self.control.span().part(offset, CANCEL))?;
        }
        Ok(())
    }

    /// Empties the CQ, and posts what that makes room for. True if it held anything.
    #[inline(always)]
    pub(super) fn take_completions(&mut self) -> bool {
        let any = self.poll_cq();
        if any {
            self.send_queued();
        }
        any
    }

    /// Empties the CQ, off the usual path.
    #[inline(never)]
    pub(super) fn poll_cq_again(&mut self) {
        self.poll_cq();
    }

    /// Empties the CQ. True if it held anything.
    #[inline(always)]
    fn poll_cq(&mut self) -> bool {
        let mut any = false;
        loop {
            let batch = self.fabric.poll_cq();
            for index in 0..batch.count {
                if let Err(&cause) = self.on_completion(self.fabric.completion(index)) {
                    self.fail(cause);
                }
                any = true;
            }
            if batch.is_last {
                return any;
            }
        }
    }

    #[inline(always)]
    fn on_completion(&mut self, completion: Completion) -> FastResult {
        let id = WorkId(completion.id);
        if !self.qp.owns(id) {
            return Ok(());
        }
        if !matches!(self.state, ConnectionState::Framed) {
            return self.on_classic_completion(
                id,
                completion.error,
                completion.immediate.is_none() && completion.length == 4,
            );
        }
        if let Some(cause) = completion.error {
            return Err(self.params.blame(cause));
        }
        let Completed::Receive(buffer) = self.qp.complete(id) else { return Ok(()) };
        self.window.replies.on_received();
        if completion.immediate.is_some() {
            return Err(&Error::Protocol("a write in place of a reply"));
        }
        let mut readers = 0;
        let result = self.on_replies(buffer, completion.length as usize, &mut readers);
        self.window.replies.set_readers(buffer, readers);
        result
    }

    /// Checks each frame of a message of `size` bytes, which has landed in a reply buffer, and gives its replies to the
    /// frame that they answer. Counts those in `readers`.
    #[inline(always)]
    fn on_replies(&mut self, buffer: usize, size: usize, readers: &mut u8) -> FastResult {
        let mut offset = 0;
        loop {
            let params = &self.params;
            let message = self.window.replies.get(buffer).get(..size).unwrap_or_default();
            let head = Head::decode(frame::word(message, offset).unwrap_or_default());
            let end = offset + head.length;
            let next = end + params.trailer();
            let fits = next == size || next < size && params.riders && head.length.is_multiple_of(8);
            if !fits || head.length < HEAD || head.lends || head.is_followed {
                return Err(self.explain_message(size));
            }
            if params.checksums && !frame::is_intact(&message[offset..], head.length) {
                return Err(&Error::Damaged);
            }

            let index = head.label.buffer();
            if let Some(frame) = self.window.frames.get_mut(index).filter(|frame| frame.is_posted_as(head.label)) {
                // The reply to a frame that was given up is not read.
                if frame.state == FrameState::Posted && !frame.match_replies(&message[..end], offset + HEAD) {
                    return Err(&Error::Protocol("a reply that does not match its requests"));
                }
                self.window.counters.bytes_received += head.length as u64;
                *readers += u8::from(self.window.answer(index, buffer));
            } else {
                self.on_report(buffer, offset)?;
            }
            if next == size {
                return Ok(());
            }
            offset = next;
        }
    }

    /// What a message of this size means, which is no frame.
    #[cold]
    fn explain_message(&self, size: usize) -> &'static Error {
        if size == self.params.goodbye() {
            &Error::NotServed
        } else {
            self.params.blame(&Error::Protocol("a reply of the wrong length"))
        }
    }
}
