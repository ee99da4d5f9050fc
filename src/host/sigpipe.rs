//! Keeping SIGPIPE from the program.
//!
//! Soft iWARP writes to its TCP socket in the thread that posts, or makes or ends a connection, and without
//! `MSG_NOSIGNAL`. A peer that leaves at that moment would so end the process.

use super::system::Uncancelled;
use core::mem::zeroed;
use core::ptr::null_mut;
use libc::{SIG_BLOCK, SIG_SETMASK, SIGPIPE, sigset_t, timespec};

/// Discards a SIGPIPE that reaches this thread during `call`. One that was pending before stays.
/// It holds off `pthread_cancel`, and changes `errno`.
#[cold]
#[inline(never)]
pub fn without_sigpipe<T>(call: impl FnOnce() -> T) -> T {
    let _uncancelled = Uncancelled::begin();
    // SAFETY: zeros are an empty set.
    let [mut sigpipe, mut mask, mut pending]: [sigset_t; 3] = unsafe { zeroed() };
    // SAFETY: the calls touch only those sets.
    let was_pending = unsafe {
        libc::sigaddset(&mut sigpipe, SIGPIPE);
        libc::pthread_sigmask(SIG_BLOCK, &sigpipe, &mut mask);
        libc::sigpending(&mut pending);
        libc::sigismember(&pending, SIGPIPE) == 1
    };
    let result = call();
    // SAFETY: the calls only read their arguments, and take null for what is not wanted.
    unsafe {
        if !was_pending {
            libc::sigtimedwait(&sigpipe, null_mut(), &timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(SIG_SETMASK, &mask, null_mut());
    }
    result
}
