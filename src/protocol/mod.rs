//! The client's and the server's state machines, on any [`Fabric`](crate::Fabric).

pub mod client;
mod link;
mod pace;
pub mod server;

use crate::Options;
use crate::fabric::Queues;
use crate::wire::handshake::Terms;

/// What a client or a server has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests that a client took on or a server served. Each sum is one.
    pub requests: u64,
    /// Requests that ended in an error.
    pub request_errors: u64,
    /// Frames of requests.
    pub frames: u64,
    /// Bytes of frames sent, headers included.
    pub bytes_sent: u64,
    /// Bytes of frames received, headers included.
    pub bytes_received: u64,
    /// Connections made.
    pub connections: u64,
    /// Connections that ended other than by either end's choice, and a client's failed connects.
    pub connection_errors: u64,
    /// Connections that a server refused.
    pub refusals: u64,
}

/// The most that `options` allow, on a device that can do everything.
fn terms(options: &Options) -> Terms {
    Terms { frames: options.frames as usize, message: options.message_size as usize, immediate: true }
}

/// Queues for `links` links: two entries a frame, and some for sends not yet signalled.
fn queues(options: &Options, links: u32) -> Queues {
    Queues { links, sends: 2 * options.frames + 8, receives: options.frames }
}

/// A set of the numbers below 64.
#[derive(Clone, Copy, Default, PartialEq)]
struct Set(u64);

impl Set {
    const EMPTY: Self = Self(0);

    fn below(end: usize) -> Self {
        Self((1 << end) - 1)
    }

    fn has(self, number: usize) -> bool {
        self.0 >> number & 1 != 0
    }

    fn insert(&mut self, number: usize) {
        self.0 |= 1 << number;
    }

    fn remove(&mut self, number: usize) {
        self.0 &= !(1 << number);
    }

    /// Takes out the smallest.
    fn pop(&mut self) -> Option<usize> {
        let number = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(number)
    }

    fn iter(mut self) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || self.pop())
    }
}
