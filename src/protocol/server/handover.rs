//! How kept requests pass to other threads and back, without a lock. This is all that those threads touch.
//!
//! Each frame has a gate, which counts the holds on the frame: one for each kept request, one for the
//! server while it is still serving the frame's other requests, and one for each thread that is looking at
//! it. The frame is not answered, used again or wiped while the count is above 0, and only the server can
//! raise it from 0. So a thread that has taken a hold can check its ticket and write its record in peace.
//! Whoever drops the last hold gives the frame back to the server, on a stack.

use super::Ticket;
use super::record::{KEPT, Record};
use crate::fabric::Span;
use crate::memory::{Memory, SharedTable};
use crate::wire::frame::Status;
use crate::{Error, Result};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The top of the stack is a gate's index or `EMPTY`, and has this bit while the server may be asleep.
const ASLEEP: u32 = 1 << 31;
const EMPTY: u32 = ASLEEP - 1;

pub struct Gate {
    holds: AtomicU32,
    /// The frame's serial number while it is held. The server writes it before the first hold.
    held: AtomicU32,
    /// The frame's serial number while its client wants the reply, and otherwise 0.
    wanted: AtomicU32,
    /// These three are set for each connection, when no gate of the slot is held.
    generation: AtomicU32,
    start: AtomicU32,
    size: AtomicU32,
    /// The slot's memory, in which `start` and `size` name the reply buffer.
    pages: Span,
    /// Kept requests that were finished with an error.
    errors: AtomicU32,
    /// The gate below this one on the stack.
    below: AtomicU32,
}

/// The gates of one server, and the top of its stack.
#[derive(Clone, Copy)]
pub struct Handover {
    gates: SharedTable<AtomicU32, Gate>,
    gates_a_slot: usize,
}

impl Handover {
    pub fn bytes(slots: usize, gates_a_slot: usize) -> usize {
        SharedTable::<AtomicU32, Gate>::bytes(slots * gates_a_slot)
    }

    pub fn new(memory: &mut Memory, slots: usize, gates_a_slot: usize) -> Result<Self> {
        Ok(Self { gates: SharedTable::new(memory, AtomicU32::new(EMPTY), slots * gates_a_slot)?, gates_a_slot })
    }

    fn index(&self, slot: usize, buffer: usize) -> usize {
        slot * self.gates_a_slot + buffer
    }

    /// The gate that a ticket names, and its index.
    fn gate_of(&self, ticket: Ticket) -> Option<(usize, &Gate)> {
        let slot = ticket.connection.slot as usize;
        let index = slot.checked_mul(self.gates_a_slot)?.checked_add(ticket.buffer())?;
        self.gates.get(index).filter(|_| ticket.buffer() < self.gates_a_slot).map(|gate| (index, gate))
    }

    /// Whether the client of a ticket still waits. Any thread may ask.
    pub fn is_wanted(&self, ticket: Ticket) -> bool {
        self.gate_of(ticket).is_some_and(|(_, gate)| {
            ticket.serial != 0
                && gate.wanted.load(Relaxed) == ticket.serial
                && gate.generation.load(Relaxed) == ticket.connection.generation
        })
    }

    /// Answers a kept request whose reply is in place, from any thread. Calls `wake` if the server may
    /// be asleep. Without one, the next thread that has one does.
    pub fn finish(&self, ticket: Ticket, status: Status, length: usize, wake: Option<impl FnOnce()>) -> Result {
        const NOT_KEPT: Error = Error::State("the request was never kept, or is finished; finish each kept one once");
        let (index, gate) = self.gate_of(ticket).ok_or(NOT_KEPT)?;
        gate.holds.fetch_update(Acquire, Relaxed, |holds| (holds > 0).then(|| holds + 1)).map_err(|_| NOT_KEPT)?;
        let answered = gate.answer(ticket, status, length);
        let holds = 1 + u32::from(answered.is_some());
        if gate.holds.fetch_sub(holds, AcqRel) == holds {
            self.give_back(index, gate, wake);
        }
        answered.unwrap_or(Err(NOT_KEPT))
    }

    fn give_back(&self, index: usize, gate: &Gate, wake: Option<impl FnOnce()>) {
        let push = |top: u32| {
            gate.below.store(top & !ASLEEP, Relaxed);
            Some(if wake.is_some() { index as u32 } else { index as u32 | top & ASLEEP })
        };
        let (Ok(top) | Err(top)) = self.gates.head().fetch_update(Release, Relaxed, push);
        if let Some(wake) = wake.filter(|_| top & ASLEEP != 0) {
            wake();
        }
    }

    // The rest is for the server's thread.

    /// Makes the gates of a slot that is used for the first time.
    pub fn add_slot(&mut self, pages: Span) {
        for _ in 0..self.gates_a_slot {
            let [holds, held, wanted, generation, start, size, errors, below] = [0; 8].map(AtomicU32::new);
            self.gates.push(Gate { holds, held, wanted, generation, start, size, pages, errors, below });
        }
    }

    pub fn gate(&self, slot: usize, buffer: usize) -> &Gate {
        self.gates.get(self.index(slot, buffer)).expect("a slot in use has its gates")
    }

    /// Takes every frame that has been given back, and gives `each` its slot, its buffer, and the number
    /// of its requests that failed. True if there was one.
    pub fn take_returned(&self, mut each: impl FnMut(usize, usize, u32)) -> bool {
        if self.gates.head().load(Relaxed) & !ASLEEP == EMPTY {
            return false;
        }
        let mut index = (self.gates.head().swap(EMPTY, Acquire) & !ASLEEP) as usize;
        while let Some(gate) = self.gates.get(index) {
            let below = gate.below.load(Relaxed);
            each(index / self.gates_a_slot, index % self.gates_a_slot, gate.take_errors());
            index = below as usize;
        }
        true
    }

    /// Has the next frame that is given back wake the server. False if one is there already.
    pub fn may_sleep(&self) -> bool {
        let top = self.gates.head();
        top.load(Relaxed) == EMPTY | ASLEEP || top.compare_exchange(EMPTY, EMPTY | ASLEEP, Relaxed, Relaxed).is_ok()
    }
}

impl Gate {
    /// Writes the answer, under a hold. None if the ticket is not that of a kept request here.
    fn answer(&self, ticket: Ticket, status: Status, length: usize) -> Option<Result> {
        if self.held.load(Relaxed) != ticket.serial || self.generation.load(Relaxed) != ticket.connection.generation {
            return None;
        }
        let buffer = self.pages.get(self.start.load(Relaxed) as usize, self.size.load(Relaxed) as usize)?;
        let record = Record::at(buffer, ticket.offset())?;
        let room = record.take(KEPT)?.size();
        let response = status.response(length, room);
        record.complete(room, response);
        if response.status != Status::OK {
            self.errors.fetch_add(1, Relaxed);
        }
        let is_wanted = self.wanted.load(Relaxed) == ticket.serial;
        Some(if is_wanted { status.fitted(response) } else { Err(Error::Gone) })
    }

    /// Gives the gate to a new connection, whose frame has `replies` as its reply buffer.
    pub fn assign(&self, generation: u32, replies: Span) {
        self.generation.store(generation, Relaxed);
        self.start.store(replies.offset_in(self.pages) as u32, Relaxed);
        self.size.store(replies.size() as u32, Relaxed);
    }

    /// Says which frame the client waits for, if any.
    pub fn set_wanted(&self, serial: Option<u32>) {
        self.wanted.store(serial.unwrap_or(0), Relaxed);
    }

    /// Adds the hold of a kept request, and with the frame's first one that of the server.
    pub fn hold(&self, serial: u32) {
        if self.holds.load(Relaxed) == 0 {
            self.held.store(serial, Relaxed);
            self.holds.store(2, Release);
        } else {
            self.holds.fetch_add(1, Relaxed);
        }
    }

    /// Drops the server's hold, if it has one. True if others still hold the frame, and will give it back.
    pub fn release(&self) -> bool {
        self.holds.load(Relaxed) > 0 && self.holds.fetch_sub(1, AcqRel) > 1
    }

    /// The number of errors since the last call.
    pub fn take_errors(&self) -> u32 {
        self.errors.swap(0, Relaxed)
    }
}
