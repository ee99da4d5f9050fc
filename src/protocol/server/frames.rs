//! The server's table of one client's frames. Every change of a frame's state is in this file.
//!
//! A frame is a request buffer and the reply buffer of the same number. The client's device can write the
//! request buffer in any state, so no reference ever covers it. The server copies from it, and a
//! keeper or a handler with `in_place` gets it as [`Exposed`](crate::Exposed).

use crate::Error;
use crate::fabric::Step;
use crate::memory::Table;
use crate::protocol::list::{List, Listed, Next};
use crate::wire::frame::Label;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// The client may write a new frame. The device may still be reading the last reply.
    Free,
    /// It waits for its turn, and for the device to finish with the last reply. Nobody writes its reply buffer.
    Notified,
    /// Its requests are being given to the handler. The server and the handler write its reply buffer,
    /// except for the records of kept requests.
    Serving,
    /// Some of its requests were deferred or kept. A deferred request's record is written by the reply, on
    /// the server's thread. A kept one's belongs to its keeper, on any thread. Nobody touches the rest.
    Waiting,
    /// Its reply is complete, and waits for a send entry. Only the server touches its reply buffer.
    Ready,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub state: State,
    pub label: Label,
    /// Names it in tickets; never 0.
    pub serial: u32,
    /// The end of its reply's last record, once it is served. Before that, of the last deferred one.
    pub length: u32,
    /// Its deferred requests that have no reply yet.
    deferred: u32,
    /// Whether keepers hold it. They give it back through the [`Handover`](super::handover::Handover).
    kept: bool,
    /// Whether any request was answered late, so that its reply may not fill the room kept for it.
    pub has_gaps: bool,
    pub cancelled: bool,
    /// Whether the device is still reading the last reply.
    sending: bool,
    next: Next,
}

impl Listed for Frame {
    fn next(&mut self) -> &mut Next {
        &mut self.next
    }
}

const FREE: Frame = Frame {
    state: State::Free,
    label: Label(0),
    serial: 0,
    length: 0,
    deferred: 0,
    kept: false,
    has_gaps: false,
    cancelled: false,
    sending: false,
    next: Next::NONE,
};

pub struct Frames {
    table: Table<Frame>,
    notified: List,
    ready: List,
    /// The serial number that the client's next label must have.
    next_label: u32,
    last_serial: u32,
    /// Frames that are serving, waiting or ready.
    unanswered: usize,
}

impl core::ops::Index<usize> for Frames {
    type Output = Frame;

    fn index(&self, buffer: usize) -> &Frame {
        &self.table[buffer]
    }
}

impl Frames {
    /// Starts a connection with `count` free frames.
    pub fn new(mut table: Table<Frame>, count: usize, generation: u32) -> Self {
        table.refill(FREE, count);
        // Connections start far apart, so a ticket that is given another's name still matches nothing.
        let last_serial = generation.wrapping_mul(0x9e37_79b1);
        Self { table, notified: List::EMPTY, ready: List::EMPTY, next_label: 0, last_serial, unanswered: 0 }
    }

    pub fn into_table(self) -> Table<Frame> {
        self.table
    }

    pub fn all(&self) -> &[Frame] {
        &self.table
    }

    /// The label that a classic client, which sends none, would give its next frame.
    pub fn classic_label(&self) -> Label {
        Label::new(self.next_label, 0)
    }

    /// Free to notified.
    pub fn notify(&mut self, label: Label) -> Step {
        let buffer = label.buffer();
        let is_next = label == Label::new(self.next_label, buffer);
        let frame = self.table.get_mut(buffer).filter(|frame| is_next && frame.state == State::Free);
        let frame = frame.ok_or(&Error::Protocol("a notify outside the window"))?;
        *frame = Frame { state: State::Notified, label, sending: frame.sending, ..FREE };
        self.notified.push_back(&mut self.table, buffer);
        self.next_label = self.next_label.wrapping_add(1);
        Ok(())
    }

    /// Forgets a frame's deferred requests, so that it is ready unless it is kept. False if the cancel
    /// has crossed the frame's reply.
    pub fn cancel(&mut self, label: Label) -> bool {
        let frame = self.table.get_mut(label.buffer());
        let Some(frame) = frame.filter(|frame| frame.label == label && frame.state != State::Free) else {
            return false;
        };
        (frame.cancelled, frame.deferred) = (true, 0);
        self.settle(label.buffer());
        true
    }

    /// The frame to serve next.
    pub fn servable(&self) -> Option<usize> {
        self.notified.first().filter(|&buffer| !self.table[buffer].sending)
    }

    /// Notified to serving, for the [`Self::servable`] frame.
    pub fn begin(&mut self) -> Option<usize> {
        let buffer = self.notified.pop_front(&mut self.table)?;
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let frame = &mut self.table[buffer];
        (frame.state, frame.serial) = (State::Serving, self.last_serial);
        self.unanswered += 1;
        Some(buffer)
    }

    /// Notes a request that is answered late, whose record ends at `end`.
    pub fn postpone(&mut self, buffer: usize, end: usize, deferred: bool) {
        let frame = &mut self.table[buffer];
        (frame.length, frame.has_gaps) = (end as u32, true);
        frame.deferred += u32::from(deferred);
    }

    /// Serving to waiting, or to ready.
    pub fn served(&mut self, buffer: usize, length: usize, kept: bool) {
        let frame = &mut self.table[buffer];
        (frame.state, frame.length, frame.kept) = (State::Waiting, length as u32, kept);
        self.settle(buffer);
    }

    /// The frame with this serial number, if it has deferred requests or is still being served.
    pub fn open_to_replies(&self, buffer: usize, serial: u32) -> Option<&Frame> {
        let frame = self.table.get(buffer).filter(|frame| frame.serial == serial && !frame.cancelled)?;
        matches!(frame.state, State::Serving | State::Waiting).then_some(frame)
    }

    /// Notes the reply to a deferred request.
    pub fn replied(&mut self, buffer: usize) {
        self.table[buffer].deferred = self.table[buffer].deferred.saturating_sub(1);
        self.settle(buffer);
    }

    /// Notes that the last keeper has finished.
    pub fn returned(&mut self, buffer: usize) {
        self.table[buffer].kept = false;
        self.settle(buffer);
    }

    /// Waiting to ready, once nothing is left to wait for.
    fn settle(&mut self, buffer: usize) {
        let frame = &mut self.table[buffer];
        if frame.state == State::Waiting && frame.deferred == 0 && !frame.kept {
            frame.state = State::Ready;
            self.ready.push_back(&mut self.table, buffer);
        }
    }

    pub fn any_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Ready to free, for the oldest. The caller posts its reply.
    pub fn take_ready(&mut self) -> Option<usize> {
        let buffer = self.ready.pop_front(&mut self.table)?;
        self.table[buffer].state = State::Free;
        self.unanswered -= 1;
        Some(buffer)
    }

    /// Notes whether the device is reading the frame's reply buffer.
    pub fn set_sending(&mut self, buffer: usize, sending: bool) {
        self.table[buffer].sending = sending;
    }

    /// Whether a frame that a handler may have seen has no reply yet.
    pub fn any_unanswered(&self) -> bool {
        self.unanswered > 0
    }
}

impl Frame {
    pub fn is_kept(&self) -> bool {
        self.kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LABEL: Label = Label(1);

    fn serving() -> Frames {
        let mut frames = Frames::new(Table::new(&mut crate::memory::for_test(256), 2).unwrap(), 2, 0);
        frames.notify(LABEL).unwrap();
        assert_eq!(frames.begin(), Some(1));
        frames
    }

    #[test]
    fn a_frame_is_ready_after_its_deferred_and_its_kept_requests() {
        let mut frames = serving();
        frames.postpone(1, 16, true);
        frames.served(1, 32, true);
        frames.replied(1);
        assert!(!frames.any_ready());
        frames.returned(1);
        assert_eq!(frames.take_ready(), Some(1));
    }

    #[test]
    fn a_cancel_readies_a_frame_unless_it_is_kept() {
        for kept in [false, true] {
            let mut frames = serving();
            frames.postpone(1, 16, true);
            frames.served(1, 32, kept);
            assert!(!frames.cancel(Label::new(1, 1)) && frames.cancel(LABEL));
            assert_eq!(frames.any_ready(), !kept);
            assert!(frames.open_to_replies(1, 1).is_none());
        }
    }

    #[test]
    fn a_frame_waits_for_the_device_to_finish_with_the_last_reply() {
        let mut frames = serving();
        assert!(frames.notify(Label::new(1, 1)).is_err());
        frames.served(1, 16, false);
        frames.take_ready();
        frames.set_sending(1, true);
        frames.notify(Label::new(1, 1)).unwrap();
        assert_eq!(frames.servable(), None);
        frames.set_sending(1, false);
        assert_eq!(frames.servable(), Some(1));
    }
}
