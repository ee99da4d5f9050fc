//! What a server asks of its user, and what the user may do meanwhile.

use super::{Incoming, Server};
use crate::wire::frame::Status;
use crate::{Counters, Error, Fabric, Result};
use core::net::SocketAddr;

/// One client of a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Connection {
    /// Below the `clients` option, so it can index a table. Later clients use it again.
    pub slot: u32,
    /// Tells this client from the last four billion of every server in the process; never 0.
    pub generation: u32,
}

/// The right to answer one request later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Ticket {
    /// Who is calling.
    pub connection: Connection,
    /// Private: the number of the frame.
    pub(crate) serial: u32,
    /// Private: the buffer, and the place of the reply in it.
    pub(crate) place: u32,
}

impl Ticket {
    pub(super) fn new(connection: Connection, serial: u32, buffer: usize, offset: usize) -> Self {
        Self { connection, serial, place: (offset << 8 | buffer) as u32 }
    }

    /// The frame's buffer.
    pub(super) fn buffer(self) -> usize {
        self.place as u8 as usize
    }

    /// Where the reply's record starts in that buffer.
    pub(super) fn offset(self) -> usize {
        (self.place >> 8) as usize
    }
}

/// A request to serve.
#[derive(Debug)]
pub struct Call<'a> {
    /// For [`Server::reply`], after [`Answer::Later`].
    pub ticket: Ticket,
    /// What the client wants; never [`SUM`](crate::SUM).
    pub method: u16,
    /// A copy that the client cannot touch, aligned to 8 bytes.
    pub request: &'a [u8],
    /// Registered memory for the reply, as large as the client takes, aligned to 8 bytes.
    pub reply: &'a mut [u8],
}

/// What a handler did with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is done, with this many bytes of reply. More than there is room for fails the request.
    Now(Status, usize),
    /// It has the ticket, or has kept the request, and answers later.
    Later,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    /// The connection; all zero unless it was accepted.
    pub connection: Connection,
    /// The client's address.
    pub address: SocketAddr,
    /// Our device.
    pub device: &'a str,
}

/// What became of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was accepted. This comes before its first request.
    Connected,
    /// It was not accepted.
    Refused(Error),
    /// It has gone. This comes once for each [`Change::Connected`].
    Disconnected(Error),
}

/// A server's user. `()` admits everyone and serves only sums.
#[allow(unused_variables)]
pub trait Handler<F: Fabric> {
    /// Whether a peer may connect.
    fn admit(&mut self, server: Control<'_, F>, peer: Peer<'_>) -> bool {
        true
    }

    /// Learns of a connect, a refusal or a disconnect.
    fn change(&mut self, server: Control<'_, F>, peer: Peer<'_>, change: Change) {}

    /// Learns of a sum, before its reply leaves.
    fn sum(&mut self, server: Control<'_, F>, connection: Connection, a: u32, b: u32) {}

    /// Serves a request.
    fn call(&mut self, server: Control<'_, F>, call: Call<'_>) -> Answer {
        Answer::Now(Status::UNKNOWN_METHOD, 0)
    }

    /// Gets each request before [`Self::call`] does, and by default passes it on. Write this one to keep
    /// a request for another thread, or to read it without a copy under the option `in_place`.
    fn incoming(&mut self, server: Control<'_, F>, request: Incoming<'_>) -> Answer {
        self.call(server, request.into_call())
    }
}

impl<F: Fabric> Handler<F> for () {}

/// The part of a server that its handler may use.
pub struct Control<'a, F: Fabric>(pub(crate) &'a mut Server<F>);

impl<F: Fabric> Control<'_, F> {
    /// [`Server::reply`], for an earlier request.
    pub fn reply(&mut self, ticket: Ticket, status: Status, bytes: &[u8]) -> Result {
        self.0.reply(ticket, status, bytes)
    }

    /// [`Server::disconnect`].
    pub fn disconnect(&mut self, connection: Connection) -> Result {
        self.0.disconnect(connection)
    }

    /// [`Server::drain`].
    pub fn drain(&mut self, milliseconds: u32) {
        self.0.drain(milliseconds);
    }

    /// [`Server::is_wanted`].
    pub fn is_wanted(&self, ticket: Ticket) -> bool {
        self.0.is_wanted(ticket)
    }

    /// [`Server::counters`].
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }
}
