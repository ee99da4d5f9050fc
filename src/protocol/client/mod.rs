//! The client, as its callers see it.

mod blocking;
mod connection;
mod window;

use super::link::Link;
use super::pace::Pace;
use super::{Counters, queues, terms};
use crate::fabric::{Fabric, NEVER, Name, Queues, Remote, Span};
use crate::wire::frame::{SUM, Status};
use crate::wire::handshake::Terms;
use crate::{Error, Memory, Options, Result};
use connection::{CLASSIC_BYTES, State, Wire};
use core::net::{Ipv4Addr, SocketAddr};
use window::{Draft, Window};

/// What a server answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// How the request went.
    pub status: Status,
    /// The reply's bytes.
    pub bytes: &'a [u8],
}

impl Reply<'_> {
    const EMPTY: Self = Self { status: Status::OK, bytes: &[] };
}

/// One connection to a server, framed or classic.
///
/// Every request that it accepts ends exactly once. When the connection fails, so does all that is
/// in flight, and so does each later request, with the same error, until the next connect.
///
/// Dropping it does not wait, except to finish a connect or a classic exchange, which the original
/// server does not survive having cut short.
pub struct Client<F: Fabric> {
    fabric: F,
    pace: Pace,
    window: Window,
    link: Option<Link<F>>,
    state: State,
    wire: Wire,
    /// Our own limits, and those agreed on.
    most: Terms,
    terms: Terms,
    remote: Remote,
    queues: Queues,
    /// All registered memory, and the part of it that classic exchanges use.
    registered: Span,
    classic: Span,
    peer: SocketAddr,
    device: Name,
    generation: u32,
    timeout: u64,
    /// When the step of setting up or leaving must be over.
    deadline: u64,
    pause_until: u64,
    /// Why the client is closed.
    cause: Error,
    closing: bool,
    connect_tag: Option<u64>,
    disconnect_tag: Option<u64>,
    counters: Counters,
}

impl<F: Fabric> Client<F> {
    /// The memory that a client needs, at any alignment.
    pub fn bytes(options: &Options, page_size: usize) -> Result<usize> {
        options.check()?;
        let (buffers, tags) = Window::bytes(terms(options));
        Ok(page_size + (buffers + CLASSIC_BYTES).next_multiple_of(page_size) + tags)
    }

    /// Makes a client that is not yet connected.
    pub fn new(fabric: F, memory: impl Into<Memory>, options: &Options) -> Result<Self> {
        options.check()?;
        let (mut memory, most, page) = (memory.into(), terms(options), fabric.page_size());
        let buffers = Window::bytes(most).0;
        let pages = memory.take((buffers + CLASSIC_BYTES).next_multiple_of(page), page)?;
        Ok(Self {
            fabric,
            pace: Pace::new(options),
            window: Window::new(&mut memory, pages.part(0, buffers), most)?,
            link: None,
            state: State::Closed,
            wire: Wire::Unknown,
            most,
            terms: most,
            remote: Remote::default(),
            queues: queues(options, 1),
            registered: pages,
            classic: pages.part(buffers, CLASSIC_BYTES),
            peer: (Ipv4Addr::UNSPECIFIED, 0).into(),
            device: Name::new(),
            generation: 0,
            timeout: options.timeout_ns(),
            deadline: NEVER,
            pause_until: NEVER,
            cause: Error::State("not connected; connect first"),
            closing: false,
            connect_tag: None,
            disconnect_tag: None,
            counters: Counters::default(),
        })
    }

    /// Starts to connect. The outcome comes from [`Self::poll`], with `tag`.
    pub fn submit_connect(&mut self, peer: SocketAddr, tag: u64) -> Result {
        self.start(peer)?;
        self.connect_tag = Some(tag);
        self.leave();
        Ok(())
    }

    fn start(&mut self, peer: SocketAddr) -> Result {
        if self.state != State::Closed {
            return Err(Error::State("already connected; disconnect first"));
        }
        if self.has_completions() {
            return Err(Error::State("completions of the last connection wait; poll them first"));
        }
        if peer.ip().is_unspecified() || peer.port() == 0 {
            return Err(Error::Address("a client needs a host and a port above 0; write HOST[:PORT]"));
        }
        (self.peer, self.wire, self.device) = (peer, Wire::Unknown, Name::new());
        self.dial().inspect_err(|&cause| self.end(cause))
    }

    /// Starts to end the connection. What is in flight fails; then `tag` comes from [`Self::poll`].
    pub fn submit_disconnect(&mut self, tag: u64) -> Result {
        if self.disconnect_tag.is_some() {
            return Err(Error::State("already disconnecting; poll for its completion"));
        }
        self.disconnect_tag = Some(tag);
        self.hang_up();
        self.leave();
        Ok(())
    }

    fn hang_up(&mut self) {
        self.closing = self.state != State::Closed;
        if self.wire == Wire::Classic {
            self.flush();
        }
        self.advance();
    }

    /// Queues a copy of a request, without blocking. It leaves when its frame is full, or at the
    /// next poll or blocking call. [`Error::Again`] means that a completion must be polled first.
    #[inline]
    pub fn submit(&mut self, method: u16, request: &[u8], room: usize, tag: u64) -> Result {
        if method == SUM
            && room >= 4
            && let Ok(pair) = request.try_into()
            && let Some(full) = self.window.extend_run(pair, tag)
        {
            if full {
                self.flush_and_leave();
            }
            return Ok(());
        }
        self.submit_record(method, request, room, tag)
    }

    #[inline(never)]
    fn submit_record(&mut self, method: u16, request: &[u8], room: usize, tag: u64) -> Result {
        let room = self.check_request(method, request, room)?;
        let mut full = self.window.push(method, request, room, tag);
        if full.is_none() {
            self.flush();
            if let Some(draft) = self.begin(false) {
                self.window.fill(draft);
                full = self.window.push(method, request, room, tag);
            }
        }
        if full == Some(true) {
            self.flush_and_leave()
        } else {
            self.leave()
        }
        if full.is_some() { Ok(()) } else { self.check_open().and(Err(Error::Again)) }
    }

    #[inline(never)]
    fn flush_and_leave(&mut self) {
        self.flush();
        self.leave();
    }

    /// Does what is due, without blocking, and gives `each` up to `limit` completions with their
    /// tags. Returns their number.
    #[inline]
    pub fn poll(&mut self, limit: usize, mut each: impl FnMut(u64, Result<Reply<'_>>)) -> usize {
        self.flush();
        self.turn(false);
        let mut count = 0;
        if limit > 0
            && self.is_settled()
            && let Some(tag) = self.connect_tag.take()
        {
            each(tag, if self.wire == Wire::Unknown { Err(self.cause) } else { Ok(Reply::EMPTY) });
            count += 1;
        }
        let (delivered, failed) = self.window.deliver(limit - count, self.cause, &mut each);
        self.counters.request_errors += failed as u64;
        count += delivered;
        if count < limit
            && self.state == State::Closed
            && let Some(tag) = self.disconnect_tag.take()
        {
            each(tag, Ok(Reply::EMPTY));
            count += 1;
        }
        self.leave();
        count
    }

    /// The descriptor that is readable when [`Self::poll`] has work. It outlives connections.
    pub fn descriptor(&mut self) -> i32 {
        self.pace.watched = true;
        self.leave();
        self.fabric.descriptor()
    }

    /// The agreed message size; 0 unless connected on the framed wire.
    pub fn message_size(&self) -> usize {
        if self.state == State::Open { self.terms.message } else { 0 }
    }

    /// The device of the latest connection; empty until it is known.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// What this client has done.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    #[inline]
    fn check_open(&self) -> Result {
        match self.state {
            State::Open => Ok(()),
            State::Closed => Err(self.cause),
            _ if self.closing => Err(Error::Closed),
            _ if self.wire == Wire::Unknown => Err(Error::State("still connecting; poll for its completion first")),
            _ => Ok(()),
        }
    }

    /// Checks a request, and gives the room to reserve for its reply.
    fn check_request(&self, method: u16, request: &[u8], room: usize) -> Result<usize> {
        self.check_open()?;
        match method {
            SUM if request.len() == 8 && room >= 4 => Ok(4),
            SUM => Err(Error::Argument("method 0 is the sum; give it 8 bytes and room for 4, or use another")),
            _ if self.wire == Wire::Classic => Err(Error::Classic),
            _ if request.len() > self.terms.message => Err(Error::RequestTooBig(self.terms.message)),
            _ => Ok(room.min(self.terms.message)),
        }
    }

    /// Starts a frame, if one can be sent.
    #[inline(always)]
    fn begin(&mut self, blocking: bool) -> Option<Draft> {
        let room = match self.state {
            State::Open => self.link.as_ref().is_some_and(Link::has_room),
            state => state != State::Closed,
        };
        if room { self.window.begin(blocking) } else { None }
    }

    /// Whether the last connect has an outcome.
    fn is_settled(&self) -> bool {
        self.wire != Wire::Unknown || self.state == State::Closed
    }

    fn has_completions(&self) -> bool {
        self.window.has_completions()
            || self.connect_tag.is_some() && self.is_settled()
            || self.disconnect_tag.is_some() && self.state == State::Closed
    }

    #[inline]
    fn leave(&mut self) {
        if self.pace.watched {
            self.set_descriptor();
        }
    }

    #[inline(never)]
    fn set_descriptor(&mut self) {
        let alarm = if self.window.is_filling() || self.has_completions() { 0 } else { self.alarm() };
        self.pace.leave(&mut self.fabric, alarm);
    }
}

impl<F: Fabric> Drop for Client<F> {
    fn drop(&mut self) {
        self.hang_up();
        while self.state != State::Closed {
            self.await_news();
        }
    }
}
