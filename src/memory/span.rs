//! Stretches of registered memory, and the ways to read and write them.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU16;
use core::{ptr, slice};

/// A stretch of lent memory. It is no reference, because a device may read or write it.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(super) start: *mut u8,
    pub(super) size: usize,
}

// SAFETY: lent memory belongs to no thread in particular.
unsafe impl Send for Span {}
// SAFETY: a span is only an address and a size, and never changes through a shared reference.
unsafe impl Sync for Span {}

impl Span {
    /// The first byte.
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    pub fn size(self) -> usize {
        self.size
    }

    /// The `size` bytes at `offset`, if they are all there.
    pub(crate) fn get(self, offset: usize, size: usize) -> Option<Self> {
        (size <= self.size.checked_sub(offset)?).then(|| Self { start: self.start.wrapping_add(offset), size })
    }

    /// The `size` bytes at `offset`, which the caller knows to be there.
    pub(crate) fn part(self, offset: usize, size: usize) -> Self {
        self.get(offset, size).expect("a part lies within its span")
    }

    /// The first `size` bytes, or all if there are fewer.
    pub(crate) fn first(self, size: usize) -> Self {
        Self { size: self.size.min(size), ..self }
    }

    /// What follows the first `size` bytes, which may be nothing.
    pub(crate) fn after(self, size: usize) -> Self {
        let skipped = self.size.min(size);
        Self { start: self.start.wrapping_add(skipped), size: self.size - skipped }
    }

    /// Cuts off the first `size` bytes, if there are as many.
    pub(crate) fn take(&mut self, size: usize) -> Option<Self> {
        let first = Self { size, ..*self };
        *self = Self { start: self.start.wrapping_add(size), size: self.size.checked_sub(size)? };
        Some(first)
    }

    /// How far this span starts into `outer`.
    pub(crate) fn offset_in(self, outer: Self) -> usize {
        self.start.addr() - outer.start.addr()
    }

    pub(crate) fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.start.addr()) < self.size
    }

    /// Reads the eight bytes at `offset` once, so a peer that rewrites them cannot make a check and a
    /// later use see different values.
    pub(crate) fn word(self, offset: usize) -> Option<[u8; 8]> {
        /// A volatile read of this is one load, at any alignment.
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Word(u64);

        let word = self.get(offset, 8)?.start.cast::<Word>();
        // SAFETY: the word lies within lent memory that has been wiped.
        Some(unsafe { word.read_volatile() }.0.to_ne_bytes())
    }

    /// Copies out the first bytes, which a peer may be rewriting. The copy may be torn, but it holds still.
    pub(crate) fn snapshot(self, copy: &mut [u8]) {
        let from = self.part(0, copy.len()).start;
        // SAFETY: `part` checked the range. No reference covers what a peer can write, so `copy`
        // lies elsewhere.
        unsafe { ptr::copy_nonoverlapping(from, copy.as_mut_ptr(), copy.len()) };
        // SAFETY: no instruction runs. The compiler must take both sides as changed, so it cannot
        // serve a later read of the copy from the original.
        unsafe { core::arch::asm!("/* {} */", in(reg) copy.as_mut_ptr(), options(nostack)) };
    }

    /// The aligned two bytes at `offset`, for threads to share. Nobody holds a [`Claim`] on them meanwhile.
    pub(crate) fn atomic(&self, offset: usize) -> Option<&AtomicU16> {
        let cell = self.get(offset, 2)?.start.cast::<u16>();
        // SAFETY: the bytes are aligned, and lie within lent memory that has been wiped.
        cell.is_aligned().then(|| unsafe { AtomicU16::from_ptr(cell) })
    }

    /// Fills with zeros. No device has the bytes, and no claim on them is left.
    pub(crate) fn wipe(self) {
        // SAFETY: a span lies within lent memory.
        unsafe { ptr::write_bytes(self.start, 0, self.size) }
    }

    /// Takes the bytes for `'a`. They have been wiped once, and their frame's state gives them to the
    /// caller: no device writes them, and nobody else has a claim on them.
    pub(crate) fn claim<'a>(self) -> Claim<'a> {
        Claim { span: self, lifetime: PhantomData }
    }
}

/// Registered bytes that are the holder's alone. See [`Span::claim`].
pub(crate) struct Claim<'a> {
    span: Span,
    lifetime: PhantomData<&'a mut [u8]>,
}

impl<'a> Claim<'a> {
    pub fn into_mut(self) -> &'a mut [u8] {
        // SAFETY: the bytes are initialised, and the holder's alone for `'a`.
        unsafe { slice::from_raw_parts_mut(self.span.start, self.span.size) }
    }

    /// For reading only, which a device or a C caller may be doing too.
    pub fn into_ref(self) -> &'a [u8] {
        // SAFETY: the bytes are initialised, and nobody writes them for `'a`.
        unsafe { slice::from_raw_parts(self.span.start, self.span.size) }
    }
}

impl Deref for Claim<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.span.claim().into_ref()
    }
}

impl DerefMut for Claim<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.span.claim().into_mut()
    }
}

/// A request's bytes, where the client wrote them.
///
/// A client that breaks the rules can change them at any moment, so they cannot be a slice. Copy out
/// what you must check, or pass the address to something that only moves bytes, such as `pwrite`.
#[derive(Clone, Copy, Debug)]
pub struct Exposed<'a> {
    span: Span,
    lifetime: PhantomData<&'a [u8]>,
}

impl Exposed<'_> {
    pub(crate) fn new(span: Span) -> Self {
        Self { span, lifetime: PhantomData }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.span.size
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.span.size == 0
    }

    /// The first byte, which is aligned to 8.
    pub fn as_ptr(&self) -> *const u8 {
        self.span.start
    }

    /// Copies the bytes from `offset` on into `copy`, and gives how many there were room for.
    pub fn read(&self, offset: usize, copy: &mut [u8]) -> usize {
        let rest = self.span.after(offset).first(copy.len());
        rest.snapshot(&mut copy[..rest.size]);
        rest.size
    }
}

/// A span, as buffers of one size at even distances.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    first: Span,
    stride: usize,
    count: usize,
}

impl Buffers {
    /// The `count` buffers of `size` bytes that start `stride` bytes apart, from the start of `span`.
    pub fn new(span: Span, size: usize, stride: usize, count: usize) -> Self {
        assert!(size <= stride);
        Self { first: span.part(0, stride * count).first(size), stride, count }
    }

    /// The size of each.
    pub fn size(self) -> usize {
        self.first.size
    }

    pub fn count(self) -> usize {
        self.count
    }

    pub fn get(self, index: usize) -> Span {
        assert!(index < self.count);
        Span { start: self.first.start.wrapping_add(index * self.stride), ..self.first }
    }
}
