//! Serving one frame: checking each of its requests, and having it answered.

use super::incoming::{Incoming, Serving};
use super::record::{DEFERRED, Record, SERVING};
use super::session::{Phase, Session};
use super::{Answer, Connection, Control, Handler, Server};
use crate::Error;
use crate::fabric::{Fabric, Span, Step};
use crate::wire::classic;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, SUM, Status, record_size};

impl<F: Fabric> Server<F> {
    /// The session that is having its turn, unless a handler has disconnected it.
    fn current(&mut self, slot: usize) -> Step<&mut Session<F>> {
        self.slots.get(slot).filter(|session| session.is_live()).ok_or(&Error::Closed)
    }

    /// Serves the next frame of the connection in `slot`, and posts its reply if that is complete.
    pub(super) fn serve_frame(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Step {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let (serial, copy, in_place, handover) = (self.serial, self.copy, self.in_place, self.handover);
        let session = self.current(slot)?;
        let Some(buffer) = session.frames.begin(serial) else { return Ok(()) };
        let (exposed, replies) = (session.requests.get(buffer), session.replies.get(buffer));
        let frame =
            Serving { connection: session.connection, serial, buffer, exposed, copy, in_place, replies, handover };
        let (label, cancelled, classic) =
            (session.frames[buffer].label, session.frames[buffer].cancelled, session.classic);

        self.counters.frames += 1;
        let length = match (cancelled, classic) {
            (true, _) => HEAD,
            (_, true) => self.serve_classic(&frame, handler)?,
            _ => self.serve_records(&frame, label, handler)?,
        };

        let session = self.current(slot)?;
        // Only a frame with gaps can have been kept, and the others need not touch their gate.
        let has_gaps = session.frames[buffer].has_gaps;
        let kept = has_gaps && handover.gate(slot, buffer).release();
        session.frames.served(buffer, length, kept);
        if has_gaps && !kept {
            self.counters.request_errors += u64::from(handover.gate(slot, buffer).take_errors());
        }
        self.post_reply(slot)
    }

    /// Gives the length of the reply.
    fn serve_classic(&mut self, frame: &Serving, handler: &mut impl Handler<F>) -> Step<usize> {
        let session = self.current(frame.connection.slot as usize)?;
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
        let source = if frame.in_place { frame.exposed } else { frame.copy }.first(length);
        if !frame.in_place {
            frame.exposed.snapshot(&mut source.claim());
        }

        let (mut asked, mut answered) = (HEAD, HEAD);
        while asked < length {
            let header = Request::decode(source.word(asked).ok_or(PAST)?);
            let request = source.get(asked, record_size(header.length)).ok_or(PAST)?;
            let record = (frame.replies.get(answered, record_size(header.room)))
                .ok_or(&Error::Protocol("more room for replies than a frame has"))?;
            // A client that cannot be told of a drain has the rest of this frame served.
            let session = self.current(slot)?;
            let response = if session.phase == Phase::Draining && session.agreed.extended {
                Some(Response { status: Status::NOT_SERVED, length: 0 })
            } else if header.method == SUM {
                let (pairs, sums) = (request.part(HEAD, header.length), record.part(HEAD, header.room));
                Some(self.add(frame.connection, pairs, sums, handler)?)
            } else {
                self.call(Incoming { frame, header, asked, answered }, handler)?
            };
            asked += request.size();
            answered += match response {
                Some(response) => {
                    frame::enclose(&mut record.claim(), response.encode(), response.length);
                    record_size(response.length)
                }
                None => record.size(),
            };
        }
        Ok(answered)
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
    fn call(&mut self, request: Incoming<'_>, handler: &mut impl Handler<F>) -> Step<Option<Response>> {
        let Incoming { frame, header: Request { room, .. }, answered, .. } = request;
        let slot = frame.connection.slot as usize;
        let record = Record::at(frame.replies, answered).ok_or(&Error::Broken)?;
        record.set_stamp(SERVING);
        frame.handover.gate(slot, frame.buffer).set_wanted(Some(frame.serial));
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
        self.current(slot)?.frames.postpone(frame.buffer, answered + record_size(room), !was_kept);
        Ok(None)
    }
}
