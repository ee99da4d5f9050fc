//! One connection's send queue: how full it is, what to signal, and which buffers the device has.

use super::Set;
use crate::Result;
use crate::error::Step;
use crate::fabric::{Fabric, Grant, Queues, Remote, Span, Work};

/// What a completion's id says.
#[derive(Clone, Copy)]
pub struct Id {
    pub generation: u32,
    pub slot: u16,
    /// Send entries that the completion frees; 0 for a receive.
    pub entries: u8,
    pub buffer: u8,
}

impl Id {
    #[inline]
    pub fn unpack(id: u64) -> Self {
        Self { generation: (id >> 32) as u32, slot: (id >> 16) as u16, entries: (id >> 8) as u8, buffer: id as u8 }
    }
}

/// The buffer that a probe names, which no frame has.
const NO_BUFFER: usize = 63;

pub struct Link<F: Fabric> {
    pub handle: F::Link,
    pub grant: Grant,
    /// Buffers whose post has yet to complete.
    pub busy: Set,
    /// The id of a receive into buffer 0.
    id: u64,
    free: u8,
    unsignalled: u8,
    signal_at: u8,
}

impl<F: Fabric> Link<F> {
    pub fn new(handle: F::Link, slot: u16, generation: u32, queues: &Queues) -> Self {
        let (id, free) = (u64::from(generation) << 32 | u64::from(slot) << 16, queues.sends as u8);
        Self { handle, grant: Grant::default(), busy: Set::EMPTY, id, free, unsignalled: 0, signal_at: free / 2 }
    }

    /// Wipes the spans, so that nobody sees what they held before, and registers them.
    pub fn open(&mut self, fabric: &mut F, local: Span, exposed: Option<Span>) -> Result {
        local.wipe();
        exposed.inspect(|span| span.wipe());
        self.grant = fabric.open(&mut self.handle, Id::unpack(self.id).slot, local, exposed)?;
        Ok(())
    }

    /// Whether a completion is this link's, and not one of an earlier link in its slot.
    pub fn owns(&self, id: Id) -> bool {
        id.generation == Id::unpack(self.id).generation
    }

    /// Whether any work fits. If not, a signalled post is under way.
    pub fn has_room(&self) -> bool {
        self.free >= 2
    }

    #[inline]
    pub fn receive(&mut self, fabric: &mut F, buffer: usize, into: Span) -> Step {
        fabric.receive(&mut self.handle, self.id | buffer as u64, into)
    }

    /// Posts `work` from `buffer`, which is busy until [`Self::sent`] if the post is signalled.
    #[inline(always)]
    pub fn post(&mut self, fabric: &mut F, buffer: usize, mut work: Work) -> Step {
        let entries = u8::from(work.write.is_some()) + u8::from(work.send.is_some());
        let largest = work.write.map(|write| write.0).or(work.send).map_or(0, Span::size);
        self.free -= entries;
        self.unsignalled += entries;
        work.inline = largest <= self.grant.inline;
        work.signal |= !work.inline || self.unsignalled >= self.signal_at;
        let id = self.id | u64::from(self.unsignalled) << 8 | buffer as u64;
        if work.signal {
            self.unsignalled = 0;
            self.busy.insert(buffer);
        }
        fabric.post(&mut self.handle, id, &work)
    }

    /// Writes nothing, which the peer's program does not notice. No device checks the key of such a
    /// write, but some refuse 0.
    pub fn probe(&mut self, fabric: &mut F, local: Span, signal: bool) -> Step {
        let write = Some((local.part(0, 0), Remote { address: 1, key: 1 }));
        self.post(fabric, NO_BUFFER, Work { write, signal, ..Work::default() })
    }

    pub fn sent(&mut self, id: Id) {
        self.free += id.entries;
        self.busy.remove(id.buffer.into());
    }
}
