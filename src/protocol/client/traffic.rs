//! Posting frames, cancels and receives, and taking completions.

use super::Client;
use super::connection::Connection;
use super::delivery::match_replies;
use super::frames::{Frames, State};
use super::packing::Draft;
use crate::Error;
use crate::fabric::{Completion, Fabric, Remote, Span, Step, Work};
use crate::protocol::link::{Done, Id, Link};
use crate::wire::frame::{HEAD, Head};

/// Whether too few receives are posted for the next frame to have one, and a goodbye another.
fn lacks_receives(frames: &Frames) -> bool {
    frames.replies.posted() < frames.expected() + 2
}

/// Posts free reply buffers until none is lacking. True if there were enough.
pub fn post_receives<F: Fabric>(fabric: &mut F, link: &mut Link<F>, frames: &mut Frames) -> Step<bool> {
    while lacks_receives(frames) {
        let Some(reply) = frames.replies.post() else { return Ok(false) };
        link.receive(fabric, reply, frames.replies.span(reply))?;
    }
    Ok(true)
}

impl<F: Fabric> Client<F> {
    /// Queues a frame that has been filled. One that was only reserved in is free again.
    pub(super) fn seal(&mut self, draft: Draft) {
        if draft.requests == 0 {
            return self.frames.discard(draft.frame);
        }
        self.counters.requests += draft.requests as u64;
        self.frames.queue(draft.frame, draft.length(), draft.requests);
    }

    /// Queues the filling frame, if there is one. A reservation lapses.
    pub(super) fn seal_filling(&mut self) -> bool {
        self.reservation = None;
        self.filling.take().map(|draft| self.seal(draft)).is_some()
    }

    pub(super) fn seal_and_send(&mut self) {
        if self.seal_filling() {
            self.send();
        }
    }

    /// Ends the loans of polled replies, except those with an address of `inputs`, and sends all that is
    /// queued or filling. Gives the number of loans that are left.
    pub(super) fn send_all(&mut self, inputs: &[usize]) -> usize {
        let loans = self.frames.replies.end_loans(inputs);
        self.seal_filling();
        if self.frames.any_to_post() || lacks_receives(&self.frames) {
            self.send();
        }
        loans
    }

    /// Posts what is queued, as far as reply buffers and send entries allow.
    pub(super) fn send(&mut self) {
        if let Connection::Open(_) = self.connection {
            if let Err(&cause) = self.post_queued() {
                self.on_refused_post(cause);
            }
        } else {
            while let Some(index) = self.frames.launch() {
                self.launched(index);
            }
            self.advance();
        }
    }

    fn post_queued(&mut self) -> Step {
        let Connection::Open(link) = &mut self.connection else { return Ok(()) };
        while link.has_room()
            && let Some(index) = self.frames.take_cancel()
        {
            let label = self.frames[index].label;
            let notify = self.layout.cancels.get(label.buffer());
            notify.claim().copy_from_slice(&label.cancel().0.to_le_bytes());
            if link.post(&mut self.fabric, label.buffer(), Work { send: Some(notify), ..Work::default() })? {
                self.frames.device_reads(index);
            }
        }
        // Receives are posted ahead of need, so a frame seldom waits for one on its way out.
        // Loans are about to end, and waiting for those buffers keeps one fewer in the cache: on the ideal
        // NIC that saves 1 MiB calls in place about 8%.
        while let Connection::Open(link) = &mut self.connection
            && (self.frames.any_queued() || !self.frames.replies.has_loans())
            && post_receives(&mut self.fabric, link, &mut self.frames)?
            && self.frames.any_queued()
        {
            if !link.has_room() {
                self.start_timeouts_of_queued();
                break;
            }
            let Some(index) = self.frames.launch() else { break };
            let (label, length) = (self.frames[index].label, self.frames[index].length as usize);
            let frame = self.layout.requests.get(label.buffer()).part(0, length);
            frame.part(0, HEAD).claim().copy_from_slice(&Head { label, length }.encode());
            let address = self.remote.address.wrapping_add((label.buffer() * self.remote_stride) as u64);
            let write = Work { write: Some((frame, Remote { address, ..self.remote })), ..Work::default() };
            let is_read_later = if self.agreed.immediate {
                link.post(&mut self.fabric, label.buffer(), Work { immediate: Some(label.0), ..write })
            } else {
                link.post(&mut self.fabric, label.buffer(), Work { send: Some(frame.first(4)), ..write })
            };
            if is_read_later? {
                self.frames.device_reads(index);
            }
            self.launched(index);
        }
        Ok(())
    }

    fn launched(&mut self, index: usize) {
        self.counters.frames += 1;
        self.counters.bytes_sent += u64::from(self.frames[index].length);
        self.start_timeout(index);
    }

    /// Empties the completion queue, and sends what that makes room for. True if it held anything.
    pub(super) fn take_completions(&mut self) -> bool {
        let any = self.read_completions();
        if any && self.frames.any_to_post() {
            self.send();
        }
        any
    }

    fn read_completions(&mut self) -> bool {
        let mut any = false;
        while let Some(completion) = self.fabric.completion() {
            if let Err(&cause) = self.on_completion(completion) {
                self.fail(cause);
            }
            any = true;
        }
        any
    }

    /// Some devices refuse posts once the peer has closed. The replies and the goodbye that came first still count.
    #[cold]
    fn on_refused_post(&mut self, cause: Error) {
        self.read_completions();
        if !self.connection.is_ended() {
            self.fail(cause);
        }
    }

    fn on_completion(&mut self, completion: Completion) -> Step {
        let id = Id(completion.id);
        let Connection::Open(link) = &mut self.connection else { return self.on_classic_completion(id, completion) };
        if !link.owns(id) {
            return Ok(());
        }
        completion.error.map_or(Ok(()), Err)?;
        match link.complete(id) {
            Done::Received(_) if completion.immediate.is_some() => Err(&Error::Protocol("a write in place of a reply")),
            Done::Received(_) if completion.length == 0 && self.agreed.extended => Err(&Error::NotServed),
            Done::Received(reply) => {
                self.counters.bytes_received += u64::from(completion.length);
                let buffer = self.frames.replies.hold(reply)?;
                self.on_reply(reply, buffer, completion.length as usize)
            }
            Done::Released(buffer) => {
                self.frames.device_released(buffer);
                Ok(())
            }
            Done::Posted | Done::Last => Ok(()),
        }
    }

    /// Takes the `length` bytes that landed in a reply buffer.
    fn on_reply(&mut self, reply: usize, buffer: Span, length: usize) -> Step {
        const LENGTH: &Error = &Error::Protocol("a reply of the wrong length");
        let mut records = buffer.get(0, length).ok_or(LENGTH)?;
        let head = records.take(HEAD).ok_or(LENGTH)?.claim();
        let label = Head::read(&head).filter(|head| head.length == length).ok_or(LENGTH)?.label;
        let index = self.frames.awaiting(label.buffer()).filter(|&index| self.frames[index].label == label);
        let index = index.ok_or(&Error::Protocol("a reply to no request"))?;
        if let State::Flying { .. } = self.frames[index].state {
            let requests =
                self.layout.requests.get(label.buffer()).part(HEAD, self.frames[index].length as usize - HEAD);
            match_replies(requests, records).ok_or(&Error::Protocol("a reply that does not match its requests"))?;
        }
        self.frames.land(index, reply);
        self.clock.untimed.take_if(|&mut untimed| untimed == index);
        Ok(())
    }
}
