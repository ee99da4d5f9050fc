//! A client's reply buffers, and who may touch each.
//!
//! A reply lands in whichever buffer was posted first, so these belong to no frame until then.

use crate::fabric::{Span, Step};
use crate::memory::{Buffers, Memory, Table};
use crate::protocol::list::{List, Listed, Next};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Nobody has it.
    Free,
    /// The device may write it at any moment. Nobody else reads or writes it.
    Posted,
    /// It holds the reply of a frame. Only the client touches it, and the caller may read what a poll
    /// has already handed out of it.
    Holding,
    /// All of its reply has been handed out, and the caller may still read it. Nobody writes it.
    Lent,
}

#[derive(Clone, Copy)]
struct Entry {
    state: State,
    next: Next,
}

impl Listed for Entry {
    fn next(&mut self) -> &mut Next {
        &mut self.next
    }
}

pub struct Replies {
    buffers: Buffers,
    table: Table<Entry>,
    /// The latest first, as that is the likeliest to be in the cache.
    free: List,
    lent: List,
    posted: usize,
}

impl Replies {
    pub fn bytes(count: usize) -> usize {
        Table::<Entry>::bytes(count)
    }

    /// Makes room for as many as `buffers` has.
    pub fn new(memory: &mut Memory, buffers: Buffers) -> Result<Self> {
        Ok(Self {
            buffers,
            table: Table::new(memory, buffers.count())?,
            free: List::EMPTY,
            lent: List::EMPTY,
            posted: 0,
        })
    }

    /// Starts a connection, with every buffer free.
    pub fn reset(&mut self, buffers: Buffers) {
        self.table.refill(Entry { state: State::Free, next: Next::NONE }, buffers.count());
        (self.buffers, self.free, self.lent, self.posted) = (buffers, List::of(&mut self.table), List::EMPTY, 0);
    }

    pub fn span(&self, index: usize) -> Span {
        self.buffers.get(index)
    }

    /// The number that are posted.
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// Free to posted. Gives the buffer for the caller to post, if one is free.
    pub fn post(&mut self) -> Option<usize> {
        let index = self.free.pop_front(&mut self.table)?;
        self.table[index].state = State::Posted;
        self.posted += 1;
        Some(index)
    }

    /// Posted to holding, as its receive has completed.
    pub fn hold(&mut self, index: usize) -> Step<Span> {
        let entry = self.table.get_mut(index).filter(|entry| entry.state == State::Posted);
        entry.ok_or(&Error::Broken)?.state = State::Holding;
        self.posted -= 1;
        Ok(self.span(index))
    }

    /// Holding to lent.
    pub fn lend(&mut self, index: usize) {
        self.table[index].state = State::Lent;
        self.lent.push_front(&mut self.table, index);
    }

    /// Holding or lent, to free.
    pub fn free(&mut self, index: usize) {
        self.table[index].state = State::Free;
        self.free.push_front(&mut self.table, index);
    }

    pub fn has_loans(&self) -> bool {
        !self.lent.is_empty()
    }

    /// Frees every lent buffer but those that hold one of the addresses in `inputs`. Gives their number.
    pub fn end_loans(&mut self, inputs: &[usize]) -> usize {
        let (mut lent, mut spared) = (core::mem::replace(&mut self.lent, List::EMPTY), 0);
        while let Some(index) = lent.pop_front(&mut self.table) {
            if inputs.iter().any(|&address| self.span(index).contains(address)) {
                self.lend(index);
                spared += 1;
            } else {
                self.free(index);
            }
        }
        spared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lent_buffer_is_not_posted_until_its_loan_ends() {
        let mut memory = crate::memory::for_test(1024);
        let buffers = Buffers::new(memory.take(64, 8).unwrap(), 64, 64, 1);
        let mut replies = Replies::new(&mut memory, buffers).unwrap();
        replies.reset(buffers);
        let index = replies.post().unwrap();
        let address = replies.hold(index).unwrap().start().addr();
        replies.lend(index);
        assert_eq!(replies.post(), None);
        assert_eq!((replies.end_loans(&[address + 63]), replies.post()), (1, None));
        assert_eq!((replies.end_loans(&[address + 64]), replies.post()), (0, Some(index)));
    }
}
