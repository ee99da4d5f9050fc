//! A server's slots: which are free, and whose turn it is. Nothing here takes longer with more.

use super::Connection;
use crate::memory::Table;

const END: u16 = u16::MAX;

pub struct Slot<T> {
    tenant: Option<T>,
    generation: u32,
    next_free: u16,
    next_ready: u16,
    ready: bool,
}

pub struct Slots<T> {
    /// Grows only when no used slot is free, so the rest stays untouched.
    table: Table<Slot<T>>,
    free: u16,
    first_ready: u16,
    last_ready: u16,
    taken: usize,
}

impl<T> Slots<T> {
    pub fn new(table: Table<Slot<T>>) -> Self {
        Self { table, free: END, first_ready: END, last_ready: END, taken: 0 }
    }

    /// The slots that were ever used.
    pub fn all(&self) -> core::ops::Range<usize> {
        0..self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.taken == 0
    }

    /// A new name for the connection that the next [`Self::fill`] makes, unless every slot is taken.
    pub fn vacancy(&mut self) -> Option<Connection> {
        if self.free == END {
            let slot = Slot { tenant: None, generation: 0, next_free: END, next_ready: END, ready: false };
            self.free = self.table.push(slot)? as u16;
        }
        let generation = &mut self.table[usize::from(self.free)].generation;
        *generation = generation.checked_add(1).unwrap_or(1);
        Some(Connection { slot: self.free.into(), generation: *generation })
    }

    pub fn fill(&mut self, tenant: T) {
        let slot = &mut self.table[usize::from(self.free)];
        (self.free, slot.tenant) = (slot.next_free, Some(tenant));
        self.taken += 1;
    }

    pub fn vacate(&mut self, index: usize) -> Option<T> {
        let slot = self.table.get_mut(index)?;
        let tenant = slot.tenant.take()?;
        (slot.next_free, self.free) = (self.free, index as u16);
        self.taken -= 1;
        Some(tenant)
    }

    #[inline]
    pub fn get(&mut self, index: usize) -> Option<&mut T> {
        self.table.get_mut(index)?.tenant.as_mut()
    }

    /// Puts a slot at the end of the line, unless it is in it.
    #[inline]
    pub fn wake(&mut self, index: usize) {
        let slot = &mut self.table[index];
        if !slot.ready {
            (slot.ready, slot.next_ready) = (true, END);
            match self.first_ready {
                END => self.first_ready = index as u16,
                _ => self.table[usize::from(self.last_ready)].next_ready = index as u16,
            }
            self.last_ready = index as u16;
        }
    }

    /// Takes the first slot out of the line. It may have been vacated meanwhile.
    #[inline]
    pub fn next_ready(&mut self) -> Option<usize> {
        let index = usize::from(self.first_ready);
        let slot = self.table.get_mut(index)?;
        (self.first_ready, slot.ready) = (slot.next_ready, false);
        Some(index)
    }

    pub fn any_ready(&self) -> bool {
        self.first_ready != END
    }
}
