//! The caller's memory, cut into spans that a device may touch and tables that it may not.

use crate::{Error, Result};
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::slice;

const TOO_LITTLE: Error = Error::Argument("too little memory; ask `bytes` for the size");

/// Memory lent to a client or a server for good. Make one from a `&'static mut [u8]`.
pub struct Memory(Span);

impl From<&'static mut [u8]> for Memory {
    fn from(bytes: &'static mut [u8]) -> Self {
        Self(Span { start: bytes.as_mut_ptr(), size: bytes.len() })
    }
}

impl Memory {
    /// Lends memory that need not be initialised.
    ///
    /// # Safety
    /// The `size` bytes at `start` are writable, and nothing else uses them until the client or
    /// server that gets them has been dropped.
    pub unsafe fn from_raw(start: *mut u8, size: usize) -> Self {
        Self(Span { start, size })
    }

    /// Cuts off `size` bytes, after fewer than `align` bytes of padding.
    pub(crate) fn take(&mut self, size: usize, align: usize) -> Result<Span> {
        let padding = self.0.start.addr().wrapping_neg() % align;
        self.0.take(padding).and_then(|_| self.0.take(size)).ok_or(TOO_LITTLE)
    }

    /// Cuts off an empty table with room for `capacity` items.
    pub(crate) fn table<T>(&mut self, capacity: usize) -> Result<Table<T>> {
        let span = self.take(capacity * size_of::<T>(), align_of::<T>())?;
        Ok(Table { start: NonNull::new(span.start.cast()).ok_or(TOO_LITTLE)?, length: 0, capacity })
    }
}

/// A stretch of lent memory. It is no reference, because a device may read or write it.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    size: usize,
}

// SAFETY: lent memory belongs to one client or server, whichever thread holds that.
unsafe impl Send for Span {}

impl Span {
    /// The first byte.
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    pub fn size(self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn part(self, offset: usize, size: usize) -> Self {
        assert!(offset <= self.size && size <= self.size - offset);
        Self { start: self.start.wrapping_add(offset), size }
    }

    /// The first `size` bytes, or all if there are fewer.
    #[inline]
    pub(crate) fn first(self, size: usize) -> Self {
        Self { size: self.size.min(size), ..self }
    }

    /// Cuts off the first `size` bytes, if there are as many.
    #[inline]
    pub(crate) fn take(&mut self, size: usize) -> Option<Self> {
        let first = Self { size, ..*self };
        *self = Self { start: self.start.wrapping_add(size), size: self.size.checked_sub(size)? };
        Some(first)
    }

    /// Borrows the bytes.
    ///
    /// # Safety
    /// They have been wiped once, and for `'a` nobody writes them.
    #[inline]
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: a span lies within lent memory; the caller vouches for the rest.
        unsafe { slice::from_raw_parts(self.start, self.size) }
    }

    /// Borrows the bytes for writing.
    ///
    /// # Safety
    /// They have been wiped once, and for `'a` no device writes them and no other borrow exists.
    #[inline]
    pub(crate) unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        // SAFETY: a span lies within lent memory; the caller vouches for the rest.
        unsafe { slice::from_raw_parts_mut(self.start, self.size) }
    }

    /// Copies out bytes that a peer may be rewriting. The copy may be torn, but it holds still.
    #[inline]
    pub(crate) fn snapshot(self, offset: usize, copy: &mut [u8]) {
        let from = self.part(offset, copy.len()).start;
        // SAFETY: `part` checked the range. No reference covers what a peer can write, so `copy`
        // lies elsewhere.
        unsafe { ptr::copy_nonoverlapping(from, copy.as_mut_ptr(), copy.len()) };
        // SAFETY: no instruction runs. The compiler must take both sides as changed, so it cannot
        // serve a later read of the copy from the original.
        unsafe { core::arch::asm!("/* {} */", in(reg) copy.as_mut_ptr(), options(nostack)) };
    }

    /// Fills with zeros. Every borrow has ended, by its contract.
    pub(crate) fn wipe(self) {
        // SAFETY: a span lies within lent memory.
        unsafe { ptr::write_bytes(self.start, 0, self.size) }
    }
}

/// A span, as buffers of one size.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    first: Span,
    count: usize,
}

impl Buffers {
    /// The `count` buffers of `size` bytes that start `offset` bytes into `span`.
    pub fn new(span: Span, offset: usize, size: usize, count: usize) -> Self {
        Self { first: span.part(offset, size * count).first(size), count }
    }

    pub fn count(self) -> usize {
        self.count
    }

    #[inline]
    pub fn get(self, index: usize) -> Span {
        assert!(index < self.count);
        Span { start: self.first.start.wrapping_add(index * self.first.size), ..self.first }
    }
}

/// A vector of fixed capacity, which leaves its unused part untouched and never drops an item.
pub(crate) struct Table<T> {
    start: NonNull<T>,
    length: usize,
    capacity: usize,
}

// SAFETY: a table owns its items.
unsafe impl<T: Send> Send for Table<T> {}

impl<T> Table<T> {
    /// Appends `item` and gives its index, if there is room.
    pub fn push(&mut self, item: T) -> Option<usize> {
        (self.length < self.capacity).then(|| {
            // SAFETY: the table has aligned room for `capacity` items.
            unsafe { self.start.add(self.length).write(item) };
            self.length += 1;
            self.length - 1
        })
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
