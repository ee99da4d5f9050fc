//! A server's slots: which are free, and whose turn it is. Nothing here takes longer with more.

use super::frames::Frame;
use super::session::Session;
use crate::memory::{Memory, Table};
use crate::protocol::list::{List, Listed, Next};
use crate::{Fabric, Result};

/// What is in a slot. The table for its frames passes from one state to the next.
#[allow(clippy::large_enum_variant, reason = "every slot needs room for a session")]
#[repr(u8)] // A tag of its own is cheaper to test than one hidden in a field.
enum Tenant<F: Fabric> {
    Vacant(Table<Frame>),
    Taken(Session<F>),
    /// Its client has gone, and keepers still hold so many of its frames.
    Held {
        table: Table<Frame>,
        frames: usize,
    },
    /// Only during a change of state.
    Changing,
}

struct Slot<F: Fabric> {
    tenant: Tenant<F>,
    in_line: bool,
    next: Next,
}

impl<F: Fabric> Listed for Slot<F> {
    fn next(&mut self) -> &mut Next {
        &mut self.next
    }
}

pub struct Slots<F: Fabric> {
    /// Grows only when no used slot is vacant, so the rest stays untouched.
    table: Table<Slot<F>>,
    /// For the frames of slots that have not been used yet.
    spare: Memory,
    frames_a_slot: usize,
    vacant: List,
    line: List,
    taken: usize,
    held: usize,
}

impl<F: Fabric> Slots<F> {
    pub fn bytes(slots: usize, frames_a_slot: usize) -> usize {
        Table::<Slot<F>>::bytes(slots) + slots * Table::<Frame>::bytes(frames_a_slot)
    }

    pub fn new(memory: &mut Memory, slots: usize, frames_a_slot: usize) -> Result<Self> {
        Ok(Self {
            table: Table::new(memory, slots)?,
            spare: memory.split_off(slots * Table::<Frame>::bytes(frames_a_slot))?,
            frames_a_slot,
            vacant: List::EMPTY,
            line: List::EMPTY,
            taken: 0,
            held: 0,
        })
    }

    /// The slots that were ever used.
    pub fn indices(&self) -> core::ops::Range<usize> {
        0..self.table.len()
    }

    pub fn any_taken(&self) -> bool {
        self.taken > 0
    }

    pub fn any_held(&self) -> bool {
        self.held > 0
    }

    pub fn is_full(&self) -> bool {
        self.vacant.is_empty() && self.table.is_full()
    }

    /// The slot that [`Self::fill`] takes next, and whether it is used for the first time.
    pub fn vacancy(&mut self) -> Option<(usize, bool)> {
        if let Some(index) = self.vacant.first() {
            return Some((index, false));
        }
        let tenant = Tenant::Vacant(Table::new(&mut self.spare, self.frames_a_slot).ok()?);
        let index = self.table.push(Slot { tenant, in_line: false, next: Next::NONE })?;
        self.vacant.push_front(&mut self.table, index);
        Some((index, true))
    }

    /// Vacant to taken, for the [`Self::vacancy`]. It joins the line.
    pub fn fill(&mut self, session: impl FnOnce(Table<Frame>) -> Session<F>) {
        let Some(index) = self.vacant.pop_front(&mut self.table) else { return };
        if let Tenant::Vacant(table) = core::mem::replace(&mut self.table[index].tenant, Tenant::Changing) {
            self.table[index].tenant = Tenant::Taken(session(table));
            self.taken += 1;
            self.wake(index);
        }
    }

    /// Taken to vacant, or to held. `split` gives the session's table, and how many frames keepers hold.
    pub fn vacate<T>(&mut self, index: usize, split: impl FnOnce(Session<F>) -> (T, Table<Frame>, usize)) -> Option<T> {
        self.get(index)?;
        let Tenant::Taken(session) = core::mem::replace(&mut self.table[index].tenant, Tenant::Changing) else {
            return None;
        };
        let (rest, table, frames) = split(session);
        if core::mem::take(&mut self.table[index].in_line) {
            self.line.remove(&mut self.table, index);
        }
        self.table[index].tenant = Tenant::Held { table, frames };
        self.taken -= 1;
        self.held += 1;
        self.release_frames(index, 0);
        Some(rest)
    }

    /// Held to vacant, once keepers have given back `count` more frames and so the last.
    pub fn release_frames(&mut self, index: usize, count: usize) {
        let tenant = &mut self.table[index].tenant;
        *tenant = match core::mem::replace(tenant, Tenant::Changing) {
            Tenant::Held { table, frames } if frames > count => Tenant::Held { table, frames: frames - count },
            Tenant::Held { table, .. } => {
                self.held -= 1;
                self.table[index].tenant = Tenant::Vacant(table);
                return self.vacant.push_front(&mut self.table, index);
            }
            other => other,
        };
    }

    pub fn get(&mut self, index: usize) -> Option<&mut Session<F>> {
        match &mut self.table.get_mut(index)?.tenant {
            Tenant::Taken(session) => Some(session),
            _ => None,
        }
    }

    /// Puts a taken slot at the end of the line, if it has something to do and is not there yet.
    pub fn wake(&mut self, index: usize) {
        if let Some(slot @ Slot { in_line: false, .. }) = self.table.get_mut(index)
            && let Tenant::Taken(session) = &slot.tenant
            && session.task().is_some()
        {
            slot.in_line = true;
            self.line.push_back(&mut self.table, index);
        }
    }

    /// Takes the first slot out of the line, for its turn.
    pub fn next_in_line(&mut self) -> Option<usize> {
        let index = self.line.pop_front(&mut self.table)?;
        self.table[index].in_line = false;
        Some(index)
    }

    pub fn any_in_line(&self) -> bool {
        !self.line.is_empty()
    }
}
