//! The checks on every pointer from C.

use crate::{Error, Result};
use core::ffi::{CStr, c_char, c_void};
use core::ptr::NonNull;

pub const NULL: Error = Error::Argument("a pointer is NULL; pass a valid one");

/// Borrows a C string.
///
/// # Safety
/// `pointer` is null, or a string that lives for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: by the contract.
    let text = unsafe { CStr::from_ptr(array(pointer, 1)?) };
    text.to_str().map_err(|_| Error::Address("bad address; write it in UTF-8"))
}

/// Checks the pointer to `count` items, which may be null only if there are none.
pub fn array<T>(pointer: *const T, count: usize) -> Result<*mut T> {
    match NonNull::new(pointer.cast_mut()) {
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Error::Argument("a size is absurd; check its sign")),
        Some(pointer) if pointer.is_aligned() => Ok(pointer.as_ptr()),
        _ if count == 0 => Ok(NonNull::dangling().as_ptr()),
        Some(_) => Err(Error::Argument("a pointer is misaligned; pass one to its declared type")),
        None => Err(NULL),
    }
}

/// Borrows C bytes.
///
/// # Safety
/// `pointer` is null, or `size` bytes that hold still for `'a`.
pub unsafe fn bytes<'a>(pointer: *const c_void, size: usize) -> Result<&'a [u8]> {
    // SAFETY: by the contract.
    Ok(unsafe { core::slice::from_raw_parts(array(pointer.cast(), size)?, size) })
}

pub const BAD_SIZE: Error = Error::Argument("the struct's size field is wrong; set it to sizeof the struct");

/// Reads the size that a struct begins with.
///
/// # Safety
/// `pointer` is null, or points to a `size_t`.
pub unsafe fn declared_size<T>(pointer: *const T) -> Result<usize> {
    if pointer.is_null() {
        return Err(NULL);
    }
    // SAFETY: by the contract.
    let size = unsafe { pointer.cast::<usize>().read_unaligned() };
    (size_of::<usize>()..=4096).contains(&size).then_some(size).ok_or(BAD_SIZE)
}
