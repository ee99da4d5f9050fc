//! The calls that wait for their answer. Each is a submit to a frame of its own, and a wait.

use super::frames::{Failure, Owner, State};
use super::packing::Draft;
use super::{Client, Reply};
use crate::protocol::time::Instant;
use crate::wire::frame::{self, SUM};
use crate::{Error, Fabric, Result};
use core::net::SocketAddr;

impl<F: Fabric> Client<F> {
    /// Connects, within the timeout.
    pub fn connect(&mut self, peer: SocketAddr) -> Result {
        self.connect_any(&[peer])
    }

    /// Tries up to eight addresses in turn, each within the timeout, until one connects.
    pub fn connect_any(&mut self, peers: &[SocketAddr]) -> Result {
        self.start_connection(peers)?;
        self.wait_for(|client| client.connect_outcome().is_some());
        self.end_call();
        self.connect_outcome().unwrap_or(Ok(()))
    }

    /// Adds two numbers, wrapping at 32 bits.
    pub fn add(&mut self, a: u32, b: u32) -> Result<u32> {
        let sum = self.call(SUM, &frame::pair(a, b), 4)?.ok()?;
        Ok(sum.first_chunk().map_or(0, |&sum| u32::from_le_bytes(sum)))
    }

    /// Sends a request and waits for a reply of up to `room` bytes.
    ///
    /// An error of the handler is an `Ok` here, as it may carry bytes. Write `client.call(..)?.ok()?`
    /// to get the bytes of a success only.
    pub fn call(&mut self, method: u16, request: &[u8], room: usize) -> Result<Reply<'_>> {
        self.begin_call(method, request, room)?;
        self.finish_call()
    }

    /// The first half of [`Self::call`], which copies the request. That may be a polled reply, so its
    /// loan lasts until then.
    pub(crate) fn begin_call(&mut self, method: u16, request: &[u8], room: usize) -> Result {
        let header = self.check_request(method, request.len(), room)?;
        let deadline = self.next_deadline();
        self.send_all(&[request.as_ptr().addr()]);
        let mut draft = match self.begin_frame(Owner::Call) {
            Some(draft) => draft,
            None => self.await_frame(deadline)?,
        };
        draft.append(header).copy_from_slice(request);
        self.queue_own(draft, deadline);
        Ok(())
    }

    /// The second half of [`Self::call`].
    pub(crate) fn finish_call(&mut self) -> Result<Reply<'_>> {
        self.frames.replies.end_loans(&[]);
        self.send();
        self.wait_for(|client| client.frames.outcome(Owner::Call).is_some());
        self.end_call();
        self.take_own().1
    }

    /// Adds each of `pairs`, and gives `each` the pair's index and its sum, in any order.
    pub fn add_many(
        &mut self,
        pairs: impl ExactSizeIterator<Item = (u32, u32)>,
        each: impl FnMut(usize, u32),
    ) -> Result {
        self.add_many_from(&[], pairs, each)
    }

    /// As [`Self::add_many`], where `pairs` reads from the addresses in `inputs`, which may be in polled replies.
    pub(crate) fn add_many_from(
        &mut self,
        inputs: &[usize],
        pairs: impl Iterator<Item = (u32, u32)>,
        each: impl FnMut(usize, u32),
    ) -> Result {
        self.check_open()?;
        let guard = Unwinding(self);
        let result = guard.0.add_all(inputs, pairs, each);
        core::mem::forget(guard);
        self.end_call();
        result
    }

    /// Keeps the window full of `pairs`. No frame of this call is left when it returns.
    fn add_all(
        &mut self,
        inputs: &[usize],
        pairs: impl Iterator<Item = (u32, u32)>,
        mut each: impl FnMut(usize, u32),
    ) -> Result {
        if self.send_all(inputs) >= self.frames.free_count().max(1) {
            return Err(Error::State("the arrays are polled replies, and their buffers are needed; copy them first"));
        }
        let mut pairs = pairs.map(|(a, b)| frame::pair(a, b)).fuse().peekable();
        let (mut sent, mut ended, mut result) = (0, 0, Ok(()));
        while ended < sent || result.is_ok() && pairs.peek().is_some() {
            if let Some(index) = self.frames.outcome(Owner::Call) {
                let first = self.tags[index * self.tags_a_frame] as usize;
                let (count, reply) = self.take_own();
                match reply.and_then(Reply::ok) {
                    Ok(sums) => {
                        (first..).zip(sums.as_chunks().0).for_each(|(at, &sum)| each(at, u32::from_le_bytes(sum)))
                    }
                    Err(error) => result = result.and(Err(error)),
                }
                ended += count;
                self.send_all(inputs);
                continue;
            }
            let deadline = self.next_deadline();
            let has_more = result.is_ok() && pairs.peek().is_some();
            let mut draft = if has_more { self.begin_frame(Owner::Call) } else { None };
            if draft.is_none() && ended == sent {
                draft = Some(self.await_frame(deadline)?);
            }
            match draft {
                Some(mut draft) => {
                    draft.fill_with_sums(&mut pairs);
                    self.tags[draft.frame * self.tags_a_frame] = sent as u64;
                    sent += draft.requests;
                    self.queue_own(draft, deadline);
                    self.send();
                }
                None => self.wait_for(|client| client.frames.outcome(Owner::Call).is_some()),
            }
        }
        result
    }

    /// When a request that starts now is given up, if it travels alone.
    fn next_deadline(&self) -> Option<Instant> {
        self.deadline.map(|deadline| Instant::now(&self.fabric) + deadline)
    }

    /// Waits for a frame that a blocking call can fill.
    #[cold]
    fn await_frame(&mut self, deadline: Option<Instant>) -> Result<Draft> {
        // Frames that share end within the timeout, one way or another. Those that are alone need not.
        let (limit, late) = match deadline {
            Some(deadline) => (deadline, Error::Deadline),
            None if self.frames.any_out_alone() => (Instant::now(&self.fabric) + self.clock.timeout, Error::Again),
            None => (Instant::NEVER, Error::Again),
        };
        let mut draft = None;
        self.wait_until(limit, |client| {
            draft = client.begin_frame(Owner::Call);
            draft.is_some() || client.connection.is_ended()
        });
        draft.ok_or_else(|| {
            self.end_call();
            self.check_open().err().unwrap_or(late)
        })
    }

    fn queue_own(&mut self, draft: Draft, deadline: Option<Instant>) {
        self.seal(draft);
        if let Some(deadline) = deadline {
            self.frames.set_deadline(draft.frame, deadline);
        }
    }
}

/// Gives up the frames of a blocking call if the caller's code panics in it, so that their answers
/// cannot go to a later call.
struct Unwinding<'a, F: Fabric>(&'a mut Client<F>);

impl<F: Fabric> Drop for Unwinding<'_, F> {
    fn drop(&mut self) {
        let client = &mut *self.0;
        for index in client.frames.indices() {
            match (client.frames[index].owner, client.frames[index].state) {
                (Owner::Call, State::Filling) => client.frames.discard(index),
                (Owner::Call, _) => client.give_up(index, Failure::Cancelled),
                _ => {}
            }
        }
        while client.frames.outcome(Owner::Call).is_some() {
            client.frames.take_outcome(Owner::Call);
        }
        client.end_call();
    }
}
