//! The C functions. They check pointers, call inward and map errors.
//!
//! The comments on public items here are the reference manual: they become `include/sumrdma.h` and
//! the man pages. So they are written in C's terms, and `preamble.h` holds the rules for pointers
//! that every function shares.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod client;
mod hooks;
mod object;
mod results;
mod server;
mod types;

/// The C library has no allocator. `rdma-sys` links `std`, which would otherwise bring one.
#[cfg(c_library)]
#[global_allocator]
static NO_ALLOCATOR: NoAllocator = NoAllocator;

#[cfg(c_library)]
struct NoAllocator;

#[cfg(c_library)]
// SAFETY: an allocator may always fail.
unsafe impl core::alloc::GlobalAlloc for NoAllocator {
    unsafe fn alloc(&self, _: core::alloc::Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: core::alloc::Layout) {}
}

/// The version of the library that is running, such as "1.0.0".
#[unsafe(no_mangle)]
pub extern "C" fn sumrdma_version() -> *const core::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
