//! Kept requests between real threads. The server and its clients share one thread and the simulated network,
//! and eight workers move their loans and finish them. `tests/threads/run` runs this under ThreadSanitizer.
//!
//! The simulated clock never jumps, so no timer can make up for a lost wake-up.

#![allow(dead_code, reason = "it uses part of the simulator")]

mod callers;
#[path = "../sim/chunks.rs"]
mod chunks;
#[path = "../sim/fabric.rs"]
mod fabric;
#[path = "../sim/fairness.rs"]
mod fairness;
#[path = "../sim/network.rs"]
mod network;
#[path = "../sim/node.rs"]
mod node;
#[path = "../sim/random.rs"]
mod random;
#[path = "../sim/seeds.rs"]
mod seeds;
#[path = "../sim/traffic.rs"]
mod traffic;
mod workers;

use callers::Caller;
use fabric::{ADDRESS, PAGE, Simulated};
use network::Network;
use node::{Node, SERVER, addresses};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use sumrdma::fabric::Event;
use sumrdma::*;

const KEPT: u16 = 1;
/// A worker drops the request, before or after the handler has answered.
const DROPPED: u16 = 2;
/// The handler returns only after a worker has finished the request.
const AWAITED: u16 = 3;
/// The handler answers, beside records that workers are writing.
const AT_ONCE: u16 = 4;
/// Two workers race to move the request's loan.
const PULLED: u16 = 5;
const PUSHED: u16 = 6;

const CLIENTS: usize = 3;
const WORKERS: usize = 8;
/// The most bytes in a loan.
const CELL: usize = 100;

struct Service {
    /// The part of its region that no transfer has had.
    cells: std::slice::ChunksMut<'static, u8>,
    /// Transfers that succeeded, and that failed.
    reports: [u64; 2],
}

impl Handler<Simulated> for Service {
    fn incoming(&mut self, _: Control<'_, Simulated>, request: Incoming<'_>) -> Answer {
        let (method, length) = (request.method(), request.request().len());
        if method == AT_ONCE {
            let call = request.into_call();
            call.reply[..length].copy_from_slice(call.request);
        } else if request.loan_size() > 0 {
            workers::hand_over_loan(request.keep(), [(); 2].map(|()| self.cells.next().unwrap()));
        } else {
            workers::hand_over(request.keep());
        }
        while (method == AWAITED || method == DROPPED && length < 4) && workers::are_busy() {
            workers::pause();
        }
        if let AT_ONCE | DROPPED = method { Answer::Now(Status::OK, length) } else { Answer::Later }
    }

    fn moved(&mut self, _: Control<'_, Simulated>, moved: Moved) {
        let (tag, result, bytes) = (moved.tag, moved.result, moved.into_bytes().unwrap());
        assert!(result.is_err() || bytes.iter().all(|&byte| byte == tag as u8), "the wrong bytes moved");
        self.reports[usize::from(result.is_err())] += 1;
    }
}

/// All that goes on while the server sleeps.
struct Outside {
    network: Rc<RefCell<Network>>,
    callers: Vec<Caller>,
    wanted_answers: usize,
    is_over: bool,
}

impl Outside {
    fn answers(&self) -> usize {
        self.callers.iter().map(|caller| caller.answers).sum()
    }

    fn step(&mut self) {
        let (has_jobs, goes_on) = (workers::are_busy(), self.answers() < self.wanted_answers);
        let mut is_busy = self.network.borrow_mut().step();
        for (index, caller) in self.callers.iter_mut().enumerate() {
            if self.network.borrow_mut().nodes[index + 1].take_edge() {
                caller.poll();
                is_busy = true;
            }
            is_busy |= goes_on && (0..6).filter(|_| caller.act()).count() > 0;
        }
        let network = &mut *self.network.borrow_mut();
        if is_busy || network.step() || network.nodes.iter_mut().any(|node| node.is_readable() && node.edge) {
            return;
        }
        if has_jobs {
            return workers::pause();
        }
        assert!(!self.callers.iter().any(Caller::is_owed), "a wake-up was lost");
        if !goes_on {
            self.is_over = true;
            network.nodes[SERVER].raise(None, Event::Stop);
        }
    }
}

/// Serves until there are so many answers, asleep in `serve` or woken through the descriptor.
fn run(wanted_answers: usize, blocks: bool) {
    let mut options = Options::default();
    (options.clients, options.frames, options.message_size) = (CLIENTS as u32 + 1, 8, 200);
    (options.timeout_ms, options.spin_us, options.in_place) = (u32::MAX, 0, blocks);
    let network = Rc::new(RefCell::new(Network::new(blocks.into())));
    network.borrow_mut().nodes.extend((0..=CLIENTS).map(|index| Node { splices: index == 1, ..Node::default() }));
    let fabric = |node, others| Simulated { network: network.clone(), node, others };
    let memory = |size: Result<usize>| vec![0xa5; size.unwrap()].leak();

    let callers = (1..=CLIENTS).map(|node| {
        let memory = memory(Client::<Simulated>::bytes(&options, PAGE));
        Caller::new(Client::new(fabric(node, Rc::new(|| false)), memory, &options).unwrap(), network.clone(), node)
    });
    let callers = callers.collect();
    let outside = Outside { network: network.clone(), callers, wanted_answers, is_over: false };
    let outside = Rc::new(RefCell::new(outside));
    let shared = outside.clone();
    let others = Rc::new(move || {
        shared.borrow_mut().step();
        true
    });
    let lent = memory(Server::<Simulated>::bytes(&options, PAGE));
    let mut server = Server::new(fabric(SERVER, others), lent, &options).unwrap();
    let region = server.register(vec![0; 4 * wanted_answers * CELL].leak()).unwrap();
    network.borrow_mut().nodes[SERVER].lent.push(addresses(region));
    let service = &mut Service { cells: region.chunks_mut(CELL), reports: [0; 2] };
    server.listen(ADDRESS).unwrap();

    if blocks {
        server.serve(service).unwrap();
    } else {
        server.descriptor();
        while !outside.borrow().is_over {
            outside.borrow_mut().step();
            if network.borrow_mut().nodes[SERVER].take_edge() {
                server.poll(service).unwrap();
            }
        }
    }
    let outside = outside.borrow();
    let given_up: usize = outside.callers.iter().map(|caller| caller.given_up).sum();
    let [accepted, clashes] = [&workers::ACCEPTED, &workers::CLASHES].map(|count| count.swap(0, Relaxed));
    let ([moved, cut], wake_ups) = (service.reports, network.borrow().nodes[SERVER].wake_ups);
    let (answers, connections) = (outside.answers(), server.counters().connections);
    println!("{answers} answers, {given_up} given up, {connections} connections, {wake_ups} wake-ups");
    println!("{moved} transfers, {cut} cut short, {clashes} refused for another");
    assert_eq!(moved + cut, accepted, "not each transfer was reported once");
    assert!(given_up.min(wake_ups) > 0 && connections > CLIENTS as u64, "the run did too little");
    assert!(moved.min(cut).min(clashes) > 0, "the run moved too little");
}

fn main() {
    // A worker that fails would leave the server waiting for it.
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |failure| {
        usual(failure);
        std::process::exit(1);
    }));
    let answers = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("give the number of answers");
    for worker in 0..WORKERS {
        std::thread::spawn(move || workers::work(worker));
    }
    run(answers, true);
    run(answers, false);
}
