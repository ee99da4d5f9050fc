//! Safe Rust gets no wrong result, whatever it does.

use super::rig::*;
use crate::fabric::{ADDRESS, Simulated};
use crate::node::SERVER;
use crate::seeds::for_seeds;
use sumrdma::*;

fn rig(seed: u64) -> Rig<Plain> {
    Rig::new(seed, options(1 + seed as u32 % 4, 32), Plain::default())
}

fn pairs(count: u32) -> impl ExactSizeIterator<Item = (u32, u32)> {
    (0..count).map(|index| (index, 1000))
}

/// Checks each way to get a sum.
fn check_as_new(rig: &Rig<Plain>, client: &mut Guest) {
    assert_eq!(client.add(123, 456), Ok(579));
    let mut sums = vec![0; 30];
    assert_eq!(client.add_many((0..30).map(|index| (index, 7)), |at, sum| sums[at] += sum), Ok(()));
    assert_eq!(sums, (7..37).collect::<Vec<_>>());
    assert_eq!(client.submit(ECHO, b"again", 8, 9), Ok(()));
    assert_eq!(rig.all(client), [(9, Ok(b"again".into()))]);
}

#[test]
fn a_panic_in_the_iterator_of_add_many_leaves_no_answer_for_a_later_call() {
    for_seeds(80, |seed| {
        let (rig, last) = (rig(seed), seed as u32 / 4);
        let mut client = rig.connected(options(4, 32));
        let pairs = pairs(30).inspect(|pair| {
            if pair.0 == last {
                panic_on_purpose()
            }
        });
        assert!(panics(|| client.add_many(pairs, |_, _| {})));
        check_as_new(&rig, &mut client);
    });
}

#[test]
fn a_panic_in_the_callback_of_add_many_leaves_no_answer_for_a_later_call() {
    for_seeds(80, |seed| {
        let (rig, last) = (rig(seed), seed as usize / 4 % 30);
        let mut client = rig.connected(options(4, 32));
        assert!(panics(|| client.add_many(pairs(30), |at, _| if at == last {
            panic_on_purpose()
        })));
        check_as_new(&rig, &mut client);
    });
}

#[test]
fn after_a_panic_in_poll_each_other_request_still_ends_once() {
    for_seeds(48, |seed| {
        let rig = Rig::new(seed, options(4, 64), Plain::default());
        let mut client = rig.connected(options(4, 64));
        let mut wanted = vec![];
        for tag in 0..6 {
            let (method, reply) = if tag < 3 { (SUM, vec![tag as u8 + 1, 0, 0, 0]) } else { (ECHO, vec![]) };
            let request = [tag as u8, 0, 0, 0, 1, 0, 0, 0];
            assert_eq!(client.submit(method, &request, 8, tag), Ok(()));
            wanted.push((tag, Ok(if method == SUM { reply } else { request.into() })));
        }
        let mut ended = vec![];
        while !panics(|| {
            client.poll(usize::MAX, |tag, reply| {
                ended.push((tag, reply.map(|reply| reply.bytes.to_vec())));
                if tag == seed % 6 {
                    panic_on_purpose();
                }
            })
        }) {
            rig.settle();
        }
        // The descriptor still tells of the rest.
        ended.extend(rig.all(&mut client));
        ended.sort_by_key(|ended| ended.0);
        assert_eq!(ended, wanted);
        check_as_new(&rig, &mut client);
    });
}

#[test]
fn a_panic_in_a_handler_costs_only_its_own_client_and_gives_no_wrong_answer() {
    for_seeds(40, |seed| {
        let rig = rig(seed);
        let [mut client, mut bystander] = [(); 2].map(|()| rig.connected(options(4, 32)));
        assert_eq!(client.submit(ECHO, b"before", 8, 1).and(client.submit(PANIC, b"", 8, 2)), Ok(()));
        let mut ended = rig.all(&mut client);
        check_as_new(&rig, &mut bystander);
        ended.extend(rig.next(&mut client, 2 * TIMEOUT));
        assert!(matches!(ended[..], [(1, Err(_)), (2, Err(_))]), "{ended:?}");
        assert_eq!(client.connect(ADDRESS), Ok(()));
        check_as_new(&rig, &mut client);
    });
}

#[test]
fn a_request_that_was_kept_before_a_panic_has_its_buffers_until_it_ends() {
    for_seeds(10, |seed| {
        let mut options = options(4, 8);
        options.clients = 1;
        let rig = Rig::new(seed, options, Keeper { panics: true, ..Keeper::default() });
        let mut client = rig.connected(options);
        assert_eq!(client.call(ECHO, b"request", 8), Err(Error::Disconnected));
        let mut kept = rig.handler.take().kept.remove(0);
        kept.reply().fill(7);
        assert_eq!(client.connect(ADDRESS), Err(Error::SlotsKept(1)));
        assert!(kept.request().as_slice() == Some(b"request") && kept.reply() == [7; 8]);
        assert_eq!(kept.finish(Status::OK, 8), Err(Error::Gone));
        assert_eq!(client.connect(ADDRESS).and_then(|()| client.add(1, 2)), Ok(3));
    });
}

/// Panics when it is asked about the first node, and when it hears of a disconnect.
struct Touchy;

impl Handler<Simulated> for Touchy {
    fn admit(&mut self, _: Control<'_, Simulated>, peer: Peer<'_>) -> bool {
        peer.address.ip() != std::net::Ipv4Addr::new(192, 0, 2, 1) || panic_on_purpose()
    }

    fn change(&mut self, _: Control<'_, Simulated>, _: Peer<'_>, change: Change) {
        if let Change::Disconnected(_) = change {
            panic_on_purpose();
        }
    }
}

#[test]
fn a_peer_whose_admit_panics_is_refused() {
    for_seeds(4, |seed| {
        let rig = Rig::new(seed, options(4, 8), Touchy);
        assert_eq!(rig.client(options(4, 8), |_| {}).connect(ADDRESS), Err(Error::Refused));
        assert_eq!(rig.connected(options(4, 8)).add(1, 2), Ok(3));
    });
}

#[test]
fn a_drain_whose_end_a_panic_interrupts_is_over_only_when_every_client_has_gone() {
    for_seeds(4, |seed| {
        let rig = Rig::new(seed, options(4, 8), Touchy);
        let _clients = (rig.client(options(4, 8), |_| {}), [(); 3].map(|()| rig.connected(options(4, 8))));
        rig.server().drain(0);
        while panics(|| rig.server().serve(&mut Touchy)) {}
        assert!(rig.network.borrow().links.iter().all(|link| link.node != SERVER || link.closed));
    });
}

/// Says that it has so many items, whatever it has.
struct Liar<I>(I, usize);

impl<I: Iterator> Iterator for Liar<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.1, Some(self.1))
    }
}

impl<I: Iterator> ExactSizeIterator for Liar<I> {}

#[test]
fn add_many_adds_what_an_iterator_gives_whatever_its_length_says() {
    for_seeds(4, |seed| {
        let rig = rig(seed);
        let mut client = rig.connected(options(4, 32));
        for (count, claimed) in [(5, 9), (9, 5), (9, 0), (0, 9), (20, usize::MAX)] {
            let mut sums = vec![];
            let each = |at, sum| {
                sums.push((at, sum));
                assert!(sums.len() <= count as usize, "a sum of nothing");
            };
            assert_eq!(client.add_many(Liar(pairs(count), claimed), each), Ok(()));
            sums.sort();
            assert_eq!(sums, (1000..1000 + count).enumerate().collect::<Vec<_>>());
        }
        check_as_new(&rig, &mut client);
    });
}

fn deferred(rig: &Rig<Plain>) -> (Guest, Ticket) {
    let mut client = rig.connected(options(4, 32));
    assert_eq!(client.submit(DEFER, b"", 8, 1), Ok(()));
    assert_eq!(rig.all(&mut client), []);
    (client, rig.handler.borrow_mut().tickets.pop().unwrap())
}

fn check_only_its_own_ticket_answers(rig: &Rig<Plain>, (mut client, own): (Guest, Ticket), other: Ticket) {
    assert_eq!(rig.server().reply(other, Status::OK, b"wrong"), Err(Error::Gone));
    assert_eq!(rig.server().reply(own, Status::OK, b"right"), Ok(()));
    assert_eq!(rig.all(&mut client), [(1, Ok(b"right".into()))]);
}

#[test]
fn a_ticket_answers_nothing_on_another_server() {
    for_seeds(4, |seed| {
        let rigs = [rig(seed), rig(seed)];
        let ((_client, foreign), second) = (deferred(&rigs[0]), deferred(&rigs[1]));
        check_only_its_own_ticket_answers(&rigs[1], second, foreign);
    });
}

#[test]
fn a_ticket_and_a_connection_match_nothing_on_a_later_server_in_the_same_memory() {
    for_seeds(4, |seed| {
        let rig = rig(seed);
        let (_client, old) = deferred(&rig);
        rig.machine.borrow_mut().restart();
        let second = deferred(&rig);
        assert_eq!(rig.server().disconnect(old.connection()), Err(Error::Gone));
        check_only_its_own_ticket_answers(&rig, second, old);
    });
}

/// The handler's status also says that a reply from inside it was told what is wrong.
#[test]
fn ok_turns_a_handlers_error_into_an_err() {
    for_seeds(1, |seed| {
        let rig = rig(seed);
        let mut client = rig.connected(options(4, 32));
        assert_eq!(client.call(ECHO, b"yes", 8).and_then(Reply::ok), Ok(&b"yes"[..]));
        let reply = client.call(FAIL, b"no", 8).unwrap();
        assert_eq!((reply.bytes, reply.ok()), (&b"no"[..], Err(Error::Handler(300))));
    });
}

#[test]
fn an_absurd_page_size_is_refused() {
    for page_size in [0, 3, 4097, 1 << 31, 1 << 63, usize::MAX] {
        let options = Options::default();
        assert!(matches!(Client::<Simulated>::bytes(&options, page_size), Err(Error::Argument(_))), "{page_size}");
        assert!(matches!(Server::<Simulated>::bytes(&options, page_size), Err(Error::Argument(_))), "{page_size}");
    }
}

#[test]
fn a_request_that_joins_a_frame_is_checked_like_the_first() {
    for_seeds(4, |seed| {
        let rig = Rig::new(seed, options(4, 61), Plain::default());
        let mut client = rig.connected(options(4, 61));
        assert!(client.reserve(8, 8).is_ok());
        assert_eq!(client.submit(ECHO, &[7; 62], 8, 0), Err(Error::RequestTooBig(61)));
        assert_eq!(client.submit(SUM, &[1; 8], 4, 1), Ok(()));
        assert!(matches!(client.submit(SUM, &[1; 8], 3, 0), Err(Error::Argument(_))));
        assert!(matches!(client.submit(SUM, &[1; 7], 4, 0), Err(Error::Argument(_))));
        assert_eq!(client.submit(ECHO, b"odd", 3, 2), Ok(()));
        assert_eq!(client.submit(ECHO, b"any room", usize::MAX, 3), Ok(()));
        assert_eq!(rig.all(&mut client), [(1, Ok(vec![2; 4])), (2, Ok(b"odd".into())), (3, Ok(b"any room".into()))]);
    });
}
