//! The epoll set that an object sleeps on and hands out, with its timer and its bell.

use super::{check, errno, failure};
use crate::Result;
use crate::fabric::NEVER;
use core::ffi::c_int;
use core::ptr::null_mut;

const SECOND: u64 = 1_000_000_000;

/// The most devices that one object has links on at once.
pub const MAX_DEVICES: usize = 32;

/// The bell counts stops in its low bits and wakes in its high bits. It refuses a wake that would
/// overflow, so no number of them looks like a stop, or leaves no room for one.
const STOP: u64 = 1;
const WAKE: u64 = 1 << 48;

/// Keys in the epoll set. A device's key is its index.
const EVENTS: u64 = 1 << 32;
const BELL: u64 = EVENTS + 1;
const TIMER: u64 = EVENTS + 2;

/// What a wait can notice.
pub enum Source {
    Events,
    Device(usize),
    Stop,
}

/// An open descriptor, closed on drop.
struct Descriptor(c_int);

impl Descriptor {
    fn new(call: &'static str, result: c_int) -> Result<Self> {
        if result < 0 { Err(failure(call, errno())) } else { Ok(Self(result)) }
    }

    fn duplicate(&self) -> Result<Self> {
        // SAFETY: the descriptor is open.
        Self::new("fcntl", unsafe { libc::fcntl(self.0, libc::F_DUPFD_CLOEXEC, 0) })
    }

    /// Takes the count of an eventfd or a timerfd.
    fn take(&self) -> u64 {
        let mut count = 0;
        // SAFETY: the call writes at most the eight bytes of `count`.
        unsafe { libc::eventfd_read(self.0, &mut count) };
        count
    }

    /// Adds to an eventfd. This fails only if it is full, and so readable already.
    fn add(&self, count: u64) {
        // SAFETY: the descriptor is open.
        unsafe { libc::eventfd_write(self.0, count) };
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open, and ours.
        unsafe { libc::close(self.0) };
    }
}

/// Ends [`Server::serve`](crate::Server::serve) from another thread or a signal handler.
pub struct Stopper(Descriptor);

impl Stopper {
    /// Stops the running `serve`, or else the next one. This is one `write`.
    pub fn stop(&self) {
        self.0.add(STOP);
    }

    /// Ends the server's wait and makes its descriptor readable, without stopping it.
    pub fn wake(&self) {
        self.0.add(WAKE);
    }
}

pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub struct Waiter {
    set: Descriptor,
    bell: Descriptor,
    timer: Descriptor,
    /// Whether an alert has rung the bell since it was last read.
    rung: bool,
    /// When the timer fires.
    timer_at: u64,
}

impl Waiter {
    pub fn new() -> Result<Self> {
        // SAFETY: these calls have no preconditions.
        let waiter = unsafe {
            Self {
                set: Descriptor::new("epoll_create1", libc::epoll_create1(libc::EPOLL_CLOEXEC))?,
                bell: Descriptor::new("eventfd", libc::eventfd(0, libc::EFD_CLOEXEC))?,
                timer: Descriptor::new(
                    "timerfd_create",
                    libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC),
                )?,
                rung: false,
                timer_at: NEVER,
            }
        };
        waiter.insert(waiter.bell.0, BELL)?;
        waiter.insert(waiter.timer.0, TIMER)?;
        Ok(waiter)
    }

    pub fn descriptor(&self) -> c_int {
        self.set.0
    }

    pub fn stopper(&self) -> Result<Stopper> {
        self.bell.duplicate().map(Stopper)
    }

    /// Fails unless the process can open the four descriptors that finding a device takes.
    pub fn check_spare_descriptors(&self) -> Result {
        let spare = || self.bell.duplicate();
        drop([spare()?, spare()?, spare()?, spare()?]);
        Ok(())
    }

    /// Watches the descriptor of a channel, and makes it non-blocking.
    pub fn add(&self, descriptor: c_int, source: Source) -> Result {
        self.insert(descriptor, if let Source::Device(index) = source { index as u64 } else { EVENTS })
    }

    fn insert(&self, descriptor: c_int, key: u64) -> Result {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: key };
        // SAFETY: both descriptors are open, and the second call reads one event.
        unsafe {
            check("fcntl", libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK))?;
            check("epoll_ctl", libc::epoll_ctl(self.set.0, libc::EPOLL_CTL_ADD, descriptor, &mut event))
        }
    }

    pub fn remove(&self, descriptor: c_int) {
        // SAFETY: a removal reads no event.
        unsafe { libc::epoll_ctl(self.set.0, libc::EPOLL_CTL_DEL, descriptor, null_mut()) };
    }

    /// Waits, and tells `noticed` what is ready. A signal only ends the wait early.
    pub fn wait(&mut self, nanoseconds: u64, mut noticed: impl FnMut(Source)) {
        // Room for every member: what one wait left unread, an edge-triggered caller would miss.
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; MAX_DEVICES + 3];
        let milliseconds = nanoseconds.div_ceil(1_000_000).try_into().unwrap_or(-1);
        // SAFETY: the call writes no more events than there is room for.
        let count = unsafe { libc::epoll_wait(self.set.0, events.as_mut_ptr(), events.len() as c_int, milliseconds) };
        for event in &events[..count.max(0) as usize] {
            match event.u64 {
                EVENTS => noticed(Source::Events),
                BELL => {
                    self.rung = false;
                    if !self.bell.take().is_multiple_of(WAKE) {
                        noticed(Source::Stop);
                    }
                }
                TIMER => {
                    self.timer.take();
                    self.timer_at = NEVER;
                }
                index => noticed(Source::Device(index as usize)),
            }
        }
    }

    /// A timer that is set too early stays: one needless wake-up is cheaper than a call a request.
    pub fn alert(&mut self, time: u64) {
        if time == 0 && !core::mem::replace(&mut self.rung, true) {
            self.bell.add(WAKE);
        } else if time != 0 && time < self.timer_at {
            let it_value = libc::timespec { tv_sec: (time / SECOND) as _, tv_nsec: (time % SECOND) as _ };
            let setting = libc::itimerspec { it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 }, it_value };
            // SAFETY: the descriptor is open, and the call reads one setting.
            unsafe { libc::timerfd_settime(self.timer.0, libc::TFD_TIMER_ABSTIME, &setting, null_mut()) };
            self.timer_at = time;
        }
    }
}
