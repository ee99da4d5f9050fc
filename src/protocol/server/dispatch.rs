//! A connection's turn: copy its next frame, check each request, and have it answered.

use super::session::{RESERVED, conclude};
use super::{Answer, Call, Connection, Control, Handler, Server, Ticket};
use crate::Error;
use crate::fabric::{Fabric, Step};
use crate::wire::classic;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, SUM, Status, record_size};

/// A handler cannot free a slot, so this never happens.
const GONE: &Error = &Error::Gone;

impl<F: Fabric> Server<F> {
    /// Gives the connection in `slot` its turn. True if it needs another.
    #[inline]
    pub(super) fn visit(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Step<bool> {
        let Some(session) = self.slots.get(slot) else { return Ok(false) };
        session.doom?;
        if session.can_catch_up() {
            return session.catch_up(&mut self.fabric, &mut self.counters).map(|()| true);
        }
        let Some(buffer) = session.begin() else { return Ok(false) };
        self.counters.frames += 1;
        let length = if session.classic {
            self.serve_classic(slot, handler)
        } else {
            self.serve_records(slot, buffer, handler)
        }?;
        let session = self.slots.get(slot).ok_or(GONE)?;
        session.doom?;
        let frame = &mut session.frames[buffer];
        (frame.length, frame.open) = (length as u32, frame.open - 1);
        if frame.open == 0 {
            session.send(buffer, &mut self.fabric, &mut self.counters)?;
        }
        Ok(session.is_ready())
    }

    /// Gives the length of the reply.
    #[cold]
    #[allow(unsafe_code)]
    fn serve_classic(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Step<usize> {
        let session = self.slots.get(slot).ok_or(GONE)?;
        let (mut written, connection) = ([0; 8], session.connection);
        session.requests.get(0).snapshot(0, &mut written);
        let (a, b) = classic::operands(written, session.classic_notify(&mut [0; _]));
        // SAFETY: the link wiped the buffer, and `begin` saw that the device is done with it.
        unsafe { session.replies.get(0).first(4).bytes_mut() }.copy_from_slice(&a.wrapping_add(b).to_be_bytes());
        self.counters.bytes_received += 8;
        self.counters.requests += 1;
        handler.sum(Control(self), connection, a, b);
        Ok(4)
    }

    /// Gives the length of the reply.
    #[inline]
    #[allow(unsafe_code)]
    fn serve_records(&mut self, slot: usize, buffer: usize, handler: &mut impl Handler<F>) -> Step<usize> {
        let session = self.slots.get(slot).ok_or(GONE)?;
        let (connection, serial) = (session.connection, session.frames[buffer].serial);
        let (exposed, replies) = (session.requests.get(buffer), session.replies.get(buffer));

        let mut head = [0; HEAD];
        exposed.snapshot(0, &mut head);
        let head = Head::read(&head).filter(|head| head.label == Label::new(serial, buffer));
        let length = head.ok_or(&Error::Protocol("a notify without its frame"))?.length;
        if length <= HEAD || length > exposed.size() {
            return Err(&Error::Protocol("a frame of an impossible length"));
        }
        // SAFETY: `new` wiped the copy, no device has it, and a handler cannot get here again.
        let copy = unsafe { self.copy.first(length - HEAD).bytes_mut() };
        exposed.snapshot(HEAD, copy);
        self.counters.bytes_received += length as u64;

        let (mut requests, mut answered) = (&*copy, HEAD);
        while !requests.is_empty() {
            let (Request { method, room, .. }, request, rest) =
                Request::read(requests).ok_or(&Error::Protocol("a request past its frame"))?;
            if answered + record_size(room) > replies.size() {
                return Err(&Error::Protocol("more room for replies than a frame has"));
            }
            // SAFETY: the link wiped the buffer, and `begin` saw that the device is done with it. A
            // handler can reach only bytes before the frame's `length`, and can free no slot.
            let record = unsafe { replies.part(answered, record_size(room)).bytes_mut() };
            let reply = &mut record[HEAD..][..room];
            let response = if method == SUM {
                self.add(connection, request, reply, handler)?
            } else {
                let ticket = Ticket { connection, serial, place: (answered << 8 | buffer) as u32 };
                self.call(Call { ticket, method, request, reply }, handler)?
            };
            frame::enclose(record, response.encode(), response.length);
            (requests, answered) = (rest, answered + record_size(response.length));
        }
        Ok(answered)
    }

    #[inline]
    fn add(
        &mut self,
        connection: Connection,
        request: &[u8],
        reply: &mut [u8],
        handler: &mut impl Handler<F>,
    ) -> Step<Response> {
        let ((pairs, []), (sums, _)) = (request.as_chunks(), reply.as_chunks_mut()) else {
            return Err(&Error::Protocol("half a sum"));
        };
        let sums = sums.get_mut(..pairs.len()).ok_or(&Error::Protocol("no room for its sums"))?;
        self.counters.requests += pairs.len() as u64;
        for (&pair, sum) in pairs.iter().zip(sums) {
            let (a, b) = frame::operands(pair);
            *sum = a.wrapping_add(b).to_le_bytes();
            handler.sum(Control(self), connection, a, b);
        }
        Ok(Response { status: Status::OK, length: 4 * pairs.len() })
    }

    #[inline(never)]
    fn call(&mut self, call: Call<'_>, handler: &mut impl Handler<F>) -> Step<Response> {
        let (slot, place, room) = (call.ticket.connection.slot as usize, call.ticket.place, call.reply.len());
        let buffer = place as u8 as usize;
        let session = self.slots.get(slot).ok_or(GONE)?;
        session.doom?;
        // From here on, handlers may answer the earlier requests of this frame.
        session.frames[buffer].length = place >> 8;
        self.counters.requests += 1;
        let Answer::Now(status, length) = handler.call(Control(self), call) else {
            let frame = &mut self.slots.get(slot).ok_or(GONE)?.frames[buffer];
            (frame.open, frame.length) = (frame.open + 1, frame.length + record_size(room) as u32);
            return Ok(Response { status: RESERVED, length: room });
        };
        let response = conclude(status, length, room);
        self.counters.request_errors += u64::from(response.status != Status::OK);
        Ok(response)
    }
}
