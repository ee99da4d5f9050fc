//! The real client and server on a simulated fabric. `SEED=n cargo test --test sim` runs one seed.

mod fabric;
mod network;
mod random;
mod schedule;
mod service;
mod world;

use schedule::{Weather, forge, run};
use std::io::Write;

thread_local!(static SEED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

fn for_seeds(count: u64, mut test: impl FnMut(u64)) {
    // No unwinding: a client that is dropped would wait on a world that has stopped.
    std::panic::set_hook(Box::new(|failure| {
        let (thread, mut stderr) = (std::thread::current(), std::io::stderr());
        let _ = writeln!(stderr, "{} {failure}\nfailed with SEED={}", thread.name().unwrap_or("a test"), SEED.get());
        std::process::exit(1);
    }));
    let only = std::env::var("SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in only.map_or(0..count, |seed| seed..seed + 1) {
        SEED.set(seed);
        test(seed);
    }
}

fn answers_in(weather: Weather, count: u64) {
    let (mut answers, mut runs) = (0, 0);
    for_seeds(count, |seed| (answers, runs) = (answers + run(seed, weather).0, runs + 1));
    assert!(runs == 1 || answers > 20 * runs, "only {answers} answers: the schedules do too little");
}

#[test]
fn in_calm_every_request_succeeds_without_a_timer() {
    answers_in(Weather::Calm, 10_000);
}

#[test]
fn in_a_storm_every_request_ends_once_and_bystanders_notice_nothing() {
    answers_in(Weather::Stormy, 20_000);
}

#[test]
fn each_call_of_the_fabric_fails_in_turn() {
    for_seeds(40, |seed| (1..=run(seed, Weather::Failing(0)).1).for_each(|call| _ = run(seed, Weather::Failing(call))));
}

#[test]
fn a_moved_address_fails_its_connections_and_is_listened_on_again() {
    for_seeds(100, schedule::move_address);
}

#[test]
fn forged_frames_harm_only_their_connection() {
    for_seeds(10_000, |seed| {
        let mut random = random::Random(seed);
        // Small numbers make headers that are nearly right.
        let words = (0..random.below(8)).flat_map(|_| [6, 1, 20, 1, 1, 20, 1, 1].map(|end| random.below(end) as u8));
        forge(&[seed as u8].into_iter().chain(words).collect::<Vec<_>>());
    });
}

#[test]
fn the_c_constants_fit_the_defaults_on_64_kib_pages_with_room_to_grow() {
    use sumrdma::{Client, Options, Server};
    let options = Options::default();
    assert!(Client::<fabric::Simulated>::bytes(&options, 65536).unwrap() < 512 * 1024 / 2);
    assert!(Server::<fabric::Simulated>::bytes(&options, 65536).unwrap() < 9 * 1024 * 1024);
}
