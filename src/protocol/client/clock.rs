//! The client's deadlines and probes, and its waits.

use super::Client;
use super::connection::Connection;
use super::frames::{Failure, State};
use crate::protocol::pulse::{CHECKS, Patience, Pulse};
use crate::protocol::time::{Duration, Instant};
use crate::{Error, Fabric, Options, Result};

/// While frames are out, a server that is quiet for a whole check is probed, and one that has been quiet
/// for a timeout is dead.
const PATIENCE: Patience = Patience { before_probe: 1, after_probe: CHECKS - 1 };

/// A look for events that takes this long was spent on loading drivers or off the CPU.
const HELD_UP: Duration = Duration::from_millis(1);

pub struct Clock {
    pub timeout: Duration,
    /// A frame that was posted, and whose timeout starts at the next reading of the clock. A reply that
    /// is there at the first look so costs no reading.
    pub untimed: Option<usize>,
    last_check: Instant,
    /// The server's device has answered since this time.
    alive_since: Instant,
}

impl Clock {
    pub fn new(options: &Options) -> Self {
        let timeout = Duration::from_millis(options.timeout_ms);
        Self { timeout, untimed: None, last_check: Instant::AT_ONCE, alive_since: Instant::AT_ONCE }
    }

    fn next_check(&self) -> Instant {
        self.last_check + self.timeout / CHECKS
    }

    /// Starts the checks of a new connection.
    pub fn restart(&mut self, now: Instant) {
        (self.last_check, self.alive_since) = (now, Instant::AT_ONCE);
    }
}

impl<F: Fabric> Client<F> {
    /// Starts the timeout of a frame that has just been posted. The clock is read after the post, so a
    /// process that is stopped in between misses no deadline.
    pub(super) fn start_timeout(&mut self, index: usize) {
        if self.frames[index].alone {
            return;
        }
        if self.clock.untimed.is_some_and(|earlier| earlier != index && self.is_untimed(earlier)) {
            let now = self.read_clock();
            self.frames.set_deadline(index, now + self.clock.timeout);
        } else {
            self.frames.set_deadline(index, Instant::NEVER);
            self.clock.untimed = Some(index);
        }
    }

    /// Starts the timeouts of frames that wait for a send entry, which only the server's device can free.
    #[cold]
    pub(super) fn start_timeouts_of_queued(&mut self) {
        let deadline = self.read_clock() + self.clock.timeout;
        for index in self.frames.indices() {
            if self.frames[index].state == State::Queued && self.is_untimed(index) {
                self.frames.set_deadline(index, deadline);
            }
        }
    }

    fn is_untimed(&self, index: usize) -> bool {
        let frame = &self.frames[index];
        matches!(frame.state, State::Queued | State::Flying { .. }) && !frame.alone && frame.deadline == Instant::NEVER
    }

    fn read_clock(&mut self) -> Instant {
        let now = Instant::now(&self.fabric);
        if let Some(index) = self.clock.untimed.take().filter(|&index| self.is_untimed(index)) {
            self.frames.set_deadline(index, now + self.clock.timeout);
        }
        now
    }

    /// Ends a frame's requests without their reply. A server that takes no cancel has one more timeout
    /// to give the frame back.
    pub(super) fn give_up(&mut self, index: usize, why: Failure) {
        if !matches!(self.frames[index].state, State::Queued | State::Flying { .. }) {
            return;
        }
        self.frames.give_up(index, why, self.agreed.cancel);
        let deadline = if self.agreed.cancel { Instant::NEVER } else { self.read_clock() + self.clock.timeout };
        self.frames.set_deadline(index, deadline);
        self.send();
    }

    /// When a deadline, a pause or a check is next due, at the earliest.
    fn alarm(&self) -> Instant {
        match self.connection {
            _ if !self.frames.any_out() => self.connection.alarm(),
            Connection::Open(_) => self.frames.alarm().min(self.clock.next_check()),
            _ => self.frames.alarm().min(self.connection.alarm()),
        }
    }

    /// Takes connection events, and does what the time calls for. Gives the time if there was nothing to do.
    pub(super) fn take_events_and_alarms(&mut self) -> Option<Instant> {
        let mut now = self.read_clock();
        self.pace.glance(&mut self.fabric, now);
        let mut busy = false;
        while let Some((_, event)) = self.fabric.event() {
            // Completions come first, so that a reply that came before a disconnect counts.
            self.take_completions();
            self.on_event(event);
            busy = true;
        }
        if !matches!(self.connection, Connection::Open(_)) {
            let before = core::mem::replace(&mut now, self.read_clock());
            if !busy && now - before >= HELD_UP {
                self.connection.postpone(now - before);
            }
        }
        if now >= self.alarm() {
            // A process that was stopped first takes the answers that came meanwhile.
            self.take_completions();
            if let Err(cause) = self.on_frame_alarm(now) {
                self.fail(cause);
            }
            self.on_connection_alarm(now);
            busy = true;
        }
        busy |= self.advance();
        (!busy).then_some(now)
    }

    #[cold]
    fn on_frame_alarm(&mut self, now: Instant) -> Result {
        while let Some(index) = self.frames.overdue(now) {
            let frame = self.frames[index];
            match frame.state {
                State::Queued | State::Flying { .. } if frame.alone => self.give_up(index, Failure::Deadline),
                _ if self.connection.is_resolving() => return Err(Error::Unreachable),
                _ if self.clock.alive_since + self.clock.timeout >= frame.deadline => return Err(Error::Unanswered),
                _ => return Err(Error::Timeout),
            }
        }
        let Connection::Open(link) = &mut self.connection else { return Ok(()) };
        if !self.frames.any_out() || now < self.clock.next_check() {
            return Ok(());
        }
        if link.pulse == Pulse::HEARD {
            self.clock.alive_since = self.clock.last_check;
        }
        self.clock.last_check = now;
        link.pulse.check(PATIENCE, link.backlog(self.agreed.request_frame()))?;
        if link.pulse == Pulse::ProbeDue {
            link.probe(&mut self.fabric, self.layout.classic)?;
        }
        Ok(())
    }

    /// Works, spins and sleeps until `done`. What `done` waits for has a deadline of its own.
    pub(super) fn wait_for(&mut self, done: impl FnMut(&mut Self) -> bool) {
        self.wait_until(Instant::NEVER, done);
    }

    /// Works, spins and sleeps until `done`, or until `limit`.
    pub(super) fn wait_until(&mut self, limit: Instant, mut done: impl FnMut(&mut Self) -> bool) {
        loop {
            let heard = self.take_completions();
            if heard {
                self.pace.worked();
            }
            if done(self) {
                return;
            }
            let Some(now) = self.take_events_and_alarms() else {
                self.pace.worked();
                continue;
            };
            if now >= limit {
                return;
            }
            if !heard && (!self.connection.expects_reply() || self.pace.idled(now)) {
                let alarm = self.alarm().min(limit);
                self.pace.sleep(&mut self.fabric, now, alarm);
            }
        }
    }

    /// Ends a public call: every frame that is out has its deadline, and the descriptor is right.
    pub(super) fn end_call(&mut self) {
        if self.clock.untimed.is_some() || self.pace.watched {
            self.set_alarms();
        }
    }

    #[inline(never)]
    fn set_alarms(&mut self) {
        if self.clock.untimed.is_some_and(|index| self.is_untimed(index)) {
            self.read_clock();
        }
        self.clock.untimed = None;
        if self.pace.watched {
            let filled = self.filling.as_ref().is_some_and(|draft| draft.requests > 0);
            let waits_for_poll = filled || self.frames.any_queued() && self.frames.replies.has_loans();
            let alarm = if waits_for_poll || self.has_completions() { Instant::AT_ONCE } else { self.alarm() };
            self.pace.set_descriptor(&mut self.fabric, alarm);
        }
    }
}
