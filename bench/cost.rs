//! The library's own cost: a client and a server in one thread, on a fabric that only copies.
//! `bench/cost.sh` counts its instructions, less those inside the fabric's functions.
//!
//! `cost lone|submit|many SUMS CLIENTS ACTIVE`

use std::cell::{Cell, RefCell, UnsafeCell};
use std::hint::black_box;
use std::net::SocketAddr;
use sumrdma::fabric::*;
use sumrdma::*;

/// A ring that checks nothing.
struct Ring<T, const N: usize>(Vec<T>, usize, usize);

impl<T: Copy, const N: usize> Ring<T, N> {
    fn new(filler: T) -> Self {
        Self(vec![filler; N], 0, 0)
    }

    #[inline(always)]
    fn push(&mut self, item: T) {
        // SAFETY: the vector has `N` items.
        *unsafe { self.0.get_unchecked_mut(self.2 % N) } = item;
        self.2 += 1;
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<T> {
        (self.1 != self.2).then(|| {
            self.1 += 1;
            // SAFETY: the vector has `N` items.
            *unsafe { self.0.get_unchecked((self.1 - 1) % N) }
        })
    }
}

/// What an object's peers can reach.
struct Inbox {
    completions: UnsafeCell<Ring<Completion, 8192>>,
    events: RefCell<Vec<Event<&'static End>>>,
    has_events: Cell<bool>,
}

struct End {
    inbox: &'static Inbox,
    receives: UnsafeCell<Ring<(u64, *mut u8), 8>>,
    peer: Cell<Option<&'static End>>,
}

struct Direct {
    inbox: &'static Inbox,
    /// For a client, the server, which runs whenever the client looks for a completion in vain.
    server: Option<(&'static Inbox, &'static RefCell<Server<Direct>>)>,
    due: bool,
}

impl Inbox {
    fn new() -> &'static Self {
        let completions = Ring::new(Completion { id: 0, length: 0, immediate: None, error: None }).into();
        Box::leak(Box::new(Self { completions, events: RefCell::default(), has_events: false.into() }))
    }

    fn tell(&self, event: Event<&'static End>) {
        self.events.borrow_mut().push(event);
        self.has_events.set(true);
    }

    fn end(&'static self) -> &'static End {
        Box::leak(Box::new(End {
            inbox: self,
            receives: Ring::new((0, std::ptr::null_mut())).into(),
            peer: None.into(),
        }))
    }

    #[inline(always)]
    fn complete(&self, id: u64, length: usize, immediate: Option<u32>) {
        // SAFETY: there is one thread, and no borrow of the ring outlives its statement.
        unsafe { &mut *self.completions.get() }.push(Completion { id, length: length as u32, immediate, error: None });
    }
}

// SAFETY: both ends are this library, whose posts fit the peer's buffers, and no link is closed
// before the process ends.
unsafe impl Fabric for Direct {
    type Link = &'static End;

    fn page_size(&self) -> usize {
        4096
    }
    #[inline(never)]
    fn now(&self) -> u64 {
        black_box(1)
    }
    fn listen(&mut self, address: SocketAddr, _: &Queues) -> Result<SocketAddr> {
        Ok(address)
    }
    fn resolve(&mut self, _: SocketAddr, _: &Queues) -> Result<Self::Link> {
        self.inbox.tell(Event::Resolved);
        Ok(self.inbox.end())
    }
    fn device(&self, _: Option<&Self::Link>) -> Name {
        Name::new()
    }
    fn open(&mut self, _: &mut Self::Link, _: u16, _: Span, _: Option<Span>) -> Result<Grant> {
        Ok(Grant { inline: 64, immediate: true, key: 1 })
    }
    fn connect(&mut self, link: &mut Self::Link, private: &[u8]) -> Result {
        let far = self.server.unwrap().0.end();
        far.peer.set(Some(link));
        link.peer.set(Some(far));
        far.inbox.tell(Event::Request(far, ([192, 0, 2, 1], 1).into(), private.try_into().unwrap()));
        self.due = true;
        Ok(())
    }
    fn establish(&mut self, _: &mut Self::Link) -> Result {
        Ok(())
    }
    fn accept(&mut self, link: &mut Self::Link, private: &[u8]) -> Result {
        link.peer.get().unwrap().inbox.tell(Event::Accepted(private.try_into().unwrap()));
        Ok(())
    }
    fn reject(&mut self, _: &mut Self::Link, _: &[u8]) {}
    fn disconnect(&mut self, _: &mut Self::Link) {}
    fn close(&mut self, _: Self::Link, cause: Error) -> Error {
        cause
    }

    #[inline(never)]
    fn receive(&mut self, link: &mut Self::Link, id: u64, into: Span) -> Step {
        // SAFETY: as in `Inbox::complete`.
        unsafe { &mut *link.receives.get() }.push((id, into.start()));
        black_box(Ok(()))
    }

    #[inline(never)]
    fn post(&mut self, link: &mut Self::Link, id: u64, work: &Work) -> Step {
        let peer = link.peer.get().unwrap();
        // SAFETY: as in `Inbox::complete`.
        let (receive, buffer) = unsafe { &mut *peer.receives.get() }.pop().unwrap();
        let (span, to) = match work.write {
            Some((span, to)) => (span, std::ptr::with_exposed_provenance_mut(to.address as usize)),
            None => (work.send.unwrap(), buffer),
        };
        // SAFETY: the peer exposed or posted that memory, and the bytes fit.
        unsafe { to.copy_from_nonoverlapping(span.start(), span.size()) };
        peer.inbox.complete(receive, span.size(), work.immediate);
        if work.signal {
            self.inbox.complete(id, 0, None);
        }
        self.due = true;
        black_box(Ok(()))
    }

    #[inline(never)]
    fn completion(&mut self) -> Option<Completion> {
        if std::mem::take(&mut self.due)
            && let Some((_, server)) = self.server
        {
            serve(server);
        }
        // SAFETY: as in `Inbox::complete`.
        unsafe { &mut *self.inbox.completions.get() }.pop()
    }

    #[inline(never)]
    fn event(&mut self) -> Option<(u16, Event<Self::Link>)> {
        self.inbox.has_events.take().then(|| (0, self.inbox.events.borrow_mut().remove(0)))
    }
    fn arm(&mut self) -> bool {
        false
    }
    fn wait(&mut self, _: u64) {}
    fn descriptor(&self) -> i32 {
        -1
    }
    fn alert(&mut self, _: u64) {}
}

#[inline(never)]
fn serve(server: &RefCell<Server<Direct>>) {
    server.borrow_mut().poll(&mut ()).unwrap();
}

/// Out of line and blind to its arguments, as it is for a C caller.
#[inline(never)]
fn submit(client: &mut Client<Direct>, method: u16, request: &[u8], room: usize, tag: u64) -> bool {
    client.submit(method, request, room, tag).is_ok()
}

fn pipeline(client: &mut Client<Direct>, count: usize) {
    let (mut sent, mut ended) = (0, 0);
    let (method, size, room) = black_box((SUM, 8, 4));
    while ended < count {
        while sent < count && submit(client, method, &wire::frame::pair(sent as u32, 7)[..size], room, sent as u64) {
            sent += 1;
        }
        ended += client
            .poll(256, |tag, reply| assert!(reply.is_ok_and(|reply| *reply.bytes == (tag as u32 + 7).to_le_bytes())));
    }
}

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().collect();
    let [sums, clients, active] = [2, 3, 4].map(|at| arguments[at].parse::<usize>().unwrap());
    let (mut options, address) = (Options::default(), ([192, 0, 2, 1], 1).into());
    options.clients = clients as u32;
    let (inbox, memory) = (Inbox::new(), |size| vec![0; size].leak());
    let fabric = Direct { inbox, server: None, due: false };
    let server = Server::new(fabric, memory(Server::<Direct>::bytes(&options, 4096)?), &options)?;
    let server = &*Box::leak(Box::new(RefCell::new(server)));
    let mut all = vec![];
    for _ in 0..clients {
        let fabric = Direct { inbox: Inbox::new(), server: Some((inbox, server)), due: false };
        let mut client = Client::new(fabric, memory(Client::<Direct>::bytes(&options, 4096)?), &options)?;
        client.connect(address)?;
        all.push(client);
    }
    for client in &mut all[..active] {
        let count = sums / active;
        match arguments[1].as_str() {
            "lone" => (0..count as u32).for_each(|a| assert!(client.add(a, 7) == Ok(a + 7))),
            "submit" => pipeline(client, count),
            _ => client.add_many((0..count as u32).map(|a| (a, 7)), |at, sum| assert!(sum == at as u32 + 7))?,
        }
    }
    Ok(())
}
