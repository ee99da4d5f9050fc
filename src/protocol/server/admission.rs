//! How connections begin and end: accepting, refusing, sweeping for dead peers, and releasing.

use super::session::{self, Session};
use super::{Change, Connection, Control, Handler, Peer, Server, slot_bytes};
use crate::fabric::{Event, Fabric, LISTENER, NEVER, Remote};
use crate::protocol::link::Link;
use crate::wire::classic;
use crate::wire::handshake::{self, MIN_MESSAGE, Terms};
use crate::{Error, Result};
use core::net::SocketAddr;

/// Sweeps in one timeout. Silence is counted in sweeps, not read from the clock, so that a server
/// that was itself held up blames nobody.
const SWEEPS: u8 = 4;

/// What a classic connection needs.
const CLASSIC: Terms = Terms { frames: 1, message: MIN_MESSAGE, immediate: false };

impl<F: Fabric> Server<F> {
    /// Fails only if the listener is lost.
    #[cold]
    pub(super) fn on_event(&mut self, slot: u16, event: Event<F::Link>, handler: &mut impl Handler<F>) -> Result {
        match (slot, event) {
            (_, Event::Request(link, address, private)) => self.on_request(link, address, &private, handler),
            (_, Event::Stop) => self.stopping = true,
            (LISTENER, Event::Ended(cause)) => {
                return self.address.take().map_or(Ok(()), |_| Err(cause));
            }
            (LISTENER, Event::Moved) => {
                return self.address.take().map_or(Ok(()), |address| self.listen(address));
            }
            (_, Event::Ended(cause)) => self.release(slot.into(), cause, handler),
            (_, Event::Moved) => self.release(slot.into(), Error::DeviceLost, handler),
            (_, Event::Rejected(_)) => self.release(slot.into(), Error::Disconnected, handler),
            // A connection is served from its accept on: a request may overtake this news.
            (_, Event::Resolved | Event::Accepted(_)) => {}
        }
        Ok(())
    }

    fn on_request(&mut self, link: F::Link, address: SocketAddr, offer: &[u8], handler: &mut impl Handler<F>) {
        let device = self.fabric.device(Some(&link));
        let mut peer = Peer { connection: Connection::default(), address, device: &device };
        let admitted = Terms::decode(offer).and_then(|offer| {
            let connection = self.slots.vacancy().ok_or(Error::ServerFull)?;
            handler.admit(Control(self), peer).then_some((connection, offer)).ok_or(Error::Refused)
        });
        let accepted = match admitted {
            Ok((connection, offer)) => self.accept(link, connection, address, offer),
            Err(cause) => Err((link, cause)),
        };
        let change = match accepted {
            Ok(connection) => {
                peer.connection = connection;
                self.counters.connections += 1;
                self.next_sweep = self.next_sweep.min(self.fabric.now() + self.timeout / u64::from(SWEEPS));
                Change::Connected
            }
            Err((mut link, cause)) => {
                self.fabric.reject(&mut link, &handshake::refusal(cause));
                self.fabric.close(link, cause);
                self.counters.refusals += 1;
                Change::Refused(cause)
            }
        };
        handler.change(Control(self), peer, change);
    }

    fn accept(
        &mut self,
        link: F::Link,
        connection: Connection,
        address: SocketAddr,
        offer: Option<Terms>,
    ) -> core::result::Result<Connection, (F::Link, Error)> {
        let (exposed, local) = slot_bytes(self.most, self.fabric.page_size());
        let start = connection.slot as usize * (exposed + local);
        let terms = offer.map_or(CLASSIC, |offer| offer.meet(self.most));
        let used = session::bytes(terms);
        let local = self.pages.part(start + exposed, used.1);
        let exposed = self.pages.part(start, if offer.is_some() { used.0 } else { 8 });
        let link = Link::new(link, connection.slot as u16, connection.generation, &self.queues);
        let mut session = Session::new(link, connection, address, offer.is_none(), terms, (exposed, local));
        let accepted = session.link.open(&mut self.fabric, local, Some(exposed)).and_then(|()| {
            (0..terms.frames).try_for_each(|_| session.receive(&mut self.fabric))?;
            let grant = session.link.grant;
            let buffer =
                classic::accept(Remote { address: exposed.start().expose_provenance() as u64, key: grant.key });
            let answer = [buffer, Terms { immediate: terms.immediate && grant.immediate, ..terms }.encode()];
            let private = answer[..if session.classic { 1 } else { 2 }].as_flattened();
            self.fabric.accept(&mut session.link.handle, private)
        });
        if let Err(cause) = accepted {
            return Err((session.link.handle, cause));
        }
        self.slots.fill(session);
        Ok(connection)
    }

    /// Ends the connection in `slot`, if there is one.
    #[cold]
    pub(super) fn release(&mut self, slot: usize, cause: Error, handler: &mut impl Handler<F>) {
        let Some(session) = self.slots.vacate(slot) else { return };
        let device = self.fabric.device(Some(&session.link.handle));
        let cause = self.fabric.close(session.link.handle, session.doom.err().map_or(cause, Error::from));
        self.counters.connection_errors += u64::from(!cause.is_goodbye());
        if self.slots.is_empty() {
            self.next_sweep = NEVER;
        }
        let peer = Peer { connection: session.connection, address: session.address, device: &device };
        handler.change(Control(self), peer, Change::Disconnected(cause));
    }

    /// After a timeout of silence, drops a classic client and probes a framed one. After another,
    /// drops that too.
    #[cold]
    pub(super) fn sweep(&mut self, now: u64) {
        self.next_sweep = now + self.timeout / u64::from(SWEEPS);
        for slot in self.slots.all() {
            let Some(session) = self.slots.get(slot) else { continue };
            session.silence = session.silence.saturating_add(1);
            if session.silence > if session.classic { SWEEPS } else { 2 * SWEEPS } {
                session.doom = session.doom.and(Err(&Error::Timeout));
            }
            session.wants_probe |= session.silence == SWEEPS + 1;
            if session.is_ready() {
                self.slots.wake(slot);
            }
        }
    }
}
