//! A client's connection: setting it up, sending and receiving on it, and ending it.

use super::Client;
use super::window::{Draft, Sealed};
use crate::fabric::{Completion, Event, Fabric, NEVER, Remote, Step, Work};
use crate::protocol::link::{Id, Link};
use crate::wire::classic;
use crate::wire::handshake::{self, MIN_MESSAGE, Terms};
use crate::{Error, Result};

/// The pause between tries at an address or route that does not resolve.
const RETRY: u64 = 100_000_000;

/// Time for a classic server to post its receive. A notify that beats it is sent again after 655 ms.
const GRACE: u64 = 3_000_000;

/// The registered bytes of a classic exchange: the operands, then the sum.
pub const CLASSIC_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Closed,
    /// Between tries at resolving.
    Pausing,
    Resolving,
    Connecting,
    /// Framed and connected.
    Open,
    /// Classic: connected, with its one sum still to send.
    Unused,
    /// Classic: waiting for the sum.
    Asked,
    /// Classic: waiting until the server has seen our goodbye. A connect before that kills it.
    Leaving,
    /// Classic: between connections.
    Parked,
}

/// What the server turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Unknown,
    Classic,
    Framed,
}

impl<F: Fabric> Client<F> {
    /// Does what is due, and is true if anything was. If nothing was, a blocking turn spins or sleeps.
    #[inline(never)]
    pub(super) fn turn(&mut self, blocking: bool) -> bool {
        let now = self.pace.enter(&mut self.fabric, blocking);
        let mut busy = false;
        loop {
            // Completions come first, so that a reply that came before a disconnect counts.
            let event = self.fabric.event();
            while let Some(completion) = self.fabric.completion() {
                if let Err(&cause) = self.on_completion(completion) {
                    self.end(cause);
                }
                busy = true;
            }
            let Some((_, event)) = event else { break };
            self.attempt(|client| client.on_event(event));
            busy = true;
        }
        let alarm = self.alarm();
        if now >= alarm {
            self.attempt(|client| client.on_alarm(now));
            busy = true;
        }
        if self.state != State::Open {
            busy |= self.advance();
        }
        match self.state {
            _ if !blocking => {}
            _ if busy => self.pace.worked(),
            State::Open | State::Asked => self.pace.idle(&mut self.fabric, now, alarm),
            _ => self.pace.sleep(&mut self.fabric, now, alarm),
        }
        busy
    }

    /// When a deadline or a pause next ends.
    #[inline]
    pub(super) fn alarm(&self) -> u64 {
        self.window.deadline().min(self.deadline).min(self.pause_until)
    }

    #[inline]
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result) {
        if let Err(cause) = step(self) {
            self.end(cause);
        }
    }

    /// Closes the connection and fails what is in flight.
    #[cold]
    pub(super) fn end(&mut self, cause: Error) {
        let cause = self.drop_link(cause, State::Closed);
        if let Some(draft) = self.window.take_filling() {
            self.counters.requests += u64::from(draft.requests);
            self.window.seal(draft);
        }
        self.window.abandon();
        (self.cause, self.deadline, self.closing) = (cause, NEVER, false);
        self.counters.connection_errors += u64::from(!cause.is_goodbye());
    }

    fn drop_link(&mut self, cause: Error, next: State) -> Error {
        (self.state, self.pause_until) = (next, NEVER);
        self.link.take().map_or(cause, |link| self.fabric.close(link.handle, cause))
    }

    fn start_deadline(&mut self) {
        self.deadline = self.fabric.now() + self.timeout;
    }

    /// Starts a connection to the peer.
    pub(super) fn dial(&mut self) -> Result {
        self.start_deadline();
        self.resolve()
    }

    fn resolve(&mut self) -> Result {
        (self.state, self.pause_until) = (State::Resolving, NEVER);
        self.generation = self.generation.wrapping_add(1);
        match self.fabric.resolve(self.peer, &self.queues) {
            Ok(handle) => self.link = Some(Link::new(handle, 0, self.generation, &self.queues)),
            Err(cause) => return self.on_ended(cause),
        }
        Ok(())
    }

    #[cold]
    fn on_event(&mut self, event: Event<F::Link>) -> Result {
        let Some(link) = &mut self.link else { return Ok(()) };
        if self.state == State::Resolving {
            self.device = self.fabric.device(Some(&link.handle));
        }
        match (event, self.state) {
            (Event::Resolved, State::Resolving) => {
                // Replies to earlier sums may wait to be polled while a classic client reconnects.
                let local = if self.wire == Wire::Classic { self.classic } else { self.registered };
                link.open(&mut self.fabric, local, None)?;
                let offer = Terms { immediate: link.grant.immediate, ..self.most }.encode();
                self.state = State::Connecting;
                self.fabric.connect(&mut link.handle, if self.wire == Wire::Classic { &[] } else { &offer })
            }
            (Event::Accepted(private), State::Connecting) => self.on_accepted(&private),
            (Event::Rejected(private), _) => Err(handshake::refused(&private)),
            (Event::Ended(cause), _) => self.on_ended(cause),
            (Event::Moved, _) => Err(Error::DeviceLost),
            (Event::Request(stray, ..), _) => {
                self.fabric.close(stray, Error::Refused);
                Ok(())
            }
            (Event::Resolved | Event::Accepted(_) | Event::Stop, _) => Ok(()),
        }
    }

    fn on_accepted(&mut self, private: &[u8]) -> Result {
        let Some(link) = &mut self.link else { return Ok(()) };
        self.remote = classic::buffer(private).ok_or(Error::Protocol("an accept with no buffer"))?;
        let answer = Terms::decode(private.get(classic::ACCEPT..).unwrap_or_default())?;
        let offer = Terms { immediate: link.grant.immediate, ..self.most };
        if answer.is_some_and(|terms| self.wire == Wire::Classic || terms.meet(offer) != terms) {
            return Err(Error::Protocol("an answer beyond the offer"));
        }
        self.fabric.establish(&mut link.handle)?;
        if answer.is_some() && !link.grant.immediate {
            // On iWARP the server may not probe us until we have sent something.
            link.probe(&mut self.fabric, self.classic, false)?;
        }
        if self.wire == Wire::Unknown {
            self.wire = if answer.is_some() { Wire::Framed } else { Wire::Classic };
            self.terms = answer.unwrap_or(Terms { frames: 1, message: MIN_MESSAGE, immediate: false });
            self.window.reset(self.terms);
        }
        self.state = if answer.is_some() { State::Open } else { State::Unused };
        self.deadline = NEVER;
        if answer.is_none() {
            self.pause_until = self.fabric.now() + GRACE;
        }
        self.counters.connections += 1;
        if self.closing && answer.is_some() { Err(Error::Closed) } else { Ok(()) }
    }

    fn on_ended(&mut self, cause: Error) -> Result {
        match (self.state, cause) {
            (State::Resolving, Error::Unreachable) | (State::Connecting, Error::Stale) => {
                self.drop_link(cause, State::Pausing);
                self.pause_until = self.fabric.now() + RETRY;
            }
            (State::Leaving, _) | (State::Unused, Error::Disconnected) => {
                self.deadline = NEVER;
                self.drop_link(cause, State::Parked);
            }
            _ => return Err(cause),
        }
        Ok(())
    }

    #[cold]
    fn on_alarm(&mut self, now: u64) -> Result {
        let late = now >= self.deadline.min(self.window.deadline());
        match self.state {
            State::Pausing if !late => self.resolve(),
            State::Unused if !late => {
                self.pause_until = NEVER;
                Ok(())
            }
            State::Pausing | State::Resolving => Err(Error::Unreachable),
            State::Leaving if now < self.window.deadline() => self.on_ended(Error::Timeout),
            _ => Err(Error::Timeout),
        }
    }

    /// Takes the step that a waiting classic sum, or a wish to close, calls for. True if it did.
    #[cold]
    pub(super) fn advance(&mut self) -> bool {
        let sum = if self.wire == Wire::Classic { self.window.lone_sum() } else { None };
        match self.state {
            State::Unused if self.pause_until != NEVER => return false,
            // The original server waits for ever on a client that leaves without a sum.
            State::Unused if sum.is_some() || self.closing => self.attempt(|client| client.ask(sum)),
            State::Open | State::Parked | State::Pausing | State::Resolving if self.closing => {
                self.end(Error::Closed);
            }
            State::Parked if sum.is_some() => self.attempt(Self::dial),
            _ => return false,
        }
        true
    }

    /// Sends a classic connection's sum, or 0 + 0.
    #[allow(unsafe_code)]
    fn ask(&mut self, sum: Option<(u32, u32)>) -> Result {
        let Some(link) = &mut self.link else { return Ok(()) };
        let ((a, b), operands) = (sum.unwrap_or_default(), self.classic.part(0, 8));
        // SAFETY: the link wiped these bytes, and has posted nothing yet.
        unsafe { operands.bytes_mut() }.copy_from_slice(&classic::request(a, b));
        link.receive(&mut self.fabric, 0, self.classic.part(8, 4))?;
        let (write, send) = (Some((operands, self.remote)), Some(operands.part(4, 1)));
        link.post(&mut self.fabric, 0, Work { write, send, ..Work::default() })?;
        self.state = State::Asked;
        self.start_deadline();
        Ok(())
    }

    /// Sends the filling frame, if there is one.
    #[inline]
    pub(super) fn flush(&mut self) {
        if let Some(draft) = self.window.take_filling() {
            self.send(draft);
        }
    }

    #[inline(never)]
    pub(super) fn send(&mut self, draft: Draft) {
        let Sealed { label, span, reply } = self.window.seal(draft);
        self.counters.frames += 1;
        self.counters.requests += u64::from(draft.requests);
        self.counters.bytes_sent += span.size() as u64;
        let (index, mut result) = (draft.index(), Ok(()));
        if let (State::Open, Some(link)) = (self.state, &mut self.link) {
            let offset = label.buffer() * self.window.frame_size();
            let to = Remote { address: self.remote.address.wrapping_add(offset as u64), ..self.remote };
            let work = Work {
                write: Some((span, to)),
                immediate: self.terms.immediate.then_some(label.0),
                send: (!self.terms.immediate).then(|| span.first(4)),
                ..Work::default()
            };
            result = (link.receive(&mut self.fabric, reply.0, reply.1))
                .and_then(|()| link.post(&mut self.fabric, index, work));
        }
        // The clock is read after the post, so a process stopped in between misses no deadline.
        self.window.set_deadline(index, self.fabric.now() + self.timeout);
        match result {
            Err(&cause) => self.end(cause),
            Ok(()) if self.state != State::Open => _ = self.advance(),
            Ok(()) => {}
        }
    }

    #[inline]
    fn on_completion(&mut self, completion: Completion) -> Step {
        let id = Id::unpack(completion.id);
        let Some(link) = self.link.as_mut().filter(|link| link.owns(id)) else { return Ok(()) };
        if self.state != State::Open {
            return self.on_classic_completion(id, completion);
        }
        completion.error.map_or(Ok(()), Err)?;
        // A frame flies until both its reply and its signal have come. So when the window is full,
        // a completion is always still to come.
        let index = if id.entries > 0 {
            link.sent(id);
            id.buffer.into()
        } else if completion.immediate.is_some() {
            return Err(&Error::Protocol("a write in place of a reply"));
        } else {
            self.counters.bytes_received += u64::from(completion.length);
            self.window.land(id.buffer.into(), completion.length as usize)?
        };
        if !link.busy.has(index) {
            self.window.finish(index);
        }
        Ok(())
    }

    #[cold]
    fn on_classic_completion(&mut self, id: Id, completion: Completion) -> Step {
        let (State::Asked, Some(link)) = (self.state, &mut self.link) else { return Ok(()) };
        completion.error.map_or(Ok(()), Err)?;
        if id.entries > 0 {
            return Ok(());
        }
        if completion.length != 4 || completion.immediate.is_some() {
            return Err(&Error::Protocol("a sum that is not four bytes"));
        }
        let mut sum = [0; 4];
        self.classic.snapshot(8, &mut sum);
        self.counters.bytes_received += 4;
        self.window.land_lone_sum(u32::from_be_bytes(sum));
        self.fabric.disconnect(&mut link.handle);
        self.state = State::Leaving;
        self.start_deadline();
        Ok(())
    }
}
