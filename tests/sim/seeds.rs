//! Running a test on many seeds, so that a failure names its seed and ends no other test.

use std::cell::{Cell, OnceCell};
use std::sync::{Once, mpsc};
use std::thread;

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
    static HAS_FAILED: Cell<bool> = const { Cell::new(false) };
    static FAILURES: OnceCell<mpsc::Sender<String>> = const { OnceCell::new() };
}

/// Has a seed's thread report its panic at once. A test that panics on purpose uses `resume_unwind`, which
/// passes this by.
fn report_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |failure| {
        usual(failure);
        if let Some(failures) = FAILURES.with(|failures| failures.get().cloned()) {
            HAS_FAILED.set(true);
            let _ = failures.send(format!("{failure}\nfailed with SEED={}", SEED.get()));
        }
    }));
}

/// Stops a thread that has failed, for good. A client that it drops would wait on a world that has stopped,
/// and a second panic would end every test.
pub fn stop_if_failed() {
    while HAS_FAILED.get() {
        thread::park();
    }
}

/// Gives the results of `count` seeds. `SEED` chooses one instead, and `SEED_FACTOR` multiplies the count.
pub fn for_seeds<T: Send + 'static>(count: u64, test: impl Fn(u64) -> T + Send + 'static) -> Vec<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(report_panics);
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = number("SEED").map_or(0..count * number("SEED_FACTOR").unwrap_or(1), |seed| seed..seed + 1);
    let (sender, failures) = mpsc::channel();
    let runner = thread::spawn(move || {
        FAILURES.with(|failures| failures.set(sender)).unwrap();
        seeds.inspect(|&seed| SEED.set(seed)).map(test).collect()
    });
    // The channel closes when the thread ends.
    if let Ok(failure) = failures.recv() {
        panic!("{failure}");
    }
    runner.join().unwrap()
}
