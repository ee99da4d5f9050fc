//! A real server and real clients on the simulated network, with a ledger of what each is owed.
//!
//! Nobody is polled unless an edge-triggered loop would wake, and the clock jumps only when nothing
//! else can happen. So a lost wake-up shows as a request that needed a timer.

use crate::fabric::{PAGE, Simulated};
use crate::network::{Network, Node, SERVER};
use crate::service::{Service, expected};
use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use sumrdma::fabric::Grant;
use sumrdma::*;

pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 0), 20000));
pub const TIMEOUT: u64 = 5_000_000_000;

pub struct User {
    pub client: Client<Simulated>,
    /// The reply that each tag must get, and the time by which it must have ended.
    pub owed: HashMap<u64, ((Status, Vec<u8>), u64)>,
    /// Whether it may see errors, and whether it may see wrong answers.
    pub victim: bool,
    pub deceived: bool,
    pub leaving: bool,
    pub answers: usize,
}

pub struct World {
    pub users: Vec<User>,
    pub host: Rc<RefCell<(Server<Simulated>, Service)>>,
    pub network: Rc<RefCell<Network>>,
    pub next_tag: u64,
    others: Rc<dyn Fn() -> bool>,
    /// Last, so that it outlives the objects.
    _memory: Vec<Vec<u8>>,
}

/// Dirty memory of exactly the size asked for, at an odd address.
fn lend(all: &mut Vec<Vec<u8>>, size: Result<usize>) -> Memory {
    all.push(vec![0xa5; size.unwrap() + 1]);
    // SAFETY: the world keeps the bytes until its objects are gone, and never looks at them.
    unsafe { Memory::from_raw(all.last_mut().unwrap().as_mut_ptr().add(1), size.unwrap()) }
}

impl User {
    pub fn judge(&mut self, wanted: &(Status, Vec<u8>), got: Result<Reply<'_>>) {
        match got {
            Ok(reply) => assert!(
                self.deceived || (reply.status, reply.bytes) == (wanted.0, &wanted.1),
                "{reply:?} is not {wanted:?}"
            ),
            Err(error) => assert!(self.victim || self.leaving && error == Error::Closed, "a bystander got {error:?}"),
        }
        self.answers += usize::from(got.is_ok());
    }
}

impl World {
    /// A world with random devices and options.
    pub fn new(mut network: Network, clients: usize) -> Self {
        let mut memory = vec![];
        let options: Vec<_> = (0..=clients)
            .map(|node| {
                let (random, mut options) = (&mut network.random, Options::default());
                (options.clients, options.frames) = (clients as u32 + 1, random.pick(&[1, 1, 2, 4, 7]));
                (options.message_size, options.spin_us) = (random.pick(&[8, 21, 64, 200, 200]), random.pick(&[0, 3]));
                let grant = Grant { inline: random.pick(&[0, 24, 64]), immediate: !random.one_in(4), key: 0 };
                let classic = node != SERVER && random.one_in(6);
                network.nodes.push(Node { grant, classic, ..Node::default() });
                options
            })
            .collect();
        let network = Rc::new(RefCell::new(network));
        let fabric = |node, others| Simulated { network: network.clone(), node, others };
        let lent = lend(&mut memory, Server::<Simulated>::bytes(&options[SERVER], PAGE));
        let mut server = Server::new(fabric(SERVER, Rc::new(|| false)), lent, &options[SERVER]).unwrap();
        while server.listen(ADDRESS).is_err() {}
        server.descriptor();
        let host = Rc::new(RefCell::new((server, Service::default())));
        let (weak, shared) = (Rc::downgrade(&host), network.clone());
        let others: Rc<dyn Fn() -> bool> = Rc::new(move || {
            let host = weak.upgrade().unwrap();
            let (server, service) = &mut *host.borrow_mut();
            if shared.borrow_mut().nodes[SERVER].take_edge() {
                return server.poll(service).or_else(|_| server.listen(ADDRESS)).is_ok();
            }
            let Some((ticket, reply)) = service.deferred.pop() else { return false };
            let _ = server.reply(ticket, Status::OK, &reply);
            assert_eq!(server.reply(ticket, Status::OK, &reply), Err(Error::Gone));
            true
        });
        let users = (1..=clients).map(|node| {
            let lent = lend(&mut memory, Client::<Simulated>::bytes(&options[node], PAGE));
            let mut client = Client::new(fabric(node, others.clone()), lent, &options[node]).unwrap();
            client.descriptor();
            User { client, owed: HashMap::new(), victim: false, deceived: false, leaving: false, answers: 0 }
        });
        Self { users: users.collect(), host, network, next_tag: 1, others, _memory: memory }
    }

    pub fn below(&self, end: usize) -> usize {
        self.network.borrow_mut().random.below(end)
    }

    pub fn tag(&mut self) -> u64 {
        self.next_tag += 1;
        self.next_tag
    }

    /// The time that work may take apart from timeouts. A classic client's pauses hold up everyone.
    pub fn slack(&self) -> u64 {
        if self.network.borrow().nodes.iter().any(|node| node.classic) { TIMEOUT / 10 } else { TIMEOUT / 100 }
    }

    /// Enters a submitted request, connect or disconnect in the ledger.
    pub fn owe(&mut self, user: usize, tag: u64, reply: (Status, Vec<u8>), timeouts: u64) {
        let deadline = self.network.borrow().now + timeouts * TIMEOUT + self.slack();
        self.users[user].owed.insert(tag, (reply, deadline));
    }

    pub fn submit(&mut self, user: usize, method: u16, request: &[u8], room: usize, tag: u64) -> Result {
        let room_given = room.min(self.users[user].client.message_size());
        self.users[user].client.submit(method, request, room, tag)?;
        self.owe(user, tag, expected(method, request, room_given), 1);
        Ok(())
    }

    /// Polls a client if it has been woken.
    pub fn wake(&mut self, index: usize) -> bool {
        if !self.network.borrow_mut().nodes[index + 1].take_edge() {
            return false;
        }
        let (limit, mut ended) = (1 + self.below(4), vec![]);
        let user = &mut self.users[index];
        let count = user
            .client
            .poll(limit, |tag, reply| ended.push((tag, reply.map(|reply| (reply.status, reply.bytes.to_vec())))));
        assert!(count == ended.len() && count <= limit);
        for (tag, got) in ended {
            let (wanted, _) = user.owed.remove(&tag).expect("a request ended twice");
            user.judge(
                &wanted,
                got.as_ref().map(|(status, bytes)| Reply { status: *status, bytes }).map_err(|error| *error),
            );
        }
        true
    }

    /// Has one party, chosen at random, do what is due. False if none has anything.
    pub fn step(&mut self) -> bool {
        let count = self.users.len() + 2;
        let start = self.below(count);
        (start..start + count).any(|party| match party % count {
            0 => self.network.borrow_mut().step(),
            1 => (self.others)(),
            user => self.wake(user - 2),
        })
    }

    /// Lets a classic client's short pause before its sum pass, if one is running.
    fn pause(&mut self) -> bool {
        let network = &mut *self.network.borrow_mut();
        let soon = network.now + 3_000_000;
        let pausing = network.nodes.iter().any(|node| node.classic && node.timer.is_some_and(|time| time <= soon));
        if pausing {
            network.advance(soon);
        }
        pausing
    }

    /// Runs until nothing can happen without the clock.
    pub fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.step() && !self.pause()), "a loop spins");
        for user in &self.users {
            assert!(user.victim || user.owed.is_empty(), "a wake-up or a request was lost");
        }
    }

    /// Lets time pass.
    pub fn rest(&mut self, nanoseconds: u64) {
        self.settle();
        let end = self.network.borrow().now + nanoseconds;
        while self.network.borrow().now < end {
            self.network.borrow_mut().advance(end);
            self.settle();
            let now = self.network.borrow().now;
            assert!(
                self.users.iter().flat_map(|user| user.owed.values()).all(|owed| now <= owed.1),
                "a deadline was missed"
            );
        }
    }

    /// Ends everything, and checks that nothing is left. Gives the number of answers.
    pub fn finish(mut self) -> usize {
        self.rest(4 * TIMEOUT);
        assert!(self.users.iter().all(|user| user.owed.is_empty()), "a request never ended");
        let answers = self.users.drain(..).map(|user| user.answers).sum();
        self.rest(3 * TIMEOUT);
        assert_eq!(self.host.borrow().1.connected, [], "a slot was never freed");
        assert!(self.network.borrow().nodes[SERVER].timer.is_none(), "a server without clients still wakes");
        answers
    }
}
