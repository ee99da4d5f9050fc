//! Points in time and spans of it, on a fabric's clock. Sums saturate, so "never" stays never.

use crate::Fabric;
use core::ops::{Add, Div, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(u64);

impl Instant {
    /// Earlier than any reading of the clock.
    pub const AT_ONCE: Self = Self(0);
    pub const NEVER: Self = Self(crate::fabric::NEVER);

    pub fn now(fabric: &impl Fabric) -> Self {
        Self(fabric.now())
    }

    /// A cheaper reading, which may be a few milliseconds behind.
    pub fn roughly_now(fabric: &impl Fabric) -> Self {
        Self(fabric.coarse_now())
    }

    pub fn nanoseconds(self) -> u64 {
        self.0
    }
}

impl Duration {
    pub const ZERO: Self = Self(0);
    pub const FOR_EVER: Self = Self(u64::MAX);

    pub const fn from_micros(microseconds: u32) -> Self {
        Self(microseconds as u64 * 1000)
    }

    pub const fn from_millis(milliseconds: u32) -> Self {
        Self(milliseconds as u64 * 1_000_000)
    }

    pub fn nanoseconds(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is later.
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Sub for Duration {
    type Output = Self;

    /// Zero if `other` is longer.
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Div<u32> for Duration {
    type Output = Self;

    fn div(self, parts: u32) -> Self {
        Self(self.0 / u64::from(parts))
    }
}
