//! The simulated server's handler, and what each request must get from it.

use crate::fabric::Simulated;
use std::collections::HashSet;
use sumrdma::*;

pub const ECHO: u16 = 1;
pub const DEFER: u16 = 2;
pub const FAIL: u16 = 3;
/// Answers the oldest deferred request from inside the handler, and echoes.
pub const RELEASE: u16 = 4;
pub const UNKNOWN: u16 = 5;

#[derive(Default)]
pub struct Service {
    pub connected: Vec<(Connection, usize)>,
    pub deferred: Vec<(Ticket, Vec<u8>)>,
    /// The first operand of every sum, and the first bytes of every long request, are unique.
    seen: HashSet<Vec<u8>>,
    /// Whether the first client's frames have been tampered with.
    pub tampered: bool,
}

pub fn expected(method: u16, request: &[u8], room: usize) -> (Status, Vec<u8>) {
    let word = |at: usize| u32::from_le_bytes(request[at..at + 4].try_into().unwrap());
    match method {
        SUM => (Status::OK, word(0).wrapping_add(word(4)).to_le_bytes().into()),
        UNKNOWN => (Status::UNKNOWN_METHOD, vec![]),
        _ if request.len() > room => (Status::REPLY_TOO_BIG, vec![]),
        FAIL => (Status(300), request.into()),
        _ => (Status::OK, request.into()),
    }
}

impl Service {
    fn release(&mut self, mut server: Control<'_, Simulated>) {
        if !self.deferred.is_empty() {
            let (ticket, reply) = self.deferred.remove(0);
            let _ = server.reply(ticket, Status::OK, &reply);
        }
    }

    fn note(&mut self, connection: Connection, mark: &[u8]) {
        let client =
            self.connected.iter().find(|known| known.0 == connection).expect("a request without a connection").1;
        let exempt = self.tampered && client == 1 || mark.len() < 4 || mark[..4] == [0; 4];
        assert!(exempt || self.seen.insert(mark[..4].into()), "a request was served twice");
    }
}

impl Handler<Simulated> for Service {
    fn change(&mut self, _: Control<'_, Simulated>, peer: Peer<'_>, change: Change) {
        let known = self.connected.iter().position(|known| known.0.slot == peer.connection.slot);
        match (change, peer.address.ip()) {
            (Change::Connected, std::net::IpAddr::V4(ip)) => {
                assert!(known.is_none());
                self.connected.push((peer.connection, ip.octets()[3].into()));
            }
            (Change::Disconnected(_), _) => {
                assert_eq!(self.connected.remove(known.unwrap()).0, peer.connection)
            }
            _ => {}
        }
    }

    fn sum(&mut self, server: Control<'_, Simulated>, connection: Connection, a: u32, b: u32) {
        self.note(connection, &a.to_le_bytes());
        if b.is_multiple_of(4) {
            self.release(server);
        }
    }

    fn call(&mut self, server: Control<'_, Simulated>, call: Call<'_>) -> Answer {
        self.note(call.ticket.connection, call.request);
        if call.method == RELEASE {
            self.release(server);
        }
        if call.method == DEFER {
            self.deferred.push((call.ticket, call.request.into()));
            return Answer::Later;
        }
        if let Some(reply) = call.reply.get_mut(..call.request.len()) {
            reply.copy_from_slice(call.request);
        }
        match call.method {
            ECHO | RELEASE => Answer::Now(Status::OK, call.request.len()),
            FAIL => Answer::Now(Status(300), call.request.len()),
            _ => Answer::Now(Status::UNKNOWN_METHOD, 0),
        }
    }
}
