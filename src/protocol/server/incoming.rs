//! A request on its way to a handler, and one that the handler has kept.

use super::handover::Handover;
use super::record::{KEPT, Record};
use super::{Call, Connection, Ticket};
use crate::Result;
use crate::fabric::Span;
use crate::memory::Exposed;
use crate::wire::frame::{HEAD, Response, Status};

/// The frame that is being served.
pub(super) struct Serving {
    pub connection: Connection,
    pub serial: u32,
    pub buffer: usize,
    /// The frame where the client wrote it, and the server's private buffer.
    pub exposed: Span,
    pub copy: Span,
    /// Whether the private buffer lacks the frame.
    pub in_place: bool,
    pub replies: Span,
    pub handover: Handover,
}

impl Serving {
    /// The buffer that requests are read from.
    pub fn source(&self) -> Span {
        if self.in_place { self.exposed } else { self.copy }
    }
}

/// A request as [`Handler::incoming`](crate::Handler::incoming) gets it: not yet bound to be answered
/// within the handler, and with `in_place` not yet copied.
pub struct Incoming<'a> {
    pub(super) frame: &'a Serving,
    pub(super) method: u16,
    /// The request's bytes in the frame that is being read, and the room for its reply.
    pub(super) data: Span,
    pub(super) room: Span,
}

impl<'a> Incoming<'a> {
    /// For [`Server::reply`](crate::Server::reply), after [`Answer::Later`](crate::Answer::Later).
    pub fn ticket(&self) -> Ticket {
        Ticket::new(self.frame.connection, self.frame.serial, self.frame.buffer, self.reply_offset())
    }

    /// What the client wants; never [`SUM`](crate::SUM).
    pub fn method(&self) -> u16 {
        self.method
    }

    /// The request, where the client wrote it.
    pub fn request(&self) -> Exposed<'_> {
        Exposed::new(self.payload_in(self.frame.exposed))
    }

    /// Registered memory for the reply, as large as the client takes, aligned to 8 bytes.
    pub fn reply(&mut self) -> &mut [u8] {
        self.room.claim().into_mut()
    }

    /// The request with a private copy of its bytes. With `in_place`, this makes the copy.
    pub fn into_call(self) -> Call<'a> {
        let mut copy = self.payload_in(self.frame.copy).claim();
        if self.frame.in_place {
            self.payload_in(self.frame.exposed).snapshot(&mut copy);
        }
        let reply = self.room.claim().into_mut();
        Call { ticket: self.ticket(), method: self.method(), request: copy.into_ref(), reply }
    }

    /// Keeps the request's bytes and its reply buffer, for any thread to answer with. What the handler
    /// then returns does not count.
    pub fn keep(self) -> Kept {
        let Serving { connection, serial, buffer, exposed, replies, handover, .. } = *self.frame;
        handover.gate(connection.slot as usize, buffer).hold(serial);
        if let Some(record) = Record::at(replies, self.reply_offset()) {
            record.set_header(Response { status: KEPT, length: self.room.size() });
        }
        let (request, reply) = (self.payload_in(exposed), self.room);
        Kept { ticket: self.ticket(), method: self.method(), request, reply, handover }
    }

    /// Where the record of the reply starts in the reply buffer.
    fn reply_offset(&self) -> usize {
        self.room.offset_in(self.frame.replies) - HEAD
    }

    /// The request's place in the client's own bytes, or in the private buffer.
    fn payload_in(&self, frame: Span) -> Span {
        frame.part(self.data.offset_in(self.frame.source()), self.data.size())
    }

    /// The request's bytes and the room for its reply, as a C handler gets them.
    #[cfg(feature = "verbs")]
    pub(crate) fn spans(&self) -> (Span, Span) {
        (self.data, self.room)
    }
}

/// A request that any thread may answer.
///
/// Its bytes and its reply buffer stay valid until it is finished, even if its client cancels or goes,
/// and its client's slot stays taken until then. Dropping it fails the request with
/// [`Status::FAILED`], which the server sees when it next wakes.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/loopback.rs"));
/// use sumrdma::{Answer, Control, Fabric, Handler, Incoming, Status};
///
/// struct Service;
///
/// impl<F: Fabric> Handler<F> for Service {
///     fn incoming(&mut self, _: Control<'_, F>, request: Incoming<'_>) -> Answer {
///         let mut kept = request.keep();
///         std::thread::spawn(move || {
///             let length = kept.reply().len().min(4);
///             kept.reply()[..length].copy_from_slice(&b"done"[..length]);
///             // On `Verbs`, pass `|| stopper.wake()`. This server never sleeps.
///             kept.finish(Status::OK, length, || {})
///         });
///         Answer::Later
///     }
/// }
/// # fn main() -> sumrdma::Result {
/// # let mut client = loopback::client_of(Service)?;
///
/// client.set_deadline(60_000);
/// assert_eq!(client.call(1, b"work", 64)?.ok()?, b"done");
/// # Ok(()) }
/// ```
#[must_use = "a request that is dropped fails"]
pub struct Kept {
    ticket: Ticket,
    method: u16,
    request: Span,
    reply: Span,
    handover: Handover,
}

impl Kept {
    /// Who is calling.
    pub fn connection(&self) -> Connection {
        self.ticket.connection
    }

    /// What the client wants.
    pub fn method(&self) -> u16 {
        self.method
    }

    /// The request, where the client wrote it.
    pub fn request(&self) -> Exposed<'_> {
        Exposed::new(self.request)
    }

    /// Registered memory for the reply, as large as the client takes, aligned to 8 bytes.
    pub fn reply(&mut self) -> &mut [u8] {
        self.reply.claim().into_mut()
    }

    /// False once the client has cancelled, missed its deadline or gone. The request must still be finished.
    pub fn is_wanted(&self) -> bool {
        self.handover.is_wanted(self.ticket)
    }

    /// Answers with the first `length` bytes of [`Self::reply`]. The server's thread posts the reply, and
    /// this calls `wake` if that may be asleep: pass `|| stopper.wake()`.
    ///
    /// [`Error::Gone`](crate::Error::Gone) means that the client no longer wanted it. A reply that is too
    /// big fails the request and this call.
    pub fn finish(self, status: Status, length: usize, wake: impl FnOnce()) -> Result {
        let kept = core::mem::ManuallyDrop::new(self);
        kept.handover.finish(kept.ticket, status, length, Some(wake))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Nobody is left to learn that the client has gone.
        let _ = self.handover.finish(self.ticket, Status::FAILED, 0, None::<fn()>);
    }
}
