//! Serving one frame: copy it, check each request, and have it answered.

use super::session::{RESERVED, conclude, seal};
use super::{Answer, Call, Connection, Control, Handler, Server, Ticket};
use crate::fabric::Fabric;
use crate::wire::classic;
use crate::wire::frame::{self, HEAD, Head, Label, Request, Response, SUM, Status, record_size};
use crate::{Error, Result};

impl<F: Fabric> Server<F> {
    /// Serves the next frame of the connection in `slot`, if one can be served.
    #[inline]
    pub(super) fn serve_frame(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Result {
        let Some(session) = self.slots.get(slot) else { return Ok(()) };
        let Some(buffer) = session.begin() else {
            return session.send(&mut self.fabric, &mut self.counters);
        };
        self.counters.frames += 1;
        let length = if session.classic {
            self.serve_classic(slot, handler)
        } else {
            self.serve_records(slot, buffer, handler)
        }?;
        let session = self.slots.get(slot).ok_or(Error::Gone)?;
        session.doom.map_or(Ok(()), Err)?;
        session.frames[buffer].length = length as u32;
        session.settle(buffer, &mut self.fabric, &mut self.counters)
    }

    /// Gives the length of the reply.
    #[allow(unsafe_code)]
    fn serve_classic(&mut self, slot: usize, handler: &mut impl Handler<F>) -> Result<usize> {
        let session = self.slots.get(slot).ok_or(Error::Gone)?;
        let (mut written, connection) = ([0; 8], session.connection);
        session.requests.snapshot(0, &mut written);
        let (a, b) = classic::operands(written, session.classic_notify(&mut [0; _]));
        // SAFETY: the link wiped the buffer, and `begin` saw that the device is done with it.
        unsafe { session.reply_buffer(0).part(0, 4).bytes() }
            .copy_from_slice(&a.wrapping_add(b).to_be_bytes());
        self.counters.bytes_received += 8;
        self.counters.requests += 1;
        handler.sum(Control(self), connection, a, b);
        Ok(4)
    }

    /// Gives the length of the reply.
    #[inline]
    #[allow(unsafe_code)]
    fn serve_records(
        &mut self,
        slot: usize,
        buffer: usize,
        handler: &mut impl Handler<F>,
    ) -> Result<usize> {
        let session = self.slots.get(slot).ok_or(Error::Gone)?;
        let (connection, serial, size) =
            (session.connection, session.frames[buffer].serial, session.frame_size);
        let (exposed, replies) =
            (session.requests.part(buffer * size, size), session.reply_buffer(buffer));

        let mut head = [0; HEAD];
        exposed.snapshot(0, &mut head);
        let head = Head::read(&head).filter(|head| head.label == Label::new(serial, buffer));
        let length = head.ok_or(Error::Protocol("a notify without its frame"))?.length;
        if !(2 * HEAD..=size).contains(&length) {
            return Err(Error::Protocol("a frame of an impossible length"));
        }
        // SAFETY: `new` wiped the copy, no device has it, and a handler cannot get here again.
        let requests = unsafe { self.copy.part(0, length - HEAD).bytes() };
        exposed.snapshot(HEAD, requests);
        self.counters.bytes_received += length as u64;

        let (mut asked, mut answered) = (0, HEAD);
        while asked < requests.len() {
            let (request, payload) = Request::read(requests, asked)
                .ok_or(Error::Protocol("a request past its frame"))?;
            if answered + record_size(request.room) > size {
                return Err(Error::Protocol("more room for replies than a frame has"));
            }
            // SAFETY: the link wiped the buffer, and `begin` saw that the device is done with it. A
            // handler can reach only bytes before the frame's `length`, and can free no slot.
            let record = unsafe { replies.part(answered, record_size(request.room)).bytes() };
            let reply = &mut record[HEAD..][..request.room];
            let answer = if request.method == SUM {
                self.add(connection, payload, reply, handler)?
            } else {
                let ticket = Ticket { connection, serial, place: (answered << 8 | buffer) as u32 };
                self.counters.requests += 1;
                handler.call(
                    Control(self),
                    Call { ticket, method: request.method, request: payload, reply },
                )
            };
            let session = self.slots.get(slot).ok_or(Error::Gone)?;
            session.doom.map_or(Ok(()), Err)?;
            let response = match answer {
                Answer::Now(status, length) => conclude(status, length, request.room),
                Answer::Later => Response { status: RESERVED, length: request.room },
            };
            seal(record, response);
            asked += record_size(request.length);
            answered += record_size(response.length);
            session.frames[buffer].length = answered as u32;
            session.frames[buffer].open += u32::from(answer == Answer::Later);
            self.counters.request_errors +=
                u64::from(![Status::OK, RESERVED].contains(&response.status));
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
    ) -> Result<Answer> {
        let ((pairs, []), (sums, _)) = (request.as_chunks(), reply.as_chunks_mut()) else {
            return Err(Error::Protocol("half a sum"));
        };
        self.counters.requests += pairs.len() as u64;
        for (&pair, sum) in pairs.iter().zip(sums) {
            let (a, b) = frame::operands(pair);
            *sum = a.wrapping_add(b).to_le_bytes();
            handler.sum(Control(self), connection, a, b);
        }
        Ok(Answer::Now(Status::OK, 4 * pairs.len()))
    }
}
