//! The calls that queue a request without waiting, and those that give one up.

use super::Client;
use super::connection::Wire;
use super::frames::{Failure, Owner, State};
use super::packing::Draft;
use crate::protocol::time::{Duration, Instant};
use crate::wire::frame::{Request, SUM};
use crate::{Error, Fabric, Result};

/// Room at the end of the filling frame that the caller is writing a request into.
#[derive(Clone, Copy)]
pub struct Reservation {
    capacity: usize,
    room: usize,
}

impl<F: Fabric> Client<F> {
    /// Queues a copy of a request, without blocking, with `room` bytes for its reply.
    ///
    /// It leaves at the next poll, flush or blocking call, or sooner if its frame is full or it travels
    /// alone. [`Error::Again`] means that every frame is taken: poll, and try again.
    pub fn submit(&mut self, method: u16, request: &[u8], room: usize, tag: u64) -> Result {
        self.reservation = None;
        if let (SUM, Ok(pair), 4.., Some(draft)) = (method, request.try_into(), room, &mut self.filling)
            && draft.extend_run(pair)
        {
            self.queued(tag);
            return Ok(());
        }
        let header = self.check_request(method, request.len(), room)?;
        self.draft_with_room(header.length, header.room)?.append(header).copy_from_slice(request);
        self.queued(tag);
        Ok(())
    }

    /// Gives registered memory, aligned to 8, to write a request of up to `capacity` bytes into.
    /// [`Self::commit`] then submits it without a copy. It fails as [`Self::submit`] does.
    ///
    /// The reservation lapses, and costs nothing, at any other call that submits, sends, polls,
    /// disconnects or sets the deadline.
    pub fn reserve(&mut self, capacity: usize, room: usize) -> Result<&mut [u8]> {
        self.reservation = None;
        let room = self.check_request(SUM + 1, capacity, room)?.room;
        let draft = *self.draft_with_room(capacity, room)?;
        self.reservation = Some(Reservation { capacity, room });
        self.end_submit();
        Ok(self.filling.insert(draft).payload(capacity))
    }

    /// Submits the first `size` bytes of the reservation. After an error in the arguments it still stands.
    pub fn commit(&mut self, method: u16, size: usize, tag: u64) -> Result {
        self.check_open()?;
        let Some(Reservation { capacity, room }) = self.reservation else {
            return Err(Error::State("nothing is reserved; reserve, write and commit with no other call between"));
        };
        if size > capacity {
            return Err(Error::Argument("the request is larger than its reservation; reserve more"));
        }
        let header = self.check_request(method, size, room)?;
        self.reservation = None;
        if let Some(draft) = &mut self.filling {
            draft.append(header);
        }
        self.queued(tag);
        Ok(())
    }

    /// Has each later request travel alone, in a frame of its own, with this deadline; 0 ends that.
    ///
    /// A miss ends only that request, with [`Error::Deadline`]. The setting outlives connections.
    pub fn set_deadline(&mut self, milliseconds: u32) {
        self.seal_and_send();
        self.deadline = (milliseconds > 0).then_some(Duration::from_millis(milliseconds));
        self.end_submit();
    }

    /// Ends a submitted request that travels alone. Its completion, with [`Error::Cancelled`], is ready
    /// at once. [`Error::Gone`] means that it had ended already, and that its completion waits.
    pub fn cancel(&mut self, tag: u64) -> Result {
        let mut result = Err(Error::Argument(
            "no request with this tag travels alone; set a deadline before the submit, and cancel before the completion",
        ));
        for index in self.frames.indices() {
            let frame = self.frames[index];
            if !frame.alone || frame.owner != Owner::Poll || self.tags[index * self.tags_a_frame] != tag {
                continue;
            }
            match frame.state {
                State::Free | State::Filling => {}
                State::Queued | State::Flying { .. } => {
                    self.give_up(index, Failure::Cancelled);
                    self.end_call();
                    return Ok(());
                }
                State::Abandoned { .. } | State::Answered { .. } | State::Failed(_) => result = Err(Error::Gone),
            }
        }
        result
    }

    /// Checks a request, and gives its header.
    pub(super) fn check_request(&self, method: u16, length: usize, room: usize) -> Result<Request> {
        self.check_open()?;
        match method {
            SUM if length == 8 && room >= 4 => Ok(Request::sums(1)),
            SUM => Err(Error::Argument("method 0 is the sum; give it 8 bytes and room for 4, or use another")),
            _ if self.wire == Wire::Classic => Err(Error::Classic),
            _ if length > self.agreed.request => Err(Error::RequestTooBig(self.agreed.request)),
            _ => Ok(Request { method, length, room: room.min(self.agreed.reply) }),
        }
    }

    /// The filling frame if a record fits in it, or else a new one.
    fn draft_with_room(&mut self, size: usize, room: usize) -> Result<&mut Draft> {
        if !self.filling.as_ref().is_some_and(|draft| draft.fits(size, room)) {
            self.fill_next_frame()?;
        }
        self.filling.as_mut().ok_or(Error::Again)
    }

    #[inline(never)]
    fn fill_next_frame(&mut self) -> Result {
        self.seal_and_send();
        self.filling = self.begin_frame(Owner::Poll);
        if self.filling.is_none() {
            self.end_submit();
            self.check_open()?;
        }
        Ok(())
    }

    /// Starts a frame, if the connection and the window allow.
    pub(super) fn begin_frame(&mut self, owner: Owner) -> Option<Draft> {
        if self.connection.is_ended() {
            return None;
        }
        let index = self.frames.begin(owner, self.deadline.is_some())?;
        let buffer = self.layout.requests.get(self.frames[index].label.buffer());
        Some(Draft::new(index, buffer, self.layout.replies.size()))
    }

    /// Gives the filling frame's last request its tag, and sends the frame if it can take no more.
    fn queued(&mut self, tag: u64) {
        let Some(draft) = &self.filling else { return };
        let index = draft.frame;
        self.tags[index * self.tags_a_frame + draft.requests - 1] = tag;
        if self.deadline.is_some() || draft.is_full() || draft.requests == self.tags_a_frame {
            self.send_filled(index);
        }
        self.end_submit();
    }

    #[inline(never)]
    fn send_filled(&mut self, index: usize) {
        self.seal_and_send();
        if let Some(deadline) = self.deadline {
            self.frames.set_deadline(index, Instant::now(&self.fabric) + deadline);
        }
    }

    /// Ends a submit. A caller that flushes ends its run of them with a call that does this.
    fn end_submit(&mut self) {
        if !self.flushes {
            self.end_call();
        }
    }
}
