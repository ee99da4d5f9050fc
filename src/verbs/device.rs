//! One completion queue and channel for each device that has links.

use super::made;
use super::waiter::{MAX_DEVICES, Source, Waiter};
use crate::fabric::Completion;
use crate::{Error, Result};
use core::mem::{MaybeUninit, zeroed};
use core::ptr::null_mut;
use rdma_sys::ibv_wc_status::*;
use rdma_sys::*;

/// Completions fetched in one call.
const BATCH: usize = 16;

/// Its objects live while it has links, whose ids keep the context open.
struct Device {
    context: *mut ibv_context,
    channel: *mut ibv_comp_channel,
    queue: *mut ibv_cq,
    links: u32,
    armed: bool,
}

pub struct Devices {
    /// An index stays good while its device has links.
    table: heapless::Vec<Option<Device>, MAX_DEVICES>,
    /// The first device that this round of polling has not emptied.
    polling: usize,
    batch: [MaybeUninit<ibv_wc>; BATCH],
    unread: core::ops::Range<usize>,
}

/// Refuses a completion queue that is larger than the device's largest.
pub fn check(context: *mut ibv_context, need: u32) -> Result {
    // SAFETY: zeros are valid attributes, and the context is open.
    let limit = unsafe {
        let mut attributes: ibv_device_attr = zeroed();
        super::check("ibv_query_device", ibv_query_device(context, &mut attributes))?;
        attributes.max_cqe as u32
    };
    if need > limit { Err(Error::DeviceLimit { need, limit }) } else { Ok(()) }
}

/// Refuses a completion queue that no present device has.
pub fn check_any(need: u32) -> Result {
    let (mut count, mut result) = (0, Err(Error::NoDevice));
    // SAFETY: the list holds `count` open contexts, and is read before it is freed.
    unsafe {
        let list = made("rdma_get_devices", rdma_get_devices(&mut count))?;
        for index in 0..count as usize {
            result = result.or_else(|_| check(*list.add(index), need));
        }
        rdma_free_devices(list);
    }
    result
}

impl Device {
    fn new(context: *mut ibv_context, entries: u32, index: usize, waiter: &Waiter) -> Result<Self> {
        check(context, entries)?;
        // SAFETY: the context is open, and the channel is destroyed only while it has no queue.
        unsafe {
            let channel = made("ibv_create_comp_channel", ibv_create_comp_channel(context))?;
            let queue = (waiter.add((*channel).fd, Source::Device(index)))
                .and_then(|()| made("ibv_create_cq", ibv_create_cq(context, entries as _, null_mut(), channel, 0)))
                .inspect_err(|_| {
                    waiter.remove((*channel).fd);
                    ibv_destroy_comp_channel(channel);
                })?;
            Ok(Self { context, channel, queue, links: 0, armed: false })
        }
    }
}

impl Devices {
    pub fn new() -> Self {
        Self { table: heapless::Vec::new(), polling: 0, batch: [const { MaybeUninit::uninit() }; _], unread: 0..0 }
    }

    /// Counts a new link on a device. Gives the device's index and its queue.
    pub fn acquire(
        &mut self,
        context: *mut ibv_context,
        entries: u32,
        waiter: &Waiter,
    ) -> Result<(usize, *mut ibv_cq)> {
        if context.is_null() {
            return Err(Error::DeviceLost);
        }
        let find = |wanted| self.table.iter().position(|entry| entry.as_ref().map(|device| device.context) == wanted);
        let index = find(Some(context)).or(find(None)).unwrap_or(self.table.len());
        if index == self.table.len() {
            self.table
                .push(None)
                .map_err(|_| Error::State("clients on over 32 devices; use a server for each device"))?;
        }
        let device = match &mut self.table[index] {
            Some(device) => device,
            entry => entry.insert(Device::new(context, entries, index, waiter)?),
        };
        device.links += 1;
        Ok((index, device.queue))
    }

    /// Counts a link less, whose queue pair has been destroyed.
    pub fn release(&mut self, index: usize, waiter: &Waiter) {
        let unused = self.table[index].take_if(|device| {
            device.links -= 1;
            device.links == 0
        });
        if let Some(Device { channel, queue, .. }) = unused {
            // SAFETY: no queue pair uses the queue, and its events were acknowledged as they were
            // read. A forked child may share the descriptor, so closing it would not remove it.
            unsafe {
                waiter.remove((*channel).fd);
                ibv_destroy_cq(queue);
                if ibv_destroy_comp_channel(channel) != 0 {
                    // A removed device fails both calls, and libibverbs then keeps the descriptor.
                    libc::close((*channel).fd);
                }
            }
        }
    }

    /// Arms every queue that is not; true if there was one. If arming fails, deadlines take over.
    pub fn arm(&mut self) -> bool {
        let mut any = false;
        for device in self.table.iter_mut().flatten().filter(|device| !device.armed) {
            // SAFETY: the context and the queue are alive.
            unsafe { (*device.context).ops.req_notify_cq.map(|arm| arm(device.queue, 0)) };
            (device.armed, any) = (true, true);
        }
        any
    }

    /// Takes the event of a channel that is readable.
    pub fn on_readable(&mut self, index: usize) {
        let Some(Some(device)) = self.table.get_mut(index) else { return };
        // SAFETY: the channel and its one queue are alive, and it does not block.
        unsafe {
            if ibv_get_cq_event(device.channel, &mut null_mut(), &mut null_mut()) == 0 {
                ibv_ack_cq_events(device.queue, 1);
                device.armed = false;
            }
        }
    }

    pub fn completion(&mut self) -> Option<Completion> {
        loop {
            if let Some(index) = self.unread.next() {
                // SAFETY: the last poll wrote this entry.
                return Some(unsafe { translate(self.batch[index].as_ptr()) });
            }
            let Some(entry) = self.table.get(self.polling) else {
                self.polling = 0;
                return None;
            };
            // SAFETY: the context and the queue are alive, and the batch has room.
            let count = entry.as_ref().and_then(|device| unsafe {
                (*device.context).ops.poll_cq.map(|poll| poll(device.queue, BATCH as _, self.batch.as_mut_ptr().cast()))
            });
            // A queue that fails gives nothing, and deadlines end its links.
            self.unread = 0..count.unwrap_or(0).max(0) as usize;
            self.polling += usize::from(self.unread.end < BATCH);
        }
    }
}

/// Reads only the fields that are valid for the entry's status and opcode.
///
/// # Safety
/// A poll has written `entry`.
unsafe fn translate(entry: *const ibv_wc) -> Completion {
    // SAFETY: by the contract.
    let (id, status) = unsafe { ((*entry).wr_id, (*entry).status) };
    let error = match status {
        IBV_WC_SUCCESS => None,
        IBV_WC_WR_FLUSH_ERR => Some(&Error::Flushed),
        IBV_WC_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => Some(&Error::PeerLost),
        IBV_WC_LOC_LEN_ERR => Some(&Error::Protocol("a message larger than its buffer")),
        IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR | IBV_WC_RNR_RETRY_EXC_ERR => {
            Some(&Error::Protocol("its device refused a message"))
        }
        _ => Some(&Error::Broken),
    };
    let mut completion = Completion { id, length: 0, immediate: None, error };
    // SAFETY: a success has an opcode, a receive has a length and flags, and the flag vouches for
    // the union's member.
    unsafe {
        if error.is_none() && (*entry).opcode & ibv_wc_opcode::IBV_WC_RECV != 0 {
            completion.length = (*entry).byte_len;
            let immediate = (*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
            completion.immediate = immediate.then(|| u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data));
        }
    }
    completion
}
