//! One connection of a server: the frames that it has notified, and their replies.

use super::{Connection, Ticket};
use crate::Error;
use crate::fabric::{Completion, Fabric, Span, Step, Work};
use crate::memory::Buffers;
use crate::protocol::link::{Id, Link};
use crate::protocol::{Counters, Set};
use crate::wire::frame::{HEAD, Head, Label, Response, Status, enclose, record_size};
use crate::wire::handshake::{MAX_FRAMES, Terms};
use core::net::SocketAddr;

/// The size of a notify that comes as a send.
const NOTIFY: usize = 4;

/// Statuses that never leave the server: room kept for a later reply, and what that left over.
pub const RESERVED: Status = Status(254);
const GAP: Status = Status(255);

/// The reply to one frame, as it grows.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub serial: u32,
    /// The end of the last record.
    pub length: u32,
    /// Requests that a handler deferred, plus one while the frame is being served.
    pub open: u32,
    has_gaps: bool,
}

pub struct Session<F: Fabric> {
    pub link: Link<F>,
    pub connection: Connection,
    pub address: SocketAddr,
    pub classic: bool,
    /// The client can write these at any moment.
    pub requests: Buffers,
    pub replies: Buffers,
    notifies: Buffers,
    pub frames: [Frame; MAX_FRAMES],
    /// Frames notified and frames served; between them, their buffers in order.
    notified: u32,
    served: u32,
    order: [u8; MAX_FRAMES],
    /// Buffers from their notify until their reply is posted, and those whose reply waits for a
    /// send entry.
    taken: Set,
    unsent: Set,
    next_receive: usize,
    /// The size of a classic client's notify.
    classic_notify: usize,
    /// Sweeps since the client last gave a sign of life.
    pub silence: u8,
    pub wants_probe: bool,
    /// Why the connection ends at its next turn.
    pub doom: Step,
}

/// The exposed bytes and the local bytes of a connection.
pub fn bytes(terms: Terms) -> (usize, usize) {
    (terms.frames * terms.frame_size(), terms.frames * (terms.frame_size() + NOTIFY))
}

impl<F: Fabric> Session<F> {
    pub fn new(
        link: Link<F>,
        connection: Connection,
        address: SocketAddr,
        classic: bool,
        terms: Terms,
        (exposed, local): (Span, Span),
    ) -> Self {
        let (size, count) = (terms.frame_size(), terms.frames);
        Self {
            link,
            connection,
            address,
            classic,
            requests: Buffers::new(exposed, 0, if classic { 8 } else { size }, count),
            replies: Buffers::new(local, 0, size, count),
            notifies: Buffers::new(local, size * count, NOTIFY, count),
            frames: [Frame::default(); _],
            notified: 0,
            served: 0,
            order: [0; _],
            taken: Set::EMPTY,
            unsent: Set::EMPTY,
            next_receive: 0,
            classic_notify: 0,
            silence: 0,
            wants_probe: false,
            doom: Ok(()),
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, fabric: &mut F) -> Step {
        let index = self.next_receive;
        self.next_receive = if index + 1 == self.notifies.count() { 0 } else { index + 1 };
        self.link.receive(fabric, index, self.notifies.get(index))
    }

    /// A classic client's notify.
    pub fn classic_notify<'a>(&self, copy: &'a mut [u8; NOTIFY]) -> &'a [u8] {
        self.notifies.get(0).snapshot(0, copy);
        &copy[..self.classic_notify.min(NOTIFY)]
    }

    /// True if the connection now needs a turn.
    #[inline]
    pub fn on_completion(&mut self, id: Id, completion: Completion) -> Step<bool> {
        completion.error.map_or(Ok(()), Err)?;
        self.silence = 0;
        if id.entries > 0 {
            self.link.sent(id);
            return Ok(self.is_ready());
        }
        let label = match (self.classic, completion.immediate, completion.length as usize) {
            (false, Some(label), _) => Label(label),
            (false, None, NOTIFY) => {
                let mut label = [0; NOTIFY];
                self.notifies.get(id.buffer.into()).snapshot(0, &mut label);
                Label(u32::from_le_bytes(label))
            }
            (true, None, length) => {
                self.classic_notify = length;
                Label::new(self.notified, 0)
            }
            _ => return Err(&Error::Protocol("a malformed notify")),
        };
        let buffer = label.buffer();
        if buffer >= self.requests.count() || self.taken.has(buffer) || label != Label::new(self.notified, buffer) {
            return Err(&Error::Protocol("a notify outside the window"));
        }
        self.order[self.notified as usize % MAX_FRAMES] = buffer as u8;
        self.notified = self.notified.wrapping_add(1);
        self.taken.insert(buffer);
        Ok(true)
    }

    /// The buffer to serve next, once the device is done with its last reply.
    #[inline]
    fn servable(&self) -> Option<usize> {
        let buffer = usize::from(self.order[self.served as usize % MAX_FRAMES]) % MAX_FRAMES;
        (self.served != self.notified && !self.link.busy.has(buffer)).then_some(buffer)
    }

    #[inline]
    pub fn can_catch_up(&self) -> bool {
        (self.unsent != Set::EMPTY || self.wants_probe) && self.link.has_room()
    }

    /// Whether a turn would do something.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.servable().is_some() || self.can_catch_up() || self.doom.is_err()
    }

    /// Takes the next frame to serve, and holds its reply open.
    #[inline]
    pub fn begin(&mut self) -> Option<usize> {
        let buffer = self.servable()?;
        self.frames[buffer] = Frame { serial: self.served, open: 1, ..Frame::default() };
        self.served = self.served.wrapping_add(1);
        Some(buffer)
    }

    /// Lets go of one hold on a frame's reply, and sends it after the last.
    #[inline]
    pub fn settle(&mut self, buffer: usize, fabric: &mut F, counters: &mut Counters) -> Step {
        self.frames[buffer].open -= 1;
        if self.frames[buffer].open == 0 { self.send_late(buffer, fabric, counters) } else { Ok(()) }
    }

    /// The one copy of `send` for all but immediate answers.
    #[inline(never)]
    fn send_late(&mut self, buffer: usize, fabric: &mut F, counters: &mut Counters) -> Step {
        self.send(buffer, fabric, counters)
    }

    /// Posts a complete reply, or keeps it until the send queue has room.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn send(&mut self, buffer: usize, fabric: &mut F, counters: &mut Counters) -> Step {
        if !self.link.has_room() {
            self.unsent.insert(buffer);
            return Ok(());
        }
        let frame = self.frames[buffer % MAX_FRAMES];
        let mut span = self.replies.get(buffer).first(frame.length as usize);
        if !self.classic {
            // SAFETY: the link wiped the buffer, the device does not have it, and no handler does
            // either, as the reply is complete.
            let (head, records) = unsafe { span.bytes_mut() }.split_at_mut(HEAD);
            if frame.has_gaps {
                span = span.first(HEAD + close_gaps(records));
            }
            head.copy_from_slice(&Head { label: Label::new(frame.serial, buffer), length: span.size() }.encode());
        }
        self.taken.remove(buffer);
        counters.bytes_sent += span.size() as u64;
        self.receive(fabric)?;
        self.link.post(fabric, buffer, Work { send: Some(span), ..Work::default() })
    }

    /// Posts a reply that had to wait, or else a wanted probe. The send queue has room.
    #[cold]
    pub fn catch_up(&mut self, fabric: &mut F, counters: &mut Counters) -> Step {
        match self.unsent.pop() {
            Some(buffer) => self.send_late(buffer, fabric, counters),
            None => {
                self.wants_probe = false;
                self.link.probe(fabric, self.replies.get(0), true)
            }
        }
    }

    /// Writes a deferred reply into the room kept for it. Gives its buffer and the status it got.
    #[allow(unsafe_code)]
    pub fn fill_in(&mut self, ticket: Ticket, status: Status, reply: &[u8]) -> Option<(usize, Status)> {
        let (buffer, at) = (ticket.place as u8 as usize, (ticket.place >> 8) as usize);
        let frame = *self.frames.get(buffer).filter(|frame| frame.serial == ticket.serial && frame.open > 0)?;
        // SAFETY: the link wiped the buffer, and the device does not have it while it is open. A
        // handler that is running has only bytes past `length`.
        let bytes = unsafe { self.replies.get(buffer).first(frame.length as usize).bytes_mut() }.get_mut(at..)?;
        let kept = Response::read(bytes).filter(|(kept, ..)| kept.status == RESERVED)?.0;
        let response = conclude(status, reply.len(), kept.length);
        let (used, spare) = bytes[..record_size(kept.length)].split_at_mut(record_size(response.length));
        used[HEAD..][..response.length].copy_from_slice(&reply[..response.length]);
        enclose(used, response.encode(), response.length);
        if let Some((header, gap)) = spare.split_first_chunk_mut() {
            *header = Response { status: GAP, length: gap.len() }.encode();
            self.frames[buffer].has_gaps = true;
        }
        Some((buffer, response.status))
    }
}

/// The response for a handler's answer of `length` bytes, where there was `room`.
#[inline]
pub fn conclude(status: Status, length: usize, room: usize) -> Response {
    match status {
        Status::UNKNOWN_METHOD | Status::REPLY_TOO_BIG => Response { status, length: 0 },
        _ if length > room => Response { status: Status::REPLY_TOO_BIG, length: 0 },
        Status::OK => Response { status, length },
        Status(own) => Response { status: Status(own.max(Status::FAILED.0)), length },
    }
}

/// Moves records together, and gives their new length.
#[cold]
fn close_gaps(records: &mut [u8]) -> usize {
    let (mut from, mut to) = (0, 0);
    while let Some((response, ..)) = Response::read(&records[from..]) {
        let size = record_size(response.length);
        if response.status != GAP {
            records.copy_within(from..from + size, to);
            to += size;
        }
        from += size;
    }
    to
}
