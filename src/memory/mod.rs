//! The caller's memory, cut into spans that a device may touch and tables that it may not.
//!
//! This module holds the `unsafe` that `protocol` would otherwise need. The compiler cannot see what a
//! device or another thread is doing with a buffer, so the states of the buffer's frame say who may
//! touch it, and `protocol` borrows it only in a state that gives it to the borrower.

mod span;
mod table;

pub(crate) use span::Buffers;
pub use span::{Exposed, Span};
pub(crate) use table::{SharedTable, Table};

use crate::{Error, Result};

/// The size of a cache line. Buffers start on one, so that neighbours share none.
pub(crate) const LINE: usize = 64;

const TOO_LITTLE: Error = Error::Argument("too little memory; ask `bytes` for the size");

/// Memory lent to a client or a server for good. Make one from a `&'static mut [u8]`.
pub struct Memory(Span);

impl From<&'static mut [u8]> for Memory {
    fn from(bytes: &'static mut [u8]) -> Self {
        // SAFETY: the bytes are writable, and ours for ever.
        unsafe { Self::from_raw(bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl Memory {
    /// Lends memory that need not be initialised.
    ///
    /// # Safety
    /// The `size` bytes at `start` are writable, and nothing else uses them until the client or
    /// server that gets them has been dropped, and every [`Kept`](crate::Kept) request of it too.
    pub unsafe fn from_raw(start: *mut u8, size: usize) -> Self {
        Self(Span { start, size })
    }

    /// Cuts off `size` bytes, after fewer than `align` bytes of padding.
    pub(crate) fn take(&mut self, size: usize, align: usize) -> Result<Span> {
        let padding = self.0.start.addr().wrapping_neg() % align;
        let taken = self.0.get(padding, size).ok_or(TOO_LITTLE)?;
        self.0 = self.0.after(padding + size);
        Ok(taken)
    }

    /// Cuts off `size` bytes to take from later.
    pub(crate) fn split_off(&mut self, size: usize) -> Result<Self> {
        self.take(size, 1).map(Self)
    }
}

/// The unit that buffers are rounded up to, on a fabric with pages of `page_size`.
pub(crate) fn page_unit(page_size: usize) -> Result<usize> {
    if page_size.is_power_of_two() && page_size <= 1 << 30 {
        Ok(page_size.max(LINE))
    } else {
        Err(Error::Argument("the page size is not a power of two up to 1 GiB; pass the system's"))
    }
}

#[cfg(test)]
pub(crate) fn for_test(size: usize) -> Memory {
    extern crate std;
    std::vec![0; size].leak().into()
}
