//! The addresses that a connect may still try, and what went wrong with the others.

use crate::protocol::time::Duration;
use crate::{Error, Result};
use core::net::SocketAddr;

/// The pause between tries at an address or route that does not resolve.
pub const RETRY: Duration = Duration::from_millis(100);

pub struct Dial {
    /// The first is being tried, or is the server's.
    peers: heapless::Vec<SocketAddr, 8>,
    /// The time that the next step of this try may take: the timeout, less what earlier tries took.
    pub allowed: Duration,
    /// The most telling error of the addresses that have been dropped.
    error: Option<Error>,
    /// Why the client's own sizes could not be locked. A server may still agree to sizes that can.
    pub shortage: Option<Error>,
    /// Tells each try's completions from those of earlier ones.
    pub generation: u32,
}

/// What follows a try that failed.
#[derive(Debug, PartialEq)]
pub enum Then {
    Pause,
    NextAddress,
    Fail(Error),
}

impl Dial {
    pub fn new() -> Self {
        Self { peers: heapless::Vec::new(), allowed: Duration::ZERO, error: None, shortage: None, generation: 0 }
    }

    pub fn set_peers(&mut self, peers: &[SocketAddr]) -> Result {
        if peers.is_empty() || peers.iter().any(|peer| peer.ip().is_unspecified() || peer.port() == 0) {
            return Err(Error::Address("a client needs a host and a port above 0; write HOST[:PORT]"));
        }
        let too_many = Error::Argument("a connect tries up to eight addresses; give fewer");
        self.peers = heapless::Vec::from_slice(peers).map_err(|_| too_many)?;
        Ok(())
    }

    pub fn restart(&mut self, timeout: Duration) {
        (self.allowed, self.error, self.shortage) = (timeout, None, None);
    }

    pub fn peer(&self) -> SocketAddr {
        self.peers.first().copied().unwrap_or(([0; 4], 0).into())
    }

    /// Keeps only the address that has answered, for a classic client's next connection.
    pub fn succeeded(&mut self) {
        self.peers.truncate(1);
    }

    /// Decides on a try that failed with `left` of its time. An address that may resolve later gets
    /// another try after the others.
    pub fn failed(&mut self, cause: Error, left: Duration, timeout: Duration) -> Then {
        if matches!(cause, Error::Unreachable | Error::Stale) && left > RETRY {
            self.peers.rotate_left(1);
            self.allowed = left - RETRY;
            return Then::Pause;
        }
        let says_little = |error| matches!(error, Error::NotRdma(_) | Error::Unreachable);
        let best = self.error.filter(|&earlier| !says_little(earlier) || says_little(cause)).unwrap_or(cause);
        if self.peers.len() <= 1 {
            return Then::Fail(self.shortage.unwrap_or(best));
        }
        self.peers.remove(0);
        (self.allowed, self.error) = (timeout, Some(best));
        Then::NextAddress
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(1000);

    fn dial(count: u16) -> Dial {
        let mut dial = Dial::new();
        dial.set_peers(&[1, 2, 3].map(|port| ([192, 0, 2, 1], port).into())[..count.into()]).unwrap();
        dial
    }

    #[test]
    fn each_address_is_tried_and_the_most_telling_error_is_kept() {
        let mut dial = dial(3);
        let causes = [Error::NotRdma(None), Error::ServerFull, Error::NotListening];
        let steps = causes.map(|cause| (dial.peer().port(), dial.failed(cause, TIMEOUT, TIMEOUT)));
        assert_eq!(steps, [(1, Then::NextAddress), (2, Then::NextAddress), (3, Then::Fail(Error::ServerFull))]);
    }

    #[test]
    fn an_unreachable_address_is_tried_again_after_the_others_while_there_is_time() {
        let mut dial = dial(2);
        assert_eq!(dial.failed(Error::Unreachable, TIMEOUT, TIMEOUT), Then::Pause);
        assert_eq!((dial.failed(Error::NotListening, TIMEOUT, TIMEOUT), dial.peer().port()), (Then::NextAddress, 1));
        assert_eq!(dial.failed(Error::Unreachable, RETRY, TIMEOUT), Then::Fail(Error::NotListening));
    }
}
