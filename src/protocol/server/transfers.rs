//! A session's transfers, at most one for each frame. They move in chunks, each an RDMA READ or WRITE, and take
//! turns. What is in flight is bounded, so that the connection's replies and probes get through.

use super::frame::{Fate, FrameState};
use super::incoming::Moved;
use super::session::Session;
use super::shared::Shared;
use super::shared_frame::Order;
use super::ticket::Ticket;
use crate::error::{Error, FastResult};
use crate::fabric::{Chunk, Fabric, Remote, Span};
use crate::wire::frame::{self, HEAD, Head, Label, MOVING, MOVING_PACKETS, REPORT};

const LARGEST_CHUNK: usize = 1 << 20;

/// The most chunks in flight as a rule. A device holds back further READs, and all that is posted behind them.
const USUAL_CHUNKS: usize = 16;

/// Small WRITEs may be more, until their bytes fill a fast link for a round trip. Beyond that they only delay replies.
pub const MOST_CHUNKS: usize = 64;
const ROUND_TRIP_BYTES: usize = 64 << 10;

/// What a connection has in flight, and may have.
pub struct ChunkBudget {
    largest: usize,
    most_bytes: usize,
    bytes: usize,
    /// The sizes of the chunks in flight, which complete in this order.
    sizes: heapless::Deque<u32, MOST_CHUNKS>,
}

impl ChunkBudget {
    /// Where a device splices longer messages, no chunk is longer than a `packet`.
    pub fn new(packet: Option<usize>) -> Self {
        let (largest, promised) = match packet {
            Some(packet) => (packet.clamp(1, MOVING_PACKETS), MOVING_PACKETS),
            None => (LARGEST_CHUNK, MOVING),
        };
        Self { largest, most_bytes: promised.min(USUAL_CHUNKS * largest), bytes: 0, sizes: heapless::Deque::new() }
    }

    /// Whether any chunk in this direction would fit.
    #[inline(always)]
    fn allows(&self, pulls: bool) -> bool {
        let most = if pulls || self.bytes >= ROUND_TRIP_BYTES { USUAL_CHUNKS } else { MOST_CHUNKS };
        self.sizes.len() < most && self.bytes + self.largest <= self.most_bytes
    }

    #[inline(always)]
    fn take(&mut self, size: usize) {
        self.bytes += size;
        // The caller has asked `allows`.
        let _ = self.sizes.push_back(size as u32);
    }

    /// Notes that the oldest chunk has completed.
    #[inline(always)]
    fn give_back(&mut self) {
        self.bytes -= self.sizes.pop_front().unwrap_or(0) as usize;
    }
}

/// Only the server sees its chunks complete, so a client whose timeout runs asks it.
pub struct Progress {
    pub is_asked: bool,
    /// Whether a chunk has completed since the last report.
    any_chunk: bool,
    /// Registered memory for the report.
    buffer: Span,
}

impl Progress {
    pub fn new(buffer: Span) -> Self {
        Self { is_asked: false, any_chunk: false, buffer }
    }

    #[inline(always)]
    pub fn is_report_due(&self) -> bool {
        self.is_asked && self.any_chunk
    }
}

impl<F: Fabric> Session<F> {
    /// Held to moving, as a worker has ordered a transfer.
    #[inline(always)]
    pub fn start_transfer(&mut self, index: usize) {
        let frame = &mut self.frames[index];
        frame.state = FrameState::Moving;
        frame.transfer.pulls = frame.order().pulls;
        frame.transfer.segment = 0;
        frame.transfer.posted = 0;
        frame.transfer.has_more = true;
        frame.transfer.result = Ok(());
        let is_wanted = frame.fate == Fate::Wanted;
        self.moving.push_back(&mut self.frames, index);
        self.has_chores = true;
        if !is_wanted {
            self.cut_unwanted_transfer(index);
        }
    }

    #[inline(always)]
    pub fn can_post_chunk(&self) -> bool {
        self.moving.first(&self.frames).is_some_and(|frame| self.chunks.allows(frame.transfer.pulls))
    }

    #[inline(never)]
    pub fn post_chunks(&mut self, fabric: &mut F, shared: &Shared) -> FastResult {
        const CHANGED: &Error =
            &Error::State("a transfer's segments changed while it ran; leave the array alone until it is reported");
        while self.can_post_chunk()
            && self.qp.has_room()
            && let Some((index, frame)) = self.moving.pop_front(&mut self.frames)
        {
            let Order { pulls, segments, .. } = frame.order();
            let transfer = &mut frame.transfer;
            let part = segments.get(transfer.segment).ok_or(CHANGED)?;
            let local = part.local.after(transfer.posted).first(self.chunks.largest);
            let found = shared.regions.find(local, &frame.shared.last_region).ok();
            let found = found.filter(|found| found.region.allows(pulls)).ok_or(CHANGED)?;
            let key = shared.regions.key(found, self.qp.info.device);
            let address = transfer.loan.address.wrapping_add(part.offset).wrapping_add(transfer.posted as u64);
            let remote = Remote { address, key: transfer.loan.key };

            transfer.in_flight += 1;
            transfer.posted += local.size();
            if transfer.posted == part.local.size() {
                transfer.posted = 0;
                transfer.segment += 1;
                transfer.has_more = segments.get(transfer.segment).is_some();
            }
            if transfer.has_more {
                self.moving.push_back(&mut self.frames, index);
            }
            self.chunks.take(local.size());
            self.qp.post_chunk(fabric, index, &Chunk { pulls, local, key, remote })?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn on_chunk(&mut self, index: usize) {
        let transfer = &mut self.frames[index].transfer;
        transfer.in_flight -= 1;
        transfer.has_progressed = true;
        self.chunks.give_back();
        self.progress.any_chunk = true;
        self.has_chores = true;
        self.end_if_idle(index);
    }

    /// Tells the client which frames have a transfer, or are between two. If none has, the question stands.
    #[cold]
    pub fn post_report(&mut self, fabric: &mut F) -> FastResult {
        self.progress.any_chunk = false;
        let mut moving = 0u128;
        for (index, frame) in self.frames.iter_mut().enumerate() {
            let has_progressed = core::mem::take(&mut frame.transfer.has_progressed);
            if frame.state == FrameState::Moving || frame.is_held() && has_progressed {
                moving |= 1 << index;
            }
        }
        if moving == 0 {
            return Ok(());
        }
        self.progress.is_asked = false;
        // SAFETY: the bytes were wiped, and the question has shown that the client has the last report.
        let mut report = unsafe { self.progress.buffer.own() };
        report[HEAD..REPORT].copy_from_slice(&moving.to_le_bytes());
        let size = frame::seal(&mut report, Head::reply(Label::REPORT, REPORT), self.params.checksums);
        self.post_message(fabric, report.span().first(size))
    }

    /// Moving to moved, if the frame has no chunk to post or in flight.
    #[inline(always)]
    fn end_if_idle(&mut self, index: usize) {
        let frame = &mut self.frames[index];
        if frame.transfer.in_flight == 0 && !frame.transfer.has_more {
            frame.state = FrameState::Moved;
            self.has_chores = true;
            self.moved.push_back(&mut self.frames, index);
        }
    }

    /// Posts no more of a frame's transfer, if it has one and its reply is no longer to be sent.
    #[cold]
    pub fn cut_unwanted_transfer(&mut self, index: usize) {
        match self.frames[index].fate {
            Fate::Wanted => {}
            Fate::Cancelled => self.cut(index, Error::Gone),
            Fate::Dropped => self.cut(index, self.why_dropped()),
        }
    }

    fn cut(&mut self, index: usize, cause: Error) {
        let frame = &mut self.frames[index];
        if frame.state != FrameState::Moving {
            return;
        }
        frame.transfer.result = frame.transfer.result.and(Err(cause));
        if core::mem::take(&mut frame.transfer.has_more) {
            self.moving.replace(&mut self.frames, index, None);
        }
        self.end_if_idle(index);
    }

    /// Ends every transfer, as the QP is gone. Their chunks will never complete.
    pub fn fail_transfers(&mut self, cause: Error) {
        for index in 0..self.frames.len() {
            let frame = &mut self.frames[index];
            if frame.state == FrameState::Moving {
                frame.transfer.in_flight = 0;
                frame.transfer.result = Ok(());
                self.cut(index, cause);
            }
        }
    }

    /// Moved to held, and on if the transfer had the last reference. Gives what the handler is to hear.
    #[inline(always)]
    pub fn take_moved(&mut self, shared: &Shared) -> Option<Moved> {
        let (index, frame) = self.moved.pop_front(&mut self.frames)?;
        let ticket = Ticket::new(self.connection, frame.shared.latest_serial(), index, 0);
        let order = frame.order();
        shared.regions.release_all(order.segments.spans(), &frame.shared.last_region);
        let moved = Moved::new(ticket, order, frame.transfer.result);
        frame.state = FrameState::Held;
        if frame.shared.end_transfer() {
            self.on_released(index);
        }
        Some(moved)
    }
}
