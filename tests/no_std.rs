//! A static library with its own panic handler and no allocator. It links only if the core, client
//! and server included, uses neither `std` nor `alloc`.

#![no_std]

#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

/// Keeps the crate from being dropped as unused.
#[unsafe(no_mangle)]
pub extern "C" fn default_frames() -> u32 {
    sumrdma::Options::default().frames
}
