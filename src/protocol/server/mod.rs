//! The server, as its callers see it.

mod admission;
mod dispatch;
mod handler;
mod session;
mod slots;

pub use handler::{Answer, Call, Change, Connection, Control, Handler, Peer, Ticket};

use super::link::Id;
use super::pace::Pace;
use super::{Counters, queues, terms};
use crate::fabric::{Fabric, NEVER, Name, Queues, Span, Step};
use crate::wire::frame::Status;
use crate::wire::handshake::Terms;
use crate::{Error, Memory, Options, Result};
use core::net::SocketAddr;
use session::Session;
use slots::{Slot, Slots};

/// The most connection events, and the most frames, that one turn takes on.
const EVENTS_A_TURN: usize = 4;
const FRAMES_A_TURN: usize = 32;

/// Serves sums and a [`Handler`]'s requests to many clients, framed and classic.
///
/// Clients take turns, a frame each. Dropping the server ends its connections and tells no handler.
pub struct Server<F: Fabric> {
    fabric: F,
    pace: Pace,
    slots: Slots<Session<F>>,
    /// The buffers of every slot, and the private copy of the frame being served.
    pages: Span,
    copy: Span,
    most: Terms,
    queues: Queues,
    address: Option<SocketAddr>,
    timeout: u64,
    next_sweep: u64,
    /// Whether the last turn left events unread.
    more_events: bool,
    stopping: bool,
    counters: Counters,
}

/// The exposed and the local bytes of a slot, each in whole pages.
fn slot_bytes(terms: Terms, page_size: usize) -> (usize, usize) {
    let (exposed, local) = session::bytes(terms);
    (exposed.next_multiple_of(page_size), local.next_multiple_of(page_size))
}

impl<F: Fabric> Server<F> {
    /// The memory that a server needs, at any alignment.
    pub fn bytes(options: &Options, page_size: usize) -> Result<usize> {
        options.check()?;
        let (exposed, local) = slot_bytes(terms(options), page_size);
        let shared = page_size + terms(options).frame_size() + align_of::<Slot<Session<F>>>();
        let slots = (exposed + local + size_of::<Slot<Session<F>>>()).checked_mul(options.clients as usize);
        slots
            .and_then(|slots| slots.checked_add(shared))
            .ok_or(Error::Argument("the options need more memory than there can be"))
    }

    /// Makes a server that is not yet listening. It touches a slot's memory when a client takes it.
    pub fn new(fabric: F, memory: impl Into<Memory>, options: &Options) -> Result<Self> {
        let (mut memory, most, page) = (memory.into(), terms(options), fabric.page_size());
        Self::bytes(options, page)?;
        let ((exposed, local), clients) = (slot_bytes(most, page), options.clients as usize);
        let pages = memory.take(clients * (exposed + local), page)?;
        let copy = memory.take(most.frame_size(), 8)?;
        copy.wipe();
        Ok(Self {
            fabric,
            pace: Pace::new(options),
            slots: Slots::new(memory.table(clients)?),
            pages,
            copy,
            most,
            queues: queues(options, options.clients),
            address: None,
            timeout: options.timeout_ns(),
            next_sweep: NEVER,
            more_events: false,
            stopping: false,
            counters: Counters::default(),
        })
    }

    /// Listens. `[::]` is every device, on IPv4 and IPv6; port 0 is any free port.
    pub fn listen(&mut self, address: SocketAddr) -> Result {
        if self.address.is_some() {
            return Err(Error::State("already listening; make another server for another address"));
        }
        self.address = Some(self.fabric.listen(address, &self.queues)?);
        Ok(())
    }

    /// The bound address, while the server listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// The device of the address last given to [`Self::listen`]; empty for a wildcard.
    pub fn device(&self) -> Name {
        self.fabric.device(None)
    }

    /// Serves until the fabric reports a stop, one that came earlier included. Fails only when the
    /// listener is lost; connections on other devices live on.
    pub fn serve(&mut self, handler: &mut impl Handler<F>) -> Result {
        self.address.ok_or(Error::State("not listening; listen first"))?;
        let mut result = Ok(());
        while result.is_ok() && !core::mem::take(&mut self.stopping) {
            result = self.turn(true, handler);
        }
        self.leave();
        result
    }

    /// Does a bounded amount of what is due, without blocking. Fails as [`Self::serve`] does.
    pub fn poll(&mut self, handler: &mut impl Handler<F>) -> Result {
        let result = self.turn(false, handler);
        self.leave();
        result
    }

    /// The descriptor that is readable when [`Self::poll`] has work.
    pub fn descriptor(&mut self) -> i32 {
        self.pace.watched = true;
        self.leave();
        self.fabric.descriptor()
    }

    /// Answers a request that its handler deferred. A reply that is too big fails the request.
    pub fn reply(&mut self, ticket: Ticket, status: Status, bytes: &[u8]) -> Result {
        let slot = ticket.connection.slot as usize;
        let session = live(&mut self.slots, ticket.connection)?;
        let (buffer, sent) = session.fill_in(ticket, status, bytes).ok_or(Error::Gone)?;
        self.counters.request_errors += u64::from(sent != Status::OK);
        if let Err(cause) = session.settle(buffer, &mut self.fabric, &mut self.counters) {
            self.doom(slot, cause);
            return Err(Error::Gone);
        }
        if sent == Status::REPLY_TOO_BIG && status != sent { Err(Error::ReplyTooBig) } else { Ok(()) }
    }

    /// Drops a client at the next turn. From now on it gets no reply.
    pub fn disconnect(&mut self, connection: Connection) -> Result {
        live(&mut self.slots, connection)?;
        self.doom(connection.slot as usize, &Error::Closed);
        Ok(())
    }

    /// Drops every client now, and tells `handler`.
    pub fn disconnect_all(&mut self, handler: &mut impl Handler<F>) {
        self.slots.all().for_each(|slot| self.release(slot, Error::Closed, handler));
    }

    /// What this server has done.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn doom(&mut self, slot: usize, cause: &'static Error) {
        if let Some(session) = self.slots.get(slot) {
            session.doom = Err(cause);
            self.slots.wake(slot);
            self.leave();
        }
    }

    /// Does what is due. If nothing was, a blocking turn spins or sleeps.
    #[inline(never)]
    fn turn(&mut self, blocking: bool, handler: &mut impl Handler<F>) -> Result {
        let now = self.pace.enter(&mut self.fabric, blocking);
        let mut busy = false;
        self.more_events = true;
        for _ in 0..EVENTS_A_TURN {
            // Before a slot is used again, the completions of its last client must leave the queue.
            // Draining may free the event's slot, but nothing fills it before the event is handled.
            let event = self.fabric.event();
            busy |= self.drain(handler);
            let Some((slot, event)) = event else {
                self.more_events = false;
                break;
            };
            self.on_event(slot, event, handler)?;
            busy = true;
        }
        if now >= self.next_sweep {
            self.sweep(now);
        }
        for _ in 0..FRAMES_A_TURN {
            let Some(slot) = self.slots.next_ready() else { break };
            let again = self.visit(slot, handler);
            self.follow_up(slot, again, handler);
            busy = true;
        }
        match (blocking, busy) {
            (true, true) => self.pace.worked(),
            (true, false) => self.pace.idle(&mut self.fabric, now, self.next_sweep),
            (false, _) => {}
        }
        Ok(())
    }

    /// Empties the completion queues. This ends, as it posts nothing.
    #[inline(always)]
    fn drain(&mut self, handler: &mut impl Handler<F>) -> bool {
        let mut any = false;
        while let Some(completion) = self.fabric.completion() {
            let id = Id::unpack(completion.id);
            if let Some(session) = self.slots.get(id.slot.into())
                && session.link.owns(id)
            {
                let ready = session.on_completion(id, completion);
                self.follow_up(id.slot.into(), ready, handler);
            }
            any = true;
        }
        any
    }

    #[inline(always)]
    fn follow_up(&mut self, slot: usize, ready: Step<bool>, handler: &mut impl Handler<F>) {
        match ready {
            Ok(true) => self.slots.wake(slot),
            Ok(false) => {}
            Err(&cause) => self.release(slot, cause, handler),
        }
    }

    #[inline]
    fn leave(&mut self) {
        if self.pace.watched {
            let alarm = if self.slots.any_ready() || self.more_events { 0 } else { self.next_sweep };
            self.pace.leave(&mut self.fabric, alarm);
        }
    }
}

/// The session of a connection that is neither gone nor going.
fn live<F: Fabric>(slots: &mut Slots<Session<F>>, connection: Connection) -> Result<&mut Session<F>> {
    let session = slots.get(connection.slot as usize);
    session.filter(|session| session.connection == connection && session.doom.is_ok()).ok_or(Error::Gone)
}

impl<F: Fabric> Drop for Server<F> {
    fn drop(&mut self) {
        self.disconnect_all(&mut ());
    }
}
