//! The exchange with a classic server: one sum a connection, in a way that the original survives.
//!
//! To the rest of the client it is a window of one frame that holds one sum. That frame flies without
//! being posted, while the client connects and asks, and gets the reply that a framed server would give.

use super::Client;
use super::connection::Connection;
use super::delivery::match_replies;
use crate::Error;
use crate::fabric::{Completion, Fabric, Step, Work};
use crate::protocol::link::{Done, Id, Link};
use crate::protocol::time::{Duration, Instant};
use crate::wire::classic;
use crate::wire::frame::{self, HEAD, Response};

/// Time for a classic server to post its receive. A notify that beats it is sent again after 655 ms.
const GRACE: Duration = Duration::from_millis(3);

pub struct Exchange<F: Fabric> {
    pub link: Link<F>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Giving the server its [`GRACE`].
    Pausing { until: Instant },
    /// Connected, with its one sum still to send.
    Unused,
    /// Waiting for the sum.
    Asked { deadline: Instant },
    /// Waiting until the server has seen our disconnect. A connect before that kills it.
    Disconnecting { deadline: Instant },
}

impl<F: Fabric> Exchange<F> {
    pub fn new(link: Link<F>, now: Instant) -> Self {
        Self { link, stage: Stage::Pausing { until: now + GRACE } }
    }

    pub fn is_asked(&self) -> bool {
        matches!(self.stage, Stage::Asked { .. })
    }

    pub fn alarm(&self) -> Instant {
        match self.stage {
            Stage::Pausing { until } => until,
            Stage::Unused => Instant::NEVER,
            Stage::Asked { deadline } | Stage::Disconnecting { deadline } => deadline,
        }
    }

    pub fn is_pausing(&self) -> bool {
        matches!(self.stage, Stage::Pausing { .. })
    }

    pub fn end_pause(&mut self) {
        self.stage = Stage::Unused;
    }

    /// Whether an end for `cause` loses nothing, so that the next sum just takes a new connection.
    pub fn is_spent_by(&self, cause: Error) -> bool {
        match self.stage {
            Stage::Pausing { .. } | Stage::Unused => cause == Error::Disconnected,
            Stage::Asked { .. } => false,
            Stage::Disconnecting { .. } => true,
        }
    }
}

impl<F: Fabric> Client<F> {
    /// Sends the sum if it is time to. True if it did.
    ///
    /// The original server waits for ever on a client that leaves without a sum, so that one sends 0 + 0.
    pub(super) fn advance_classic(&mut self) -> bool {
        let is_unused = matches!(&self.connection, Connection::Classic(exchange) if exchange.stage == Stage::Unused);
        let is_due = is_unused && (self.closing || self.frames.expected() > 0);
        if is_due && let Err(&cause) = self.ask() {
            self.fail(cause);
        }
        is_due
    }

    fn ask(&mut self) -> Step {
        let Connection::Classic(exchange) = &mut self.connection else { return Ok(()) };
        let pair = self.frames.awaiting(0).and_then(|_| self.layout.requests.get(0).word(2 * HEAD));
        let (a, b) = frame::operands(pair.unwrap_or_default());
        let (operands, sum) = (self.layout.classic.part(0, 8), self.layout.classic.part(8, 4));
        operands.claim().copy_from_slice(&classic::request(a, b));
        exchange.link.receive(&mut self.fabric, 0, sum)?;
        let work = Work { write: Some((operands, self.remote)), send: Some(operands.part(4, 1)), ..Work::default() };
        exchange.link.post(&mut self.fabric, 0, work)?;
        exchange.stage = Stage::Asked { deadline: Instant::now(&self.fabric) + self.clock.timeout };
        Ok(())
    }

    #[cold]
    pub(super) fn on_classic_completion(&mut self, id: Id, completion: Completion) -> Step {
        let Connection::Classic(exchange) = &mut self.connection else { return Ok(()) };
        if !exchange.is_asked() || !exchange.link.owns(id) {
            return Ok(());
        }
        completion.error.map_or(Ok(()), Err)?;
        let Done::Received(_) = exchange.link.complete(id) else { return Ok(()) };
        if completion.length != 4 || completion.immediate.is_some() {
            return Err(&Error::Protocol("a sum that is not four bytes"));
        }
        let mut sum = [0; 4];
        self.layout.classic.after(8).snapshot(&mut sum);
        self.counters.bytes_received += 4;
        self.fabric.disconnect(&mut exchange.link.handle);
        exchange.stage = Stage::Disconnecting { deadline: Instant::now(&self.fabric) + self.clock.timeout };
        self.land_sum(u32::from_be_bytes(sum))
    }

    /// Answers the flying frame, if the sum was a caller's.
    fn land_sum(&mut self, sum: u32) -> Step {
        let Some(index) = self.frames.awaiting(0) else { return Ok(()) };
        let reply = self.frames.replies.post().ok_or(&Error::Again)?;
        let record = self.frames.replies.hold(reply)?.after(HEAD);
        record.claim().copy_from_slice([Response::SUM.encode(), frame::pair(sum, 0)].as_flattened());
        match_replies(self.layout.requests.get(0).after(HEAD), record);
        self.frames.land(index, reply);
        Ok(())
    }
}
