//! [`Fabric`] on libibverbs and librdmacm.

mod address;
mod device;
mod events;
mod goodbyes;
mod id;
mod link;
mod listener;
mod waiter;

#[allow(unused_imports)]
pub use address::{lookup, lookup_all};
pub use waiter::Stopper;

use crate::fabric::{Completion, Event, Fabric, Grant, LISTENER, Name, Queues, Span, Step, Work};
use crate::{Error, Options, Result};
use core::ffi::c_int;
use core::net::SocketAddr;
use core::ptr::null_mut;
use device::Devices;
use goodbyes::Goodbyes;
use id::CmId;
use link::Link;
use rdma_sys::*;
use waiter::{Source, Waiter};

/// The fabric of this machine's RDMA devices. It opens none until it connects or listens.
pub struct Verbs {
    waiter: Waiter,
    /// Null until first needed.
    channel: *mut rdma_event_channel,
    /// For IPv4 and IPv6.
    listeners: heapless::Vec<CmId, 2>,
    listener_device: Name,
    goodbyes: Goodbyes,
    devices: Devices,
    options: Options,
    /// Send and receive entries a link, and completion entries a device.
    sends: u32,
    receives: u32,
    entries: u32,
    /// Bytes registered for open links.
    locked: u64,
    /// What the last wait noticed, and no call has fetched.
    has_events: bool,
    has_stop: bool,
}

// SAFETY: verbs and rdma_cm objects may be used from any thread, and these have one owner.
unsafe impl Send for Verbs {}

/// The size of a page of memory.
pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The bytes that registering `span` locks.
fn pages(span: Span) -> u64 {
    (span.start().addr() % page_size() + span.size()).next_multiple_of(page_size()) as u64
}

fn errno() -> c_int {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

/// The error for a failed `call`.
fn failure(call: &'static str, errno: c_int) -> Error {
    match errno {
        libc::EMFILE | libc::ENFILE => Error::Descriptors,
        _ => Error::System(call, errno),
    }
}

/// Checks the result of a call that gives -1 and sets `errno`, or gives the number itself with
/// either sign.
fn check(call: &'static str, result: c_int) -> Result {
    match result {
        0 => Ok(()),
        -1 => Err(failure(call, errno())),
        _ => Err(failure(call, result.saturating_abs())),
    }
}

/// Checks the result of a call that gives null and sets `errno`.
fn made<T>(call: &'static str, object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(failure(call, errno())) } else { Ok(object) }
}

impl Verbs {
    /// Takes the type of service, the ack timeout and the source address from `options`.
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            waiter: Waiter::new()?,
            channel: null_mut(),
            listeners: heapless::Vec::new(),
            listener_device: Name::new(),
            goodbyes: Goodbyes::new(),
            devices: Devices::new(),
            options: *options,
            sends: 0,
            receives: 0,
            entries: 0,
            locked: 0,
            has_events: false,
            has_stop: false,
        })
    }

    /// A handle that stops the server on this fabric.
    pub fn stopper(&self) -> Result<Stopper> {
        self.waiter.stopper()
    }

    /// Readies the fabric for links with these queues.
    fn prepare(&mut self, queues: &Queues) -> Result {
        (self.sends, self.receives) = (queues.sends, queues.receives);
        self.entries = queues.links * (queues.sends + queues.receives);
        if !self.channel.is_null() {
            return Ok(());
        }
        // libibverbs loads its drivers once. Short of descriptors then, it finds no device ever after.
        self.waiter.check_spare_descriptors()?;
        // SAFETY: the call has no preconditions.
        let channel = made("rdma_create_event_channel", unsafe { rdma_create_event_channel() });
        let channel = channel.map_err(|error| match error {
            Error::System(_, libc::ENODEV | libc::ENOENT | libc::ENOSYS | libc::EPERM) => Error::NoDevice,
            _ => error,
        })?;
        // SAFETY: the channel was just made, and has no ids.
        unsafe { self.waiter.add((*channel).fd, Source::Events).inspect_err(|_| rdma_destroy_event_channel(channel))? };
        self.channel = channel;
        Ok(())
    }

    /// The error for an address that does not bind, resolve or connect.
    fn explain_address(&self, error: Error) -> Error {
        match error {
            Error::System(_, libc::ENODEV | libc::EADDRNOTAVAIL) => Error::NotRdma(self.working_address()),
            Error::System(_, libc::EADDRINUSE) => Error::PortInUse,
            Error::System(_, libc::ECONNREFUSED) => Error::NotListening,
            Error::System(
                _,
                libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENETDOWN | libc::ENODATA | libc::ENXIO,
            ) => Error::Unreachable,
            _ => error,
        }
    }

    /// Long enough for a slow neighbour, and short enough to try again within the timeout.
    fn resolve_ms(&self) -> c_int {
        self.options.timeout_ms.div_ceil(2).min(2000) as c_int
    }
}

// SAFETY: a device writes only through the keys that `Link::open` registers: remotely within the
// exposed span, and locally within posted receives. `Link::close` destroys the queue pair first.
unsafe impl Fabric for Verbs {
    type Link = Link;

    fn page_size(&self) -> usize {
        page_size()
    }

    fn now(&self) -> u64 {
        waiter::now()
    }

    fn listen(&mut self, address: SocketAddr, queues: &Queues) -> Result<SocketAddr> {
        self.listeners.clear();
        self.listener_device.clear();
        self.prepare(queues)?;
        self.bind_all(address, queues.links).inspect_err(|_| self.listeners.clear())
    }

    fn resolve(&mut self, address: SocketAddr, queues: &Queues) -> Result<Link> {
        self.prepare(queues)?;
        let id = CmId::new(self.channel, 0)?;
        id.tune(&self.options)?;
        id.resolve(self.options.source, address, self.resolve_ms()).map_err(|error| self.explain_address(error))?;
        Ok(Link::new(id))
    }

    fn stop_listening(&mut self) {
        // The kernel refuses the requests that we have not read.
        self.listeners.clear();
    }

    fn link_device(&self, link: &Link) -> Name {
        link.id.device_name()
    }

    fn listener_device(&self) -> Name {
        self.listener_device.clone()
    }

    fn device(&self, link: Option<&Link>) -> Name {
        link.map_or_else(|| self.listener_device(), |link| self.link_device(link))
    }

    fn open(&mut self, link: &mut Link, slot: u16, local: Span, exposed: Option<Span>) -> Result<Grant> {
        link.locked = [pages(local), exposed.map_or(0, pages)];
        self.locked += link.locked.iter().sum::<u64>();
        link.id.set_slot(slot);
        if exposed.is_some() {
            link.id.tune(&self.options)?;
        }
        let opened = self.devices.acquire(link.id.context(), self.entries, &self.waiter).and_then(|(device, queue)| {
            link.device = Some(device);
            link.open(queue, (self.sends, self.receives), local, exposed)
        });
        opened.map_err(|error| link::explain_memory(error, self.locked))
    }

    fn register(&mut self, link: &mut Link, local: Span) -> Result<bool> {
        self.locked = self.locked - link.locked[0] + pages(local);
        link.locked[0] = pages(local);
        link.replace_local(local).map(|()| true).map_err(|error| link::explain_memory(error, self.locked))
    }

    fn connect(&mut self, link: &mut Link, private: &[u8]) -> Result {
        link.connect(private).map_err(|error| self.explain_address(error))
    }

    fn establish(&mut self, link: &mut Link) -> Result {
        link.establish().inspect(|()| link.connected = true)
    }

    fn accept(&mut self, link: &mut Link, private: &[u8]) -> Result {
        link.accept(private).inspect(|()| link.connected = true)
    }

    fn reject(&mut self, link: &mut Link, private: &[u8]) {
        link.id.reject(private);
    }

    fn disconnect(&mut self, link: &mut Link) {
        link.id.disconnect();
    }

    fn close(&mut self, link: Link, cause: Error) -> Error {
        let cause = match cause {
            // On iWARP the first sign of a peer's goodbye is a flush.
            Error::Flushed if link.id.is_iwarp() => Error::Disconnected,
            Error::Closed | Error::Disconnected | Error::DeviceLost => cause,
            _ if link.connected && link.id.is_port_down() => Error::LinkDown,
            _ => cause,
        };
        self.locked -= link.locked.iter().sum::<u64>();
        let (device, id) = link.close();
        if let Some(device) = device {
            self.devices.release(device, &self.waiter);
        }
        // The id goes last, as librdmacm may close the device with it.
        if let Error::LinkDown = cause {
            self.goodbyes.push(id);
        }
        cause
    }

    fn receive(&mut self, link: &mut Link, id: u64, into: Span) -> Step {
        link.receive(id, into)
    }

    fn post(&mut self, link: &mut Link, id: u64, work: &Work) -> Step {
        link.post(id, work)
    }

    fn completion(&mut self) -> Option<Completion> {
        self.devices.completion()
    }

    fn event(&mut self) -> Option<(u16, Event<Link>)> {
        if core::mem::take(&mut self.has_stop) {
            return Some((LISTENER, Event::Stop));
        }
        // librdmacm allocates for every read, so read only when there is something.
        while self.has_events {
            match self.read_event() {
                Some((slot, Some(event))) => return Some((slot, event)),
                Some((_, None)) => {}
                None => self.has_events = false,
            }
        }
        None
    }

    fn arm(&mut self) -> bool {
        self.devices.arm()
    }

    fn wait(&mut self, nanoseconds: u64) {
        self.waiter.wait(nanoseconds, |source| match source {
            Source::Events => self.has_events = true,
            Source::Stop => self.has_stop = true,
            Source::Device(index) => self.devices.on_readable(index),
        });
    }

    fn descriptor(&self) -> i32 {
        self.waiter.descriptor()
    }

    fn alert(&mut self, time: u64) {
        self.waiter.alert(time);
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        self.listeners.clear();
        self.goodbyes.release(|_| false);
        if !self.channel.is_null() {
            // SAFETY: the channel's last id has just gone; clients and servers close links first.
            unsafe { rdma_destroy_event_channel(self.channel) };
        }
    }
}
