//! Threads that finish kept requests. Nothing here orders a worker's writes before the server's reads, so only
//! the library can.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, fence};
use std::time::Duration;
use sumrdma::{Error, Kept, Status};

/// Two workers race to finish a request with this method, as a careless C program's might.
pub const TWICE: u16 = 2;

enum Job {
    Serve(Kept),
    FinishAgain(Kept),
}

static JOBS: [AtomicPtr<Job>; 512] = [const { AtomicPtr::new(null_mut()) }; 512];

/// Jobs that are not done, and in the upper half the wake-ups. One word, so that they are seen in order.
static NEWS: AtomicU64 = AtomicU64::new(0);
const WAKE_UP: u64 = 1 << 32;

/// The wake-ups so far, and the jobs that are not done.
pub fn news() -> (u64, u64) {
    let news = NEWS.load(Relaxed);
    // The fences stand for a system call's. ThreadSanitizer does not count them as an order.
    fence(SeqCst);
    (news / WAKE_UP, news % WAKE_UP)
}

pub fn pause() {
    std::thread::sleep(Duration::from_micros(50));
}

pub fn hand_over(kept: Kept) {
    post(Job::Serve(kept));
}

fn post(job: Job) {
    NEWS.fetch_add(1, Relaxed);
    let job = Box::into_raw(Box::new(job));
    while !JOBS.iter().any(|place| place.compare_exchange(null_mut(), job, Release, Relaxed).is_ok()) {
        pause();
    }
}

/// Works for ever, looking at every place from `first` on.
pub fn work(first: usize) {
    loop {
        for place in JOBS[first..].iter().chain(&JOBS[..first]).filter(|place| !place.load(Relaxed).is_null()) {
            let job = place.swap(null_mut(), Acquire);
            if !job.is_null() {
                // SAFETY: `post` made the box, and the swap gave it to this thread alone.
                run(*unsafe { Box::from_raw(job) });
                fence(SeqCst);
                NEWS.fetch_sub(1, Relaxed);
            }
        }
        pause();
    }
}

fn run(job: Job) {
    let kept = match job {
        Job::Serve(kept) => write_reply(kept),
        Job::FinishAgain(kept) => kept,
    };
    let (method, length) = (kept.method(), kept.request().len());
    let result = kept.finish(Status::OK, length, || {
        fence(SeqCst);
        NEWS.fetch_add(WAKE_UP, Relaxed);
    });
    let lost_the_race = method == TWICE && matches!(result, Err(Error::State(_)));
    assert!(lost_the_race || matches!(result, Ok(()) | Err(Error::Gone)), "{result:?}");
}

/// Echoes the request, whose bytes are all the same.
fn write_reply(mut kept: Kept) -> Kept {
    let mut request = vec![0; kept.request().len()];
    kept.request().read(0, &mut request);
    kept.reply().fill(0xfd);
    // Now and then it is slow, so that cancels and disconnects come while it writes.
    if request.len().is_multiple_of(16) && kept.is_wanted() {
        pause();
    }
    assert!(request.iter().all(|&byte| byte == request[0]), "a kept request changed");
    assert!(kept.reply().iter().all(|&byte| byte == 0xfd), "a kept reply buffer changed");
    kept.reply()[..request.len()].copy_from_slice(&request);
    if kept.method() == TWICE {
        // SAFETY: the copy is only finished, which is what C does with a second copy of a ticket.
        post(Job::FinishAgain(unsafe { std::ptr::read(&kept) }));
    }
    kept
}
