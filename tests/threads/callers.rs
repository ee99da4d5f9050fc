//! Clients that keep their windows full, cancel and vanish, and check every byte.

use crate::fabric::{ADDRESS, Simulated};
use crate::random::Random;
use crate::workers::TWICE;
use crate::{AT_ONCE, AWAITED, KEPT};
use std::collections::BTreeMap;
use sumrdma::{Client, Error};

const CONNECT: u64 = 0;
const DISCONNECT: u64 = 1;

pub struct Caller {
    pub client: Client<Simulated>,
    random: Random,
    /// The length of each request that has not ended. Its bytes are the low byte of its tag.
    owed: BTreeMap<u64, usize>,
    next_tag: u64,
    pub answers: usize,
    pub given_up: usize,
}

impl Caller {
    pub fn new(mut client: Client<Simulated>, seed: u64) -> Self {
        client.descriptor();
        Self { client, random: Random(seed), owed: BTreeMap::new(), next_tag: 2, answers: 0, given_up: 0 }
    }

    pub fn is_owed(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn poll(&mut self) {
        self.client.poll(usize::MAX, |tag, reply| match (self.owed.remove(&tag).expect("it ended twice"), reply) {
            (length, Ok(reply)) => {
                assert_eq!(reply.ok(), Ok(&*vec![tag as u8; length]));
                self.answers += usize::from(tag > DISCONNECT);
            }
            (_, Err(Error::Cancelled | Error::Closed)) => self.given_up += 1,
            (_, Err(error)) => assert_eq!((tag, error), (CONNECT, Error::ServerFull)),
        });
    }

    /// Starts something new. False if it has to wait.
    pub fn act(&mut self) -> bool {
        if self.client.message_size() == 0 {
            let connects = !self.is_owed() && self.client.submit_connect(ADDRESS, CONNECT).is_ok();
            return connects && self.owed.insert(CONNECT, 0).is_none();
        }
        match self.random.below(200) {
            0 => return self.client.submit_disconnect(DISCONNECT).is_ok() && self.owed.insert(DISCONNECT, 0).is_none(),
            1..=20 => _ = self.client.cancel(self.next_tag.saturating_sub(self.random.below(8) as u64)),
            21..=30 => self.client.set_deadline(self.random.pick(&[0, u32::MAX])),
            _ => {}
        }
        let method = if self.random.one_in(100) { AWAITED } else { self.random.pick(&[KEPT, KEPT, TWICE, AT_ONCE]) };
        let (tag, length) = (self.next_tag, self.random.below(40));
        let result = self.client.submit(method, &vec![tag as u8; length], length + self.random.below(20), tag);
        assert!(matches!(result, Ok(()) | Err(Error::Again)), "{result:?}");
        self.next_tag += 1;
        result.is_ok() && self.owed.insert(tag, length).is_none()
    }
}
