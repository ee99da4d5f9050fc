//! What the time calls for: deadlines, timeouts and keepalive probes.
//!
//! A timeout is for a server that has stopped. So that of a frame starts again at each reply to an earlier frame, and
//! whenever the server reports that the transfer of this frame, or of an earlier one, makes progress.
//!
//! Posting a frame reads no clock. Its timeout starts when the client next looks for CM events or goes to sleep,
//! which a caller that waits for the frame has it do within a tick.

use super::Client;
use super::connection::ConnectionState;
use super::frame::{Frame, FrameState, Reason};
use super::layout::CANCEL;
use crate::error::{Error, FastResult};
use crate::fabric::Fabric;
use crate::protocol::keepalive::{Intervals, Keepalive};
use crate::protocol::time::{CHECKS, Due, Instant};
use crate::wire::frame::{Head, Label, MOVING, MOVING_PACKETS, QUESTION, REPORT};

/// While frames are out, a server that is quiet for a whole check is probed, and one that has been quiet
/// for a timeout is dead.
const KEEPALIVE: Intervals = Intervals { before_probe: 1, after_probe: CHECKS - 1 };

const LOAN_KEPT: Error = Error::Overdue(
    "the server still held a loan a whole timeout after its deadline or cancel, so the connection was ended to get it \
     back; have the server keep polling, and finish a request when sumrdma_wanted says that it is gone",
);

/// Whether the server has the timeout to reply to the frame, or else loses the connection.
fn has_timeout(frame: &Frame) -> bool {
    match frame.state {
        FrameState::Posted => frame.deadline.is_none(),
        FrameState::Recalled(_) => true,
        _ => false,
    }
}

impl<F: Fabric> Client<F> {
    /// When there is next something to do without news.
    #[inline(always)]
    pub(super) fn alarm(&self) -> Instant {
        match self.state {
            ConnectionState::Framed if self.window.any_out() => self.window.alarm.min(self.next_check),
            ConnectionState::Framed => Instant::NEVER,
            ConnectionState::Classic if self.window.any_out() => self.window.alarm.min(self.dialer.due.alarm()),
            _ => self.dialer.due.alarm(),
        }
    }

    /// Starts the timeouts that are not yet running, and again those behind which the server has made progress.
    pub(super) fn start_timeouts(&mut self) {
        if self.window.at_server() == 0 || !matches!(self.state, ConnectionState::Framed) {
            return;
        }
        let due = Due::after(Instant::now(&self.fabric), self.timeout);
        let progressed_from = core::mem::replace(&mut self.window.progressed_from, u64::MAX);
        for index in 0..self.params.frames {
            let frame = &self.window.frames[index];
            // Nothing extends the wait for a loan that was recalled, as that is part of the caller's deadline.
            let has_progressed = frame.serial >= progressed_from && frame.state == FrameState::Posted;
            if has_timeout(frame) && (frame.due.alarm() == Instant::NEVER || has_progressed) {
                self.window.set_due(index, due);
            }
        }
    }

    /// Starts the deadlines of frames that would have left now, if there had been room.
    #[cold]
    pub(super) fn start_queued_deadlines(&mut self) {
        let now = Instant::now(&self.fabric);
        for frame in self.window.frames.iter_mut().take(self.params.frames) {
            if let Frame { state: FrameState::Queued, deadline: Some(deadline), .. } = *frame {
                self.window.alarm = self.window.alarm.min(frame.due.no_later_than(now + deadline));
            }
        }
    }

    /// Gives up what has missed its deadline, and checks on the server.
    #[cold]
    #[inline(never)]
    pub(super) fn on_alarm(&mut self, now: Instant) {
        self.start_timeouts();
        let checked =
            self.end_overdue(now).and_then(|()| self.ask_for_progress()).and_then(|()| self.check_server(now));
        if let Err(&cause) = checked {
            self.fail(cause);
        }
        self.on_connection_alarm(now);
    }

    /// Ends the frames that are overdue, those that have been so for longest first.
    fn end_overdue(&mut self, now: Instant) -> FastResult {
        loop {
            let frames = self.window.frames.iter_mut().enumerate();
            let overdue =
                frames.filter_map(|(index, frame)| frame.due.is_over(now).then(|| (frame.due.alarm(), index)));
            let Some((_, index)) = overdue.min() else { break };
            let frame = &self.window.frames[index];
            match frame.state {
                _ if !has_timeout(frame) => self.window.give_up(index, Reason::Deadline),
                _ if !self.qp.has_arrived(frame.sq_position) => return Err(&Error::Undelivered),
                FrameState::Recalled(_) => return Err(&LOAN_KEPT),
                _ => return Err(&Error::Unanswered),
            }
        }
        self.window.alarm = self.window.frames.iter().map(|frame| frame.due.alarm()).min().unwrap_or(Instant::NEVER);
        self.start_timeouts();
        Ok(())
    }

    /// Asks which transfers make progress, if a frame is slow and may be waiting for one. The server answers when a
    /// chunk has completed, and until then there is no other question.
    fn ask_for_progress(&mut self) -> FastResult {
        let out = || self.window.frames.iter().filter(|frame| frame.is_at_server());
        let needs_report = out().any(|frame| frame.lends) && out().any(|frame| frame.due.has_waited());
        let may_ask = self.params.progress && !self.window.replies.awaits_report() && self.qp.has_room();
        if needs_report && may_ask && self.post_receives_now()? {
            self.window.replies.expect_report();
            self.qp.send(&mut self.fabric, self.control.span().part(CANCEL * self.params.frames, QUESTION))?;
        }
        Ok(())
    }

    /// Takes an intact frame at `offset` in a reply buffer that answers no request, and so must be that answer.
    #[cold]
    #[inline(never)]
    pub(super) fn on_report(&mut self, buffer: usize, offset: usize) -> FastResult {
        let window = &mut self.window;
        let bits = window.replies.get(buffer)[offset..].strip_prefix(&Head::reply(Label::REPORT, REPORT).encode());
        let Some(&bits) = bits.and_then(<[u8]>::first_chunk).filter(|_| window.replies.awaits_report()) else {
            return Err(self.params.blame(&Error::Protocol("a reply to no request")));
        };
        window.replies.on_report();
        let moving = u128::from_le_bytes(bits);
        for (index, frame) in window.frames[..self.params.frames].iter().enumerate() {
            if moving >> index & 1 != 0 && frame.is_at_server() && frame.lends {
                window.progressed_from = window.progressed_from.min(frame.serial);
            }
        }
        Ok(())
    }

    /// Probes a quiet server, and fails if it is dead.
    fn check_server(&mut self, now: Instant) -> FastResult {
        if now < self.next_check || !matches!(self.state, ConnectionState::Framed) {
            return Ok(());
        }
        self.next_check = now + self.timeout / CHECKS;
        let out = || self.window.frames.iter().filter(|frame| frame.is_at_server());
        let lent = out().map(Frame::loan_size).fold(0, usize::saturating_add);
        let moving = lent.min(if self.params.checksums { MOVING_PACKETS } else { MOVING });
        let slow = || out().filter(|frame| frame.due.has_waited());
        if let Err(silence) = self.qp.keepalive.check(KEEPALIVE, self.qp.backlog() + moving) {
            // This can come just before a frame's own timeout, and must then say the same.
            let is_lost = slow().any(|frame| !self.qp.has_arrived(frame.sq_position));
            return Err(if is_lost { &Error::Undelivered } else { silence });
        }
        // A probe also shows whether a frame that is slow has arrived, and so who is to blame for a miss.
        let needs_probe = self.qp.has_unsignalled() && slow().next().is_some();
        if self.qp.keepalive == Keepalive::ProbeDue {
            self.qp.keepalive.probed();
        } else if !needs_probe {
            return Ok(());
        }
        self.qp.probe(&mut self.fabric, self.control.span())
    }
}
