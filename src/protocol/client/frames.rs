//! The client's table of frames. Every change of a frame's state is in this file.
//!
//! A frame takes a request buffer when it begins, and gives it back once it is answered or has failed.
//! Each request buffer stands for the server's buffer of the same number, so a free one is a credit.

use super::replies::Replies;
use crate::Result;
use crate::memory::{Buffers, Memory, Table};
use crate::protocol::list::{List, Listed, Next};
use crate::protocol::time::Instant;
use crate::wire::frame::Label;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Not in use. It has no buffer.
    Free,
    /// Taking requests. The client writes its request buffer, and so does a caller with a reservation.
    Filling,
    /// Complete, and waiting for a reply buffer or a send entry. Nobody touches its request buffer
    /// until the client writes the head and posts it.
    Queued,
    /// Posted. The device and the client may read its request buffer, and nobody writes it. It stays
    /// here until it has a reply buffer that holds its reply, and the device has done reading.
    Flying { reply: Option<u8> },
    /// Posted, and given up. Its buffers are as for `Flying`, except that the reply is dropped unread.
    Abandoned { why: Failure, server: Told },
    /// Its reply waits to be handed out, from this reply buffer. It has no request buffer.
    Answered { reply: u8 },
    /// Its error waits to be handed out. It has no buffer.
    Failed(Failure),
}

/// Why a frame's requests end without a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Connection,
    Deadline,
    Cancelled,
}

/// How far the server has come with an abandoned frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    /// A cancel waits to be posted.
    CancelDue,
    /// There is nothing more to tell, and the reply is still to come.
    Awaited,
    Replied,
}

/// Who takes a frame's outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Poll,
    /// The blocking call that is running.
    Call,
    /// The outcome has been taken, or its taker is gone.
    Nobody,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub state: State,
    pub owner: Owner,
    /// Whether it holds a request with a deadline of its own.
    pub alone: bool,
    /// Its posts that the device is still reading: the frame, and its cancel.
    reading: u8,
    /// Its request buffer, and once it is posted its serial number.
    pub label: Label,
    pub length: u32,
    pub requests: u32,
    /// When a frame that is alone is given up. For any other, when the connection fails.
    pub deadline: Instant,
    next: Next,
}

#[derive(Clone, Copy)]
struct RequestBuffer {
    /// The frame that last took it.
    frame: u16,
    next: Next,
}

impl Listed for Frame {
    fn next(&mut self) -> &mut Next {
        &mut self.next
    }
}

impl Listed for RequestBuffer {
    fn next(&mut self) -> &mut Next {
        &mut self.next
    }
}

const FREE: Frame = Frame {
    state: State::Free,
    owner: Owner::Nobody,
    alone: false,
    reading: 0,
    label: Label(0),
    length: 0,
    requests: 0,
    deadline: Instant::NEVER,
    next: Next::NONE,
};

/// There is one frame more than submitted requests may take, so completions that nobody polls cannot
/// lock blocking calls out.
pub struct Frames {
    table: Table<Frame>,
    buffers: Table<RequestBuffer>,
    pub replies: Replies,
    free: List,
    free_buffers: List,
    queued: List,
    /// Frames whose outcome waits for its owner.
    for_poll: List,
    for_call: List,
    /// Frames that are free, that have a request buffer, and that have one and are alone.
    free_count: usize,
    out: usize,
    out_alone: usize,
    /// Replies that the server owes, and cancels that wait to be posted.
    expected: usize,
    cancels_due: usize,
    serial: u32,
    /// No deadline is earlier than this.
    alarm: Instant,
}

impl core::ops::Index<usize> for Frames {
    type Output = Frame;

    fn index(&self, index: usize) -> &Frame {
        &self.table[index]
    }
}

impl Frames {
    /// The memory for `window` frames in flight.
    pub fn bytes(window: usize) -> usize {
        Table::<Frame>::bytes(window + 1) + Table::<RequestBuffer>::bytes(window) + Replies::bytes(window + 2)
    }

    /// Makes a table with no frames, and room for as many as `replies` calls for.
    pub fn new(memory: &mut Memory, window: usize, replies: Buffers) -> Result<Self> {
        Ok(Self {
            table: Table::new(memory, window + 1)?,
            buffers: Table::new(memory, window)?,
            replies: Replies::new(memory, replies)?,
            free: List::EMPTY,
            free_buffers: List::EMPTY,
            queued: List::EMPTY,
            for_poll: List::EMPTY,
            for_call: List::EMPTY,
            free_count: 0,
            out: 0,
            out_alone: 0,
            expected: 0,
            cancels_due: 0,
            serial: 0,
            alarm: Instant::NEVER,
        })
    }

    /// Starts a connection. There is a frame for each reply buffer but one, which is for the goodbye.
    pub fn reset(&mut self, window: usize, replies: Buffers) {
        self.table.refill(FREE, replies.count() - 1);
        self.buffers.refill(RequestBuffer { frame: 0, next: Next::NONE }, window);
        self.replies.reset(replies);
        (self.free, self.free_buffers) = (List::of(&mut self.table), List::of(&mut self.buffers));
        (self.free_count, self.serial, self.alarm) = (self.table.len(), 0, Instant::NEVER);
    }

    /// Free to filling, if the window allows. Frames that are alone leave the last buffer to others.
    pub fn begin(&mut self, owner: Owner, alone: bool) -> Option<usize> {
        let left_for_calls = usize::from(owner == Owner::Poll);
        if self.free_count <= left_for_calls || alone && self.out_alone + 1 >= self.buffers.len().max(2) {
            return None;
        }
        let buffer = self.free_buffers.pop_front(&mut self.buffers)?;
        let index = self.free.pop_front(&mut self.table)?;
        self.buffers[buffer].frame = index as u16;
        self.table[index] = Frame { state: State::Filling, owner, alone, label: Label::new(0, buffer), ..FREE };
        self.free_count -= 1;
        self.out += 1;
        self.out_alone += usize::from(alone);
        Some(index)
    }

    /// Filling to free.
    pub fn discard(&mut self, index: usize) {
        self.release_buffer(index);
        self.release(index);
    }

    /// Filling to queued.
    pub fn queue(&mut self, index: usize, length: usize, requests: usize) {
        let frame = &mut self.table[index];
        (frame.state, frame.length, frame.requests) = (State::Queued, length as u32, requests as u32);
        self.queued.push_back(&mut self.table, index);
    }

    /// Queued to flying, for the oldest. It gets its serial number, and the caller posts it.
    pub fn launch(&mut self) -> Option<usize> {
        let index = self.queued.pop_front(&mut self.table)?;
        let frame = &mut self.table[index];
        (frame.state, frame.label) = (State::Flying { reply: None }, Label::new(self.serial, frame.label.buffer()));
        self.serial = self.serial.wrapping_add(1);
        self.expected += 1;
        Some(index)
    }

    /// Notes a post that the device reads from the frame's buffers after the call.
    pub fn device_reads(&mut self, index: usize) {
        self.table[index].reading += 1;
    }

    /// Notes the completion of such a post.
    pub fn device_released(&mut self, buffer: usize) {
        let index = usize::from(self.buffers[buffer].frame);
        self.table[index].reading -= 1;
        self.settle(index);
    }

    /// The frame in the server's `buffer`, if it waits for its reply.
    pub fn awaiting(&self, buffer: usize) -> Option<usize> {
        let index = usize::from(self.buffers.get(buffer)?.frame);
        let Frame { state, label, .. } = self.table[index];
        let waits = match state {
            State::Flying { reply } => reply.is_none(),
            State::Abandoned { server, .. } => server != Told::Replied,
            _ => false,
        };
        (waits && label.buffer() == buffer).then_some(index)
    }

    /// Gives a frame that is [`Self::awaiting`] the buffer that holds its reply.
    pub fn land(&mut self, index: usize, reply: usize) {
        self.expected -= 1;
        match &mut self.table[index].state {
            State::Abandoned { server, .. } => {
                self.cancels_due -= usize::from(*server == Told::CancelDue);
                *server = Told::Replied;
                self.replies.free(reply);
            }
            state => *state = State::Flying { reply: Some(reply as u8) },
        }
        self.settle(index);
    }

    /// Ends a flight once the reply has come and the device has done reading.
    fn settle(&mut self, index: usize) {
        let Frame { state, reading: 0, owner, .. } = self.table[index] else { return };
        match state {
            State::Flying { reply: Some(reply) } => self.complete(index, State::Answered { reply }),
            State::Abandoned { why, server: Told::Replied } => {
                // Its outcome has been waiting for its owner since it was given up.
                self.release_buffer(index);
                self.table[index].state = State::Failed(why);
                if owner == Owner::Nobody {
                    self.release(index);
                }
            }
            _ => {}
        }
    }

    fn complete(&mut self, index: usize, outcome: State) {
        self.release_buffer(index);
        self.table[index].state = outcome;
        self.hand_to_owner(index);
    }

    fn hand_to_owner(&mut self, index: usize) {
        let list = if self.table[index].owner == Owner::Call { &mut self.for_call } else { &mut self.for_poll };
        list.push_back(&mut self.table, index);
    }

    /// Queued to failed, or flying to abandoned. `cancel` says whether the server is to be told.
    pub fn give_up(&mut self, index: usize, why: Failure, cancel: bool) {
        match self.table[index].state {
            State::Queued => {
                self.queued.remove(&mut self.table, index);
                self.complete(index, State::Failed(why));
            }
            State::Flying { reply } => {
                let server = match reply {
                    Some(reply) => {
                        self.replies.free(reply.into());
                        Told::Replied
                    }
                    None if cancel => Told::CancelDue,
                    None => Told::Awaited,
                };
                self.cancels_due += usize::from(server == Told::CancelDue);
                self.table[index].state = State::Abandoned { why, server };
                self.hand_to_owner(index);
            }
            _ => {}
        }
    }

    /// Gives an abandoned frame whose cancel the caller is to post now.
    pub fn take_cancel(&mut self) -> Option<usize> {
        if self.cancels_due == 0 {
            return None;
        }
        self.cancels_due -= 1;
        self.table.iter_mut().position(|frame| match &mut frame.state {
            State::Abandoned { server: server @ Told::CancelDue, .. } => {
                *server = Told::Awaited;
                true
            }
            _ => false,
        })
    }

    /// Ends every flight, oldest first, as the connection is closed. Replies that came still count.
    pub fn fail_all(&mut self) {
        let newest = Label::new(self.serial, 255).0;
        let is_posted = |frame: &Frame| matches!(frame.state, State::Flying { .. } | State::Abandoned { .. });
        while let Some(index) = (self.indices().filter(|&index| is_posted(&self.table[index])))
            .max_by_key(|&index| newest.wrapping_sub(self.table[index].label.0))
        {
            self.table[index].reading = 0;
            match &mut self.table[index].state {
                State::Flying { reply: None } => self.complete(index, State::Failed(Failure::Connection)),
                State::Abandoned { server, .. } => *server = Told::Replied,
                _ => {}
            }
            self.settle(index);
        }
        while let Some(index) = self.queued.pop_front(&mut self.table) {
            self.complete(index, State::Failed(Failure::Connection));
        }
        (self.expected, self.cancels_due) = (0, 0);
    }

    /// The oldest frame whose outcome waits for `owner`.
    pub fn outcome(&self, owner: Owner) -> Option<usize> {
        if owner == Owner::Call { self.for_call.first() } else { self.for_poll.first() }
    }

    /// Takes that outcome. An answered frame lends its reply buffer, and is free, as is a failed one.
    /// An abandoned one stays taken until the server has done with it.
    pub fn take_outcome(&mut self, owner: Owner) {
        let list = if owner == Owner::Call { &mut self.for_call } else { &mut self.for_poll };
        let Some(index) = list.pop_front(&mut self.table) else { return };
        match self.table[index].state {
            State::Abandoned { .. } => self.table[index].owner = Owner::Nobody,
            State::Answered { reply } => {
                self.replies.lend(reply.into());
                self.release(index);
            }
            _ => self.release(index),
        }
    }

    fn release_buffer(&mut self, index: usize) {
        let Frame { label, alone, .. } = self.table[index];
        self.free_buffers.push_front(&mut self.buffers, label.buffer());
        self.out -= 1;
        self.out_alone -= usize::from(alone);
    }

    fn release(&mut self, index: usize) {
        self.table[index].state = State::Free;
        self.free.push_front(&mut self.table, index);
        self.free_count += 1;
    }

    pub fn set_deadline(&mut self, index: usize, deadline: Instant) {
        self.table[index].deadline = deadline;
        self.alarm = self.alarm.min(deadline);
    }

    /// A time that no deadline is earlier than. [`Self::overdue`] makes it exact.
    pub fn alarm(&self) -> Instant {
        self.alarm
    }

    /// The frame with the earliest deadline, if that has passed.
    pub fn overdue(&mut self, now: Instant) -> Option<usize> {
        if now < self.alarm {
            return None;
        }
        let is_out = |state| matches!(state, State::Queued | State::Flying { .. } | State::Abandoned { .. });
        let out = self.indices().filter(|&index| is_out(self.table[index].state));
        let earliest = out.min_by_key(|&index| self.table[index].deadline);
        self.alarm = earliest.map_or(Instant::NEVER, |index| self.table[index].deadline);
        earliest.filter(|_| now >= self.alarm)
    }

    pub fn indices(&self) -> core::ops::Range<usize> {
        0..self.table.len()
    }

    /// Whether any frame has a request buffer.
    pub fn any_out(&self) -> bool {
        self.out > 0
    }

    pub fn any_out_alone(&self) -> bool {
        self.out_alone > 0
    }

    pub fn any_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Whether a frame or a cancel waits to be posted.
    pub fn any_to_post(&self) -> bool {
        self.any_queued() || self.cancels_due > 0
    }

    pub fn free_count(&self) -> usize {
        self.free_count
    }

    /// The replies that the server owes.
    pub fn expected(&self) -> usize {
        self.expected
    }
}

#[cfg(test)]
mod tests;
