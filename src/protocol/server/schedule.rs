//! The order in which a server works.
//!
//! **Every client with something to do stands in one line, does one step at its turn, and then goes behind
//! all who came meanwhile.** A step serves one frame, or posts one late reply, probe or goodbye, or wipes
//! one piece of a newcomer's buffers and after the last accepts it, or closes the connection. Between any
//! two steps the server takes in the news, which puts clients in the line and does none of their work.

use super::session::{Phase, Task};
use super::{Handler, Server, Stage};
use crate::fabric::{Event, Fabric, LISTENER};
use crate::protocol::link::Id;
use crate::protocol::pulse::{CHECKS, Patience, Pulse};
use crate::protocol::time::Instant;
use crate::{Error, Result};

/// The most connection events between two steps, so that a flood of connects cannot stop the line.
const EVENTS_A_TURN: usize = 16;

/// A client that has been quiet for a timeout is probed, and has another to answer.
const PATIENCE: Patience = Patience { before_probe: CHECKS, after_probe: CHECKS };

/// What a turn found.
pub enum Turn {
    /// Something, and more is waiting.
    More,
    /// Something, and that was all.
    Last,
    /// Nothing, at this time.
    Idle(Instant),
}

impl<F: Fabric> Server<F> {
    /// Takes in the news, and does one step. Fails only if the listener is lost.
    pub(super) fn turn(&mut self, handler: &mut impl Handler<F>) -> Result<Turn> {
        let mut busy = self.take_completions() | self.take_returned();
        if let Some(slot) = self.last_served.take() {
            if core::mem::take(&mut self.in_step) {
                self.fail(slot, Error::State("the handler panicked while it served this client; see its message"));
            }
            self.slots.wake(slot);
        }
        if let Some(slot) = self.slots.next_in_line() {
            // It stays out of the line until those who came during its step are in.
            (self.last_served, self.in_step) = (Some(slot), true);
            self.step(slot, handler);
            self.last_served = self.slots.get(slot).and_then(|session| session.task()).map(|_| slot);
            self.in_step = false;
            busy = true;
        }

        let now = if busy { Instant::roughly_now(&self.fabric) } else { Instant::now(&self.fabric) };
        self.pace.glance(&mut self.fabric, now);
        busy |= self.take_events(handler)?;
        if now >= self.next_check {
            self.check_pulses();
        }
        if let Stage::Draining { deadline } = self.stage {
            busy |= self.advance_drain(now >= deadline, handler);
        }
        Ok(match (self.has_work(), busy) {
            (true, _) => Turn::More,
            (false, true) => Turn::Last,
            (false, false) => Turn::Idle(now),
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.slots.any_in_line() || self.last_served.is_some() || self.unread_events
    }

    /// When the server next has work without news.
    pub(super) fn alarm(&self) -> Instant {
        let next_check = if self.slots.any_taken() { self.next_check } else { Instant::NEVER };
        match self.stage {
            Stage::Draining { .. } if !self.slots.any_taken() && !self.slots.any_held() => Instant::AT_ONCE,
            Stage::Draining { deadline } => next_check.min(deadline),
            _ => next_check,
        }
    }

    fn step(&mut self, slot: usize, handler: &mut impl Handler<F>) {
        let Some(session) = self.slots.get(slot) else { return };
        let result = match session.task() {
            Some(Task::Serve) => self.serve_frame(slot, handler),
            Some(Task::Reply) => session.post_reply(&mut self.fabric, &self.handover, &mut self.counters),
            Some(Task::Probe) => session.link.probe(&mut self.fabric, session.local),
            Some(Task::Goodbye) => session.post_goodbye(&mut self.fabric),
            Some(Task::Join) => return self.join(slot, handler),
            Some(Task::Close) => return self.close(slot, Error::Closed, handler),
            None => Ok(()),
        };
        if let Err(&cause) = result {
            self.fail(slot, cause);
        }
    }

    /// Has the connection in `slot` closed at its next turn.
    pub(super) fn fail(&mut self, slot: usize, cause: Error) {
        if let Some(session) = self.slots.get(slot) {
            session.fail(cause);
            self.wake(slot);
        }
    }

    /// Puts a slot in the line, if it has something to do. The last one served waits for the next turn.
    pub(super) fn wake(&mut self, slot: usize) {
        if self.last_served != Some(slot) {
            self.slots.wake(slot);
        }
    }

    /// Empties the completion queues. This ends, as it posts nothing but a receive for a hello.
    fn take_completions(&mut self) -> bool {
        let mut any = false;
        while let Some(completion) = self.fabric.completion() {
            let id = Id(completion.id);
            if let Some(session) = self.slots.get(id.slot().into())
                && session.link.owns(id)
                && session.is_live()
            {
                if let Err(&cause) = session.on_completion(&mut self.fabric, id, completion, &self.handover) {
                    session.fail(cause);
                }
                self.wake(id.slot().into());
            }
            any = true;
        }
        any
    }

    /// Takes the frames that keepers have finished.
    fn take_returned(&mut self) -> bool {
        let handover = self.handover;
        handover.take_returned(|slot, buffer, errors| {
            self.counters.request_errors += u64::from(errors);
            match self.slots.get(slot) {
                Some(session) => session.frames.returned(buffer),
                None => self.slots.release_frames(slot, 1),
            }
            self.wake(slot);
        })
    }

    fn take_events(&mut self, handler: &mut impl Handler<F>) -> Result<bool> {
        for count in 0..EVENTS_A_TURN {
            let event = self.fabric.event();
            self.unread_events = event.is_some();
            let Some((slot, event)) = event else { return Ok(count > 0) };
            // What the device reported before the event comes first, as it tells the cause better.
            self.take_completions();
            self.on_event(slot, event, handler)?;
        }
        Ok(true)
    }

    #[cold]
    fn on_event(&mut self, slot: u16, event: Event<F::Link>, handler: &mut impl Handler<F>) -> Result {
        match (slot, event, self.stage) {
            (_, Event::Request(link, address, private), _) => self.on_request(link, address, &private, handler),
            (_, Event::Stop, _) => self.stopping = true,
            (LISTENER, Event::Ended(cause), Stage::Listening(_)) => {
                self.stage = Stage::Idle;
                return Err(cause);
            }
            (LISTENER, Event::Moved, Stage::Listening(address)) => {
                self.stage = Stage::Idle;
                return self.listen(address);
            }
            (_, Event::Ended(cause), _) => self.fail(slot.into(), cause),
            (_, Event::Moved, _) => self.fail(slot.into(), Error::DeviceLost),
            (_, Event::Rejected(_), _) => self.fail(slot.into(), Error::Disconnected),
            // A connection is served from its accept on: a request may overtake this news.
            (_, Event::Resolved | Event::Accepted(_), _) => {}
        }
        Ok(())
    }

    /// Has the checks run, now that there is a client.
    pub(super) fn start_checks(&mut self) {
        if self.next_check == Instant::NEVER {
            self.next_check = Instant::now(&self.fabric) + self.timeout / CHECKS;
        }
    }

    /// Counts a check of every client. A classic one cannot be probed, so its silence alone ends it.
    #[cold]
    fn check_pulses(&mut self) {
        self.next_check = Instant::NEVER;
        for slot in self.slots.indices() {
            let Some(session) = self.slots.get(slot).filter(|session| session.is_live()) else { continue };
            let backlog = session.link.backlog(session.agreed.reply_frame());
            let is_dead = session.link.pulse.check(PATIENCE, backlog).is_err();
            if session.phase == Phase::Parting && session.link.pulse == Pulse::ProbeDue {
                // Its goodbye serves as the probe.
                session.link.pulse.probed();
            }
            if is_dead || session.classic && session.link.pulse == Pulse::ProbeDue {
                session.fail(Error::Timeout);
            }
            self.wake(slot);
            self.start_checks();
        }
    }

    /// Ends the drain if nothing is left, or if it is too `late`. True if it did.
    #[cold]
    fn advance_drain(&mut self, late: bool, handler: &mut impl Handler<F>) -> bool {
        let is_over = late || !self.slots.any_taken() && !self.slots.any_held();
        if is_over {
            self.stage = Stage::Drained;
            self.disconnect_all(handler);
        }
        is_over
    }
}
