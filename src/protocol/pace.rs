//! When to spin, when to sleep, and how to leave the descriptor so that no wake-up is lost.

use crate::Options;
use crate::fabric::{Fabric, NEVER};

/// How often a spinning loop spends a system call on looking for connection events.
const GLANCE: u64 = 1_000_000;

/// The most waits that go without spinning, after spins that caught nothing.
const MAX_PENALTY: u32 = 127;

#[derive(Clone, Copy)]
enum Phase {
    Working,
    Spinning { until: u64 },
    Sleeping,
}

pub struct Pace {
    spin: u64,
    phase: Phase,
    /// Spinning only delays a peer that shares our CPU. So each spin in vain doubles the number of
    /// waits that skip it, and each that succeeds halves it.
    penalty: u32,
    skips: u32,
    next_glance: u64,
    /// Whether the caller has the descriptor. Until then polling arms nothing.
    pub watched: bool,
}

impl Pace {
    pub fn new(options: &Options) -> Self {
        let spin = if options.spin_us == u32::MAX { NEVER } else { u64::from(options.spin_us) * 1000 };
        Self { spin, phase: Phase::Working, penalty: 0, skips: 0, next_glance: 0, watched: false }
    }

    /// Starts a turn, and gives the time. A poll for a descriptor arms before it looks, so that
    /// whatever the turn does not see makes the descriptor readable.
    #[inline(always)]
    pub fn enter(&mut self, fabric: &mut impl Fabric, blocking: bool) -> u64 {
        let now = fabric.now();
        if self.watched && !blocking {
            fabric.wait(0);
            fabric.arm();
        } else if now >= self.next_glance {
            self.next_glance = now + GLANCE;
            fabric.wait(0);
        }
        now
    }

    /// Follows a turn of a blocking call in which something happened.
    #[inline]
    pub fn worked(&mut self) {
        if let Phase::Spinning { .. } = self.phase {
            self.penalty /= 2;
        }
        self.phase = Phase::Working;
    }

    /// Follows a turn of a blocking call in which nothing happened.
    #[inline]
    pub fn idle(&mut self, fabric: &mut impl Fabric, now: u64, alarm: u64) {
        match self.phase {
            Phase::Working if self.skips > 0 => self.skips -= 1,
            Phase::Working if self.spin > 0 => {
                return self.phase = Phase::Spinning { until: now.saturating_add(self.spin) };
            }
            Phase::Spinning { until } if now < until => return,
            Phase::Spinning { .. } => {
                self.penalty = (2 * self.penalty + 1).min(MAX_PENALTY);
                self.skips = self.penalty;
            }
            Phase::Working | Phase::Sleeping => {}
        }
        self.sleep(fabric, now, alarm);
    }

    /// Sleeps until `alarm` at most. If it has to arm, the caller must look once more first.
    pub fn sleep(&mut self, fabric: &mut impl Fabric, now: u64, alarm: u64) {
        self.phase = Phase::Sleeping;
        if !fabric.arm() {
            fabric.wait(alarm.saturating_sub(now));
            self.next_glance = now + GLANCE;
        }
    }

    /// Ends a call on a watched object. `alarm` is when the object next has work; 0 is now.
    pub fn leave(&self, fabric: &mut impl Fabric, alarm: u64) {
        let unannounced = fabric.arm();
        fabric.alert(if unannounced { 0 } else { alarm });
    }
}
