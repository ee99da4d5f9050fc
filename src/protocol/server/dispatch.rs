//! Serving one frame: checking each of its requests, and having it answered.

use super::frames::Frame;
use super::handover::Gate;
use super::incoming::{Incoming, Serving};
use super::record::{DEFERRED, Record, SERVING};
use super::session::{Phase, Session};
use super::slots::Slots;
use super::{Answer, Connection, Control, Handler, Server};
use crate::Error;
use crate::fabric::{Fabric, Span, Step};
use crate::wire::classic;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, SUM, Status, record_size};

/// The session that is having its turn, unless a handler has disconnected it.
fn current<F: Fabric>(slots: &mut Slots<F>, slot: usize) -> Step<&mut Session<F>> {
    slots.get(slot).filter(|session| session.is_live()).ok_or(&Error::Closed)
}

impl<F: Fabric> Server<F> {
    /// Serves the next frame of the connection in `slot`, and posts its reply if that is complete.
    pub(super) fn serve_frame(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Step {
        let Some(session) = self.slots.get(slot) else { return Ok(()) };
        let Some(buffer) = session.frames.begin() else { return Ok(()) };
        let Frame { serial, label, cancelled, .. } = session.frames[buffer];
        let frame = Serving {
            connection: session.connection,
            serial,
            buffer,
            exposed: session.requests.get(buffer),
            copy: self.copy,
            in_place: self.in_place,
            replies: session.replies.get(buffer),
            handover: self.handover,
        };

        self.counters.frames += 1;
        let length = match (cancelled, session.classic) {
            (true, _) => HEAD,
            (_, true) => self.serve_classic(&frame, handler)?,
            _ => self.serve_records(&frame, label, handler)?,
        };

        let session = current(&mut self.slots, slot)?;
        // Only a frame with gaps can have been kept, and the others need not touch their gate.
        let gate = session.frames[buffer].has_gaps.then(|| self.handover.gate(slot, buffer));
        let kept = gate.is_some_and(Gate::release);
        if let Some(gate) = gate.filter(|_| !kept) {
            self.counters.request_errors += u64::from(gate.take_errors());
        }
        session.frames.served(buffer, length, kept);
        session.post_reply(&mut self.fabric, &self.handover, &mut self.counters)
    }

    /// Gives the length of the reply.
    #[cold]
    fn serve_classic(&mut self, frame: &Serving, handler: &mut impl Handler<F>) -> Step<usize> {
        let session = current(&mut self.slots, frame.connection.slot as usize)?;
        let (a, b) = classic::operands(frame.exposed.word(0).unwrap_or_default(), &session.classic_notify);
        frame.replies.part(0, 4).claim().copy_from_slice(&a.wrapping_add(b).to_be_bytes());
        self.counters.bytes_received += 8;
        self.counters.requests += 1;
        handler.sum(Control(self), frame.connection, a, b);
        Ok(4)
    }

    /// Gives the length of the reply. Each length is read once, so a client that rewrites its frame
    /// meanwhile changes only its own payloads.
    fn serve_records(&mut self, frame: &Serving, label: Label, handler: &mut impl Handler<F>) -> Step<usize> {
        const PAST: &Error = &Error::Protocol("a request past its frame");
        let slot = frame.connection.slot as usize;
        let head = frame.exposed.word(0).and_then(|head| Head::read(&head)).filter(|head| head.label == label);
        let length = head.ok_or(&Error::Protocol("a notify without its frame"))?.length;
        if length <= HEAD || length > frame.exposed.size() {
            return Err(&Error::Protocol("a frame of an impossible length"));
        }
        self.counters.bytes_received += length as u64;
        let source = frame.source().first(length);
        if !frame.in_place {
            frame.exposed.snapshot(&mut source.claim());
        }

        frame.handover.gate(slot, frame.buffer).set_wanted(Some(frame.serial));
        let (mut requests, mut replies) = (source.after(HEAD), frame.replies.after(HEAD));
        while requests.size() > 0 {
            let Request { method, length, room } = Request::decode(requests.word(0).ok_or(PAST)?);
            let data = requests.take(record_size(length)).ok_or(PAST)?.part(HEAD, length);
            let record =
                replies.get(0, record_size(room)).ok_or(&Error::Protocol("more room for replies than a frame has"))?;
            let room = record.part(HEAD, room);
            let session = current(&mut self.slots, slot)?;
            // A client that cannot be told of a drain has the rest of this frame served.
            let response = if matches!(session.phase, Phase::Draining) && session.agreed.extended {
                Some(Response { status: Status::NOT_SERVED, length: 0 })
            } else if method == SUM {
                Some(self.add(frame.connection, data, room, handler)?)
            } else {
                self.call(Incoming { frame, method, data, room }, Record::new(record), handler)?
            };
            if let Some(response) = response {
                frame::enclose(&mut record.claim(), response.encode(), response.length);
            }
            replies = replies.after(response.map_or(record.size(), |response| record_size(response.length)));
        }
        Ok(replies.offset_in(frame.replies))
    }

    fn add(
        &mut self,
        connection: Connection,
        pairs: Span,
        sums: Span,
        handler: &mut impl Handler<F>,
    ) -> Step<Response> {
        if !pairs.size().is_multiple_of(8) {
            return Err(&Error::Protocol("half a sum"));
        }
        let mut sums = sums.get(0, pairs.size() / 2).ok_or(&Error::Protocol("no room for its sums"))?.claim();
        self.counters.requests += pairs.size() as u64 / 8;
        for (index, sum) in sums.as_chunks_mut().0.iter_mut().enumerate() {
            let (a, b) = frame::operands(pairs.word(8 * index).unwrap_or_default());
            *sum = a.wrapping_add(b).to_le_bytes();
            handler.sum(Control(self), connection, a, b);
        }
        Ok(Response { status: Status::OK, length: sums.len() })
    }

    /// Gives the header of the reply, or none if that comes later.
    fn call(&mut self, request: Incoming<'_>, record: Record, handler: &mut impl Handler<F>) -> Step<Option<Response>> {
        let (frame, room) = (request.frame, request.room.size());
        let end = request.room.offset_in(frame.replies) - HEAD + record_size(room);
        record.set_stamp(SERVING);
        self.counters.requests += 1;

        let answer = handler.incoming(Control(self), request);

        let was_kept = record.stamp() != SERVING;
        if let (Answer::Now(status, length), false) = (answer, was_kept) {
            let response = status.response(length, room);
            self.counters.request_errors += u64::from(response.status != Status::OK);
            return Ok(Some(response));
        }
        if !was_kept {
            record.set_header(Response { status: DEFERRED, length: room });
        }
        current(&mut self.slots, frame.connection.slot as usize)?.frames.postpone(frame.buffer, end, !was_kept);
        Ok(None)
    }
}
