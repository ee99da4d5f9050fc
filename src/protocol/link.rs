//! One end of a connection: how full its send queue is, what to signal, and whether the peer still answers.

use super::pulse::Pulse;
use crate::fabric::{Fabric, Grant, Queues, Remote, Span, Step, Work};

/// What the id of a post or a receive says when it completes.
#[derive(Clone, Copy)]
pub struct Id {
    /// Tells this link from earlier ones in its slot.
    pub generation: u32,
    pub slot: u16,
    /// Send entries that the completion frees; 0 for a receive.
    entries: u8,
    buffer: u8,
}

/// In place of a buffer: the post borrowed none, or it was a server's last.
const NO_BUFFER: u8 = 255;
const LAST: u8 = 254;

impl Id {
    pub fn from_bits(id: u64) -> Self {
        Self { generation: (id >> 32) as u32, slot: (id >> 16) as u16, entries: (id >> 8) as u8, buffer: id as u8 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32
            | u64::from(self.slot) << 16
            | u64::from(self.entries) << 8
            | u64::from(self.buffer)
    }
}

/// What has completed.
pub enum Done {
    /// A receive, with the number that it was posted with.
    Received(usize),
    /// A post that read from this buffer, which is now free of the device.
    Released(usize),
    /// The post of [`Link::post_last`], and so every post.
    Last,
    /// Some other post.
    Posted,
}

pub struct Link<F: Fabric> {
    pub handle: F::Link,
    pub grant: Grant,
    pub pulse: Pulse,
    id: Id,
    /// Send entries that are free, and those used since the last signalled post.
    free: u16,
    unsignalled: u8,
    signal_at: u8,
    /// Posts whose buffers the device is still reading.
    reading: u16,
}

impl<F: Fabric> Link<F> {
    pub fn new(handle: F::Link, slot: u16, generation: u32, queues: &Queues) -> Self {
        Self {
            handle,
            grant: Grant::default(),
            pulse: Pulse::HEARD,
            id: Id { generation, slot, entries: 0, buffer: 0 },
            free: queues.sends as u16,
            unsignalled: 0,
            signal_at: (queues.sends / 2).min(64) as u8,
            reading: 0,
        }
    }

    /// Registers the spans, which have been wiped.
    pub fn open(&mut self, fabric: &mut F, local: Span, exposed: Option<Span>) -> crate::Result {
        self.grant = fabric.open(&mut self.handle, self.id.slot, local, exposed)?;
        Ok(())
    }

    /// Whether a completion is this link's, and not one of an earlier link in its slot.
    pub fn owns(&self, id: Id) -> bool {
        id.generation == self.id.generation
    }

    /// Whether any work fits. If not, a signalled post is under way.
    pub fn has_room(&self) -> bool {
        self.free >= 2
    }

    pub fn receive(&mut self, fabric: &mut F, buffer: usize, into: Span) -> Step {
        fabric.receive(&mut self.handle, Id { buffer: buffer as u8, ..self.id }.to_bits(), into)
    }

    /// Posts `work` from `buffer`. True if the device reads the buffer until [`Done::Released`].
    pub fn post(&mut self, fabric: &mut F, buffer: usize, work: Work) -> Step<bool> {
        let largest = work.write.map(|write| write.0).or(work.send).map_or(0, Span::size);
        let inline = largest <= self.grant.inline;
        self.reading += u16::from(!inline);
        self.push(fabric, if inline { NO_BUFFER } else { buffer as u8 }, Work { inline, signal: !inline, ..work })?;
        Ok(!inline)
    }

    /// Posts work without bytes, whose completion is [`Done::Last`].
    pub fn post_last(&mut self, fabric: &mut F, work: Work) -> Step {
        self.push(fabric, LAST, Work { inline: true, signal: true, ..work })
    }

    /// Asks the peer's device for a sign of life. `local` is any registered span.
    pub fn probe(&mut self, fabric: &mut F, local: Span) -> Step {
        self.pulse.probed();
        if !self.has_room() {
            // The signalled post that is under way serves as well.
            return Ok(());
        }
        self.push(fabric, NO_BUFFER, Work { inline: true, signal: true, ..empty_write(local) })
    }

    fn push(&mut self, fabric: &mut F, buffer: u8, mut work: Work) -> Step {
        let entries = u8::from(work.write.is_some()) + u8::from(work.send.is_some());
        self.free -= u16::from(entries);
        self.unsignalled += entries;
        let id = Id { entries: self.unsignalled, buffer, ..self.id };
        work.signal |= self.unsignalled >= self.signal_at;
        if work.signal {
            self.unsignalled = 0;
        }
        fabric.post(&mut self.handle, id.to_bits(), &work)
    }

    /// Takes note of a successful completion.
    pub fn complete(&mut self, id: Id) -> Done {
        self.pulse = Pulse::HEARD;
        if id.entries == 0 {
            return Done::Received(id.buffer.into());
        }
        self.free += u16::from(id.entries);
        match id.buffer {
            NO_BUFFER => Done::Posted,
            LAST => Done::Last,
            buffer => {
                self.reading -= 1;
                Done::Released(buffer.into())
            }
        }
    }

    /// The bytes that a probe may have to wait behind, where a post has `largest` at most.
    pub fn backlog(&self, largest: usize) -> usize {
        if self.reading > 0 { largest } else { 0 }
    }
}

/// A write of nothing, which the peer's program does not notice. No device checks the key of such a
/// write, but some refuse 0.
pub fn empty_write(local: Span) -> Work {
    Work { write: Some((local.first(0), Remote { address: 1, key: 1 })), ..Work::default() }
}
