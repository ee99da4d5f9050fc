//! The client's calls that wait for their answer.

use super::connection::{State, Wire};
use super::window::Draft;
use super::{Client, Reply};
use crate::wire::frame::{self, Status};
use crate::{Fabric, Result};
use core::net::SocketAddr;

impl<F: Fabric> Client<F> {
    /// Connects, within the timeout.
    pub fn connect(&mut self, peer: SocketAddr) -> Result {
        self.start(peer)?;
        while !self.is_settled() {
            self.await_news();
        }
        self.leave();
        if self.wire == Wire::Unknown { Err(self.cause) } else { Ok(()) }
    }

    /// Adds two numbers, wrapping at 32 bits.
    #[inline]
    pub fn add(&mut self, a: u32, b: u32) -> Result<u32> {
        let draft = self.await_frame()?;
        let draft = self.window.write_sums(draft, &mut [frame::pair(a, b)].into_iter());
        let reply = self.exchange(draft);
        match reply.and_then(|reply| self.window.sum(reply)) {
            Some(sum) => Ok(sum),
            None => {
                let reply = self.conclude(reply)?;
                reply.status.result().map(|()| reply.bytes.first_chunk().map_or(0, |&sum| u32::from_le_bytes(sum)))
            }
        }
    }

    /// Adds each of `pairs`, and gives `each` the pair's index and its sum, in any order.
    /// If either panics, drop the client: answers still on their way would go to later calls.
    #[inline]
    pub fn add_many(
        &mut self,
        pairs: impl ExactSizeIterator<Item = (u32, u32)>,
        mut each: impl FnMut(usize, u32),
    ) -> Result {
        let (mut pairs, mut result) = (pairs.map(|(a, b)| frame::pair(a, b)), self.check_open());
        let (mut sent, mut ended) = (0, 0);
        self.flush();
        while ended < sent || result.is_ok() && pairs.len() > 0 {
            if let Some((first, count, reply)) = self.window.take_own() {
                let reply = reply.map(|reply| self.window.reply(reply, 0)).ok_or(self.cause);
                match reply.and_then(|reply| reply.status.result().map(|()| reply.bytes.as_chunks().0)) {
                    Ok(sums) => {
                        for (at, &sum) in sums.iter().enumerate() {
                            each(first as usize + at, u32::from_le_bytes(sum));
                        }
                    }
                    Err(error) => {
                        self.counters.request_errors += count as u64;
                        result = Err(error);
                    }
                }
                ended += count;
            } else if self.state == State::Closed {
                result = Err(self.cause);
                break;
            } else if result.is_ok()
                && pairs.len() > 0
                && let Some(draft) = self.begin(true)
            {
                let draft = self.window.write_sums(draft, &mut pairs);
                self.window.set_tag(draft, sent as u64);
                sent += draft.requests as usize;
                self.send(draft);
            } else {
                self.await_news();
            }
        }
        self.leave();
        result
    }

    /// Sends a request and waits for a reply of up to `room` bytes.
    pub fn call(&mut self, method: u16, request: &[u8], room: usize) -> Result<Reply<'_>> {
        let room = self.check_request(method, request, room)?;
        let draft = self.await_frame()?;
        let draft = self.window.write_request(draft, method, request, room);
        let reply = self.exchange(draft);
        self.conclude(reply)
    }

    /// The outcome of [`Self::exchange`].
    #[inline(never)]
    fn conclude(&mut self, reply: Option<usize>) -> Result<Reply<'_>> {
        let reply = reply.map(|reply| self.window.reply(reply, 0)).ok_or(self.cause);
        self.counters.request_errors += u64::from(!reply.is_ok_and(|reply| reply.status == Status::OK));
        reply
    }

    /// Waits for a frame that a blocking call can fill.
    #[inline(always)]
    fn await_frame(&mut self) -> Result<Draft> {
        self.flush();
        loop {
            self.check_open().inspect_err(|_| self.leave())?;
            match self.begin(true) {
                Some(draft) => return Ok(draft),
                None => self.await_news(),
            }
        }
    }

    /// Sends a frame of one request, and gives the buffer that its reply came in.
    #[inline(always)]
    fn exchange(&mut self, draft: Draft) -> Option<usize> {
        self.send(draft);
        let reply = loop {
            match self.window.take_own() {
                Some((.., reply)) => break reply,
                None => self.await_news(),
            }
        };
        self.leave();
        reply
    }

    /// Turns until something happens. The client is not closed, so something will.
    pub(super) fn await_news(&mut self) {
        while !self.turn(true) {}
    }
}
