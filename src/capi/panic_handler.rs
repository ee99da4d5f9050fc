//! What a bug in the C library does: it names its place on standard error, and aborts.
//!
//! This file is a crate of its own, which `tools/rust-object` links in place of `std`. `rdma-sys`
//! brings `std`, whose handler cannot name the place without an allocator.

#![no_std]

use core::ffi::c_int;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

unsafe extern "C" {
    fn write(descriptor: c_int, bytes: *const u8, size: usize) -> isize;
    safe fn abort() -> !;
}

struct StandardError;

impl Write for StandardError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `text` holds that many bytes.
        let written = unsafe { write(2, text.as_ptr(), text.len()) };
        if written < 0 { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The precompiled `core` names this. Its frames have nothing to clean up for us.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> c_int {
    const CONTINUE_UNWINDING: c_int = 8;
    CONTINUE_UNWINDING
}

#[panic_handler]
fn report_and_abort(panic: &PanicInfo) -> ! {
    let _ = writeln!(StandardError, "sumrdma {panic}");
    abort()
}
