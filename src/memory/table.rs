//! Vectors of fixed capacity in lent memory. They leave their unused part untouched, and never drop an item.

use super::{Memory, TOO_LITTLE};
use crate::Result;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A table with one owner.
pub(crate) struct Table<T> {
    start: NonNull<T>,
    length: usize,
    capacity: usize,
}

// SAFETY: a table owns its items.
unsafe impl<T: Send> Send for Table<T> {}

impl<T> Table<T> {
    /// The memory that [`Self::new`] takes at most.
    pub fn bytes(capacity: usize) -> usize {
        capacity * size_of::<T>() + align_of::<T>()
    }

    pub fn new(memory: &mut Memory, capacity: usize) -> Result<Self> {
        let span = memory.take(capacity * size_of::<T>(), align_of::<T>())?;
        Ok(Self { start: NonNull::new(span.start.cast()).ok_or(TOO_LITTLE)?, length: 0, capacity })
    }

    pub fn is_full(&self) -> bool {
        self.length == self.capacity
    }

    /// Appends `item` and gives its index, if there is room.
    pub fn push(&mut self, item: T) -> Option<usize> {
        if self.is_full() {
            return None;
        }
        // SAFETY: the table has aligned room for `capacity` items.
        unsafe { self.start.add(self.length).write(item) };
        self.length += 1;
        Some(self.length - 1)
    }

    /// Puts `count` copies of `item` in place of what the table held, or as many as fit.
    pub fn refill(&mut self, item: T, count: usize)
    where
        T: Copy,
    {
        self.length = 0;
        while self.length < count && self.push(item).is_some() {}
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `push` wrote the first `length` items, and no device sees a table.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the table is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

/// A head and a table that every thread may read through a copy of this handle, while one thread appends.
pub(crate) struct SharedTable<H, T> {
    head: NonNull<(H, AtomicUsize)>,
    start: NonNull<T>,
    capacity: usize,
}

// SAFETY: handles give only shared references.
unsafe impl<H: Sync, T: Sync> Send for SharedTable<H, T> {}
// SAFETY: as above.
unsafe impl<H: Sync, T: Sync> Sync for SharedTable<H, T> {}

impl<H, T> Clone for SharedTable<H, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H, T> Copy for SharedTable<H, T> {}

impl<H, T> SharedTable<H, T> {
    /// The memory that [`Self::new`] takes at most.
    pub fn bytes(capacity: usize) -> usize {
        Table::<(H, AtomicUsize)>::bytes(1) + Table::<T>::bytes(capacity)
    }

    pub fn new(memory: &mut Memory, head: H, capacity: usize) -> Result<Self> {
        let mut heads = Table::new(memory, 1)?;
        heads.push((head, AtomicUsize::new(0)));
        Ok(Self { head: heads.start, start: Table::new(memory, capacity)?.start, capacity })
    }

    fn head_and_length(&self) -> &(H, AtomicUsize) {
        // SAFETY: `new` wrote them, and lent memory outlives every handle.
        unsafe { self.head.as_ref() }
    }

    pub fn head(&self) -> &H {
        &self.head_and_length().0
    }

    /// Appends `item`, if there is room. Only the thread that owns the memory calls this.
    pub fn push(&mut self, item: T) {
        let length = &self.head_and_length().1;
        let index = length.load(Relaxed);
        if index < self.capacity {
            // SAFETY: the table has aligned room for `capacity` items, and no reader sees this one yet.
            unsafe { self.start.add(index).write(item) };
            length.store(index + 1, Release);
        }
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        let length = self.head_and_length().1.load(Acquire);
        // SAFETY: `push` wrote the item before it published the length, and nothing writes it again.
        (index < length).then(|| unsafe { self.start.add(index).as_ref() })
    }
}
