//! One connection of a server: the frames that it has notified, and their replies.

use super::{Connection, Ticket};
use crate::fabric::{Completion, Fabric, Span, Work};
use crate::protocol::link::{Id, Link};
use crate::protocol::{Counters, Set};
use crate::wire::frame::{HEAD, Head, Label, Response, Status, record_size};
use crate::wire::handshake::{MAX_FRAMES, Terms};
use crate::{Error, Result};
use core::net::SocketAddr;
use heapless::Deque;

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
    /// The request buffers, which the client can write at any moment.
    pub requests: Span,
    /// The reply buffers, then the buffers for notifies.
    replies: Span,
    pub frame_size: usize,
    count: usize,
    pub frames: [Frame; MAX_FRAMES],
    notified: u32,
    /// Buffers from their notify until their reply is posted; of those, the ones not yet served, in
    /// order, and the ones whose reply is complete.
    taken: Set,
    waiting: Deque<u8, MAX_FRAMES>,
    complete: Set,
    next_receive: usize,
    /// The size of a classic client's notify.
    classic_notify: usize,
    /// Sweeps since the client last gave a sign of life.
    pub silence: u8,
    pub wants_probe: bool,
    /// Why the connection ends at its next turn.
    pub doom: Option<Error>,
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
        spans: (Span, Span),
    ) -> Self {
        let (exposed, local) = bytes(terms);
        Self {
            link,
            connection,
            address,
            classic,
            requests: spans.0.part(0, if classic { 8 } else { exposed }),
            replies: spans.1.part(0, local),
            frame_size: terms.frame_size(),
            count: terms.frames,
            frames: [Frame::default(); _],
            notified: 0,
            taken: Set::EMPTY,
            waiting: Deque::new(),
            complete: Set::EMPTY,
            next_receive: 0,
            classic_notify: 0,
            silence: 0,
            wants_probe: false,
            doom: None,
        }
    }

    /// Registers the buffers and posts a receive for each.
    pub fn open(&mut self, fabric: &mut F) -> Result {
        self.link.open(fabric, self.replies, Some(self.requests))?;
        (0..self.count).try_for_each(|_| self.receive(fabric))
    }

    #[inline]
    fn notify_buffer(&self, index: usize) -> Span {
        self.replies.part(self.count * self.frame_size + index * NOTIFY, NOTIFY)
    }

    #[inline]
    pub fn reply_buffer(&self, buffer: usize) -> Span {
        self.replies.part(buffer * self.frame_size, self.frame_size)
    }

    #[inline]
    fn receive(&mut self, fabric: &mut F) -> Result {
        let index = self.next_receive;
        self.next_receive = if index + 1 == self.count { 0 } else { index + 1 };
        self.link.receive(fabric, index, self.notify_buffer(index))
    }

    /// A classic client's notify.
    pub fn classic_notify<'a>(&self, copy: &'a mut [u8; NOTIFY]) -> &'a [u8] {
        self.notify_buffer(0).snapshot(0, copy);
        &copy[..self.classic_notify.min(NOTIFY)]
    }

    #[inline]
    pub fn on_completion(&mut self, id: Id, completion: Completion) -> Result {
        completion.error.map_or(Ok(()), |&cause| Err(cause))?;
        self.silence = 0;
        if id.entries > 0 {
            self.link.sent(id);
            return Ok(());
        }
        let label = match (self.classic, completion.immediate, completion.length as usize) {
            (true, None, length) => {
                self.classic_notify = length;
                Label::new(self.notified, 0)
            }
            (false, Some(label), _) => Label(label),
            (false, None, NOTIFY) => {
                let mut label = [0; NOTIFY];
                self.notify_buffer(id.buffer.into()).snapshot(0, &mut label);
                Label(u32::from_le_bytes(label))
            }
            _ => return Err(Error::Protocol("a malformed notify")),
        };
        let buffer = label.buffer();
        if buffer >= self.count
            || self.taken.has(buffer)
            || label != Label::new(self.notified, buffer)
        {
            return Err(Error::Protocol("a notify outside the window"));
        }
        self.frames[buffer] = Frame { serial: self.notified, ..Frame::default() };
        self.notified = self.notified.wrapping_add(1);
        self.taken.insert(buffer);
        // The queue holds every buffer there is.
        let _ = self.waiting.push_back(buffer as u8);
        Ok(())
    }

    /// The buffer to serve next, once the device is done with its last reply.
    #[inline]
    fn servable(&self) -> Option<usize> {
        self.waiting
            .front()
            .map(|&buffer| buffer.into())
            .filter(|&buffer| !self.link.busy.has(buffer))
    }

    /// Whether a turn would do something.
    #[inline]
    pub fn is_ready(&self) -> bool {
        let sendable = (self.complete != Set::EMPTY || self.wants_probe) && self.link.has_room();
        self.servable().is_some() || sendable || self.doom.is_some()
    }

    /// Takes the next frame to serve, and holds its reply open.
    #[inline]
    pub fn begin(&mut self) -> Option<usize> {
        let buffer = self.servable()?;
        self.waiting.pop_front();
        self.frames[buffer].open = 1;
        Some(buffer)
    }

    /// Lets go of one hold on a frame's reply, and sends it after the last.
    #[inline]
    pub fn settle(&mut self, buffer: usize, fabric: &mut F, counters: &mut Counters) -> Result {
        self.frames[buffer].open -= 1;
        if self.frames[buffer].open == 0 {
            self.complete.insert(buffer);
        }
        self.send(fabric, counters)
    }

    /// Posts complete replies and a wanted probe, as far as the send queue has room.
    #[inline]
    #[allow(unsafe_code)]
    pub fn send(&mut self, fabric: &mut F, counters: &mut Counters) -> Result {
        while self.link.has_room()
            && let Some(buffer) = self.complete.pop()
        {
            let (frame, span) = (self.frames[buffer], self.reply_buffer(buffer));
            let mut length = frame.length as usize;
            if !self.classic {
                // SAFETY: the link wiped the buffer, the device does not have it, and no handler
                // does either, as the reply is complete.
                let bytes = unsafe { span.part(0, length).bytes() };
                length = if frame.has_gaps { close_gaps(bytes) } else { length };
                bytes[..HEAD].copy_from_slice(
                    &Head { label: Label::new(frame.serial, buffer), length }.encode(),
                );
            }
            self.taken.remove(buffer);
            counters.bytes_sent += length as u64;
            self.receive(fabric)?;
            self.link.post(
                fabric,
                buffer,
                Work { send: Some(span.part(0, length)), ..Work::default() },
            )?;
        }
        if self.wants_probe && self.link.has_room() {
            self.wants_probe = false;
            self.link.probe(fabric, self.replies, true)?;
        }
        Ok(())
    }

    /// Writes a deferred reply into the room kept for it. Gives its buffer and the status it got.
    #[allow(unsafe_code)]
    pub fn fill_in(
        &mut self,
        ticket: Ticket,
        status: Status,
        reply: &[u8],
    ) -> Option<(usize, Status)> {
        let (buffer, at) = (ticket.place as u8 as usize, (ticket.place >> 8) as usize);
        let frame = *self
            .frames
            .get(buffer)
            .filter(|frame| frame.serial == ticket.serial && frame.open > 0)?;
        // SAFETY: the link wiped the buffer, and the device does not have it while it is open. A
        // handler that is running has only bytes past `length`.
        let bytes = unsafe { self.reply_buffer(buffer).part(0, frame.length as usize).bytes() };
        let kept = Response::read(bytes, at).filter(|(kept, _)| kept.status == RESERVED)?.0;
        let response = conclude(status, reply.len(), kept.length);
        let (used, spare) =
            bytes[at..at + record_size(kept.length)].split_at_mut(record_size(response.length));
        used[HEAD..][..response.length].copy_from_slice(&reply[..response.length]);
        seal(used, response);
        if let Some(length) = spare.len().checked_sub(HEAD) {
            spare[..HEAD].copy_from_slice(&Response { status: GAP, length }.encode());
            self.frames[buffer].has_gaps = true;
        }
        Some((buffer, response.status))
    }
}

/// The response for a handler's answer of `length` bytes, where there was `room`.
#[inline]
pub fn conclude(status: Status, length: usize, room: usize) -> Response {
    match status.result() {
        _ if length > room => Response { status: Status::REPLY_TOO_BIG, length: 0 },
        Ok(()) => Response { status, length },
        Err(Error::Handler(own)) => Response { status: Status(own), length },
        Err(_) => Response { status, length: 0 },
    }
}

/// Writes the header and the padding around a payload that is in place.
#[inline]
pub fn seal(record: &mut [u8], response: Response) {
    record[..HEAD].copy_from_slice(&response.encode());
    for padding in &mut record[HEAD + response.length..record_size(response.length)] {
        *padding = 0;
    }
}

/// Moves the records of a frame together, and gives its new length.
#[cold]
fn close_gaps(frame: &mut [u8]) -> usize {
    let (mut from, mut to) = (HEAD, HEAD);
    while let Some((response, _)) = Response::read(frame, from) {
        let size = record_size(response.length);
        if response.status != GAP {
            frame.copy_within(from..from + size, to);
            to += size;
        }
        from += size;
    }
    to
}
