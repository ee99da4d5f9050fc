//! A connection's queue pair and registered memory, in a protection domain of their own.
//!
//! The queue pair is ours and not librdmacm's, so that we choose its `rnr_retry`: the original
//! server asks for none, and then posts its receive late.

use super::id::CmId;
use super::{check, made};
use crate::fabric::{Grant, Span, Step, Work};
use crate::{Error, Result};
use core::mem::zeroed;
use core::ptr::null_mut;
use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::*;

/// Inline bytes to ask for: a frame with a few sums.
const INLINE: u32 = 64;

/// The most retries there are. For a missing receive it means no limit; deadlines set one.
const RETRIES: u8 = 7;

/// Each pointer is null until `open` makes its object, which lives until `close`.
pub struct Link {
    pub(super) id: CmId,
    pub(super) device: Option<usize>,
    /// The bytes that the local and the exposed span lock.
    pub(super) locked: [u64; 2],
    /// Whether the handshake came far enough for a goodbye to be due.
    pub(super) connected: bool,
    domain: *mut ibv_pd,
    pair: *mut ibv_qp,
    regions: [*mut ibv_mr; 2],
    key: u32,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for Link {}

/// Blames a shortage of memory on `RLIMIT_MEMLOCK`, where that is set. Some devices count their
/// queues against it too.
pub fn explain_memory(error: Error, need: u64) -> Error {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit64`.
    unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) };
    match (error, limit.rlim_cur) {
        (_, libc::RLIM64_INFINITY) => error,
        (Error::System(_, libc::ENOMEM), limit) | (Error::System(_, libc::EPERM), limit @ 0) => {
            Error::LockedMemory { remote: false, need, limit }
        }
        _ => error,
    }
}

impl Link {
    pub(super) fn new(id: CmId) -> Self {
        Self {
            id,
            device: None,
            locked: [0; 2],
            connected: false,
            domain: null_mut(),
            pair: null_mut(),
            regions: [null_mut(); 2],
            key: 0,
        }
    }

    pub(super) fn open(
        &mut self,
        queue: *mut ibv_cq,
        depths: (u32, u32),
        local: Span,
        exposed: Option<Span>,
    ) -> Result<Grant> {
        // SAFETY: the id has a device, as `queue` is on it.
        self.domain = made("ibv_alloc_pd", unsafe { ibv_alloc_pd(self.id.context()) })?;
        let write = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE;
        self.key = self.register(0, local, write)?.0;
        let exposed = exposed.map(|span| self.register(1, span, write | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE));
        let key = exposed.transpose()?.map_or(0, |keys| keys.1);
        // A device may grant fewer inline bytes than asked, or refuse the request.
        let inline = self.create_pair(queue, depths, INLINE).or_else(|_| self.create_pair(queue, depths, 0))?;
        self.advance(&[IBV_QPS_INIT])?;
        Ok(Grant { inline: inline as usize, immediate: !self.id.is_iwarp(), key })
    }

    pub(super) fn replace_local(&mut self, local: Span) -> Result {
        // SAFETY: the link is open, so the region is alive, and nothing posted uses it.
        check("ibv_dereg_mr", unsafe { ibv_dereg_mr(self.regions[0]) })?;
        self.regions[0] = null_mut();
        self.key = self.register(0, local, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)?.0;
        Ok(())
    }

    /// Gives the local and the remote key.
    fn register(&mut self, index: usize, span: Span, access: ibv_access_flags) -> Result<(u32, u32)> {
        // SAFETY: the domain is alive, and the span is lent memory, which outlives the link.
        unsafe {
            let region = made("ibv_reg_mr", ibv_reg_mr(self.domain, span.start().cast(), span.size(), access.0 as _))?;
            self.regions[index] = region;
            Ok(((*region).lkey, (*region).rkey))
        }
    }

    /// Gives the inline size granted.
    fn create_pair(&mut self, queue: *mut ibv_cq, (sends, receives): (u32, u32), inline: u32) -> Result<u32> {
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: inline,
        };
        // SAFETY: zeros are valid attributes; the domain and the queue outlive the pair.
        unsafe {
            let mut wanted =
                ibv_qp_init_attr { send_cq: queue, recv_cq: queue, cap, qp_type: ibv_qp_type::IBV_QPT_RC, ..zeroed() };
            self.pair = made("ibv_create_qp", ibv_create_qp(self.domain, &mut wanted))?;
            Ok(wanted.cap.max_inline_data)
        }
    }

    /// Moves the queue pair through `states`, with what the connection manager has learnt.
    fn advance(&mut self, states: &[ibv_qp_state::Type]) -> Result {
        states.iter().try_for_each(|&qp_state| {
            // SAFETY: zeros are valid attributes; the id and the pair are alive.
            unsafe {
                let (mut attributes, mut mask) = (ibv_qp_attr { qp_state, ..zeroed() }, 0);
                check("rdma_init_qp_attr", rdma_init_qp_attr(self.id.raw(), &mut attributes, &mut mask))?;
                // The mask says which of these apply. Neither end reads the other's memory.
                (attributes.rnr_retry, attributes.retry_cnt) = (RETRIES, RETRIES);
                (attributes.max_rd_atomic, attributes.max_dest_rd_atomic) = (0, 0);
                check("ibv_modify_qp", ibv_modify_qp(self.pair, &mut attributes, mask))
            }
        })
    }

    fn parameters(&self, private: &[u8]) -> rdma_conn_param {
        rdma_conn_param {
            private_data: private.as_ptr().cast(),
            private_data_len: private.len() as u8,
            responder_resources: 0,
            initiator_depth: 0,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            srq: 0,
            // SAFETY: the link is open.
            qp_num: unsafe { (*self.pair).qp_num },
        }
    }

    pub(super) fn connect(&mut self, private: &[u8]) -> Result {
        // SAFETY: the id is alive, and the call copies the private data.
        check("rdma_connect", unsafe { rdma_connect(self.id.raw(), &mut self.parameters(private)) })
    }

    /// On iWARP the kernel has done this already.
    pub(super) fn establish(&mut self) -> Result {
        if self.id.is_iwarp() {
            return Ok(());
        }
        // INIT again: only now does it allow the remote write that a probe is.
        self.advance(&[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        // SAFETY: the id is alive.
        check("rdma_establish", unsafe { rdma_establish(self.id.raw()) })
    }

    pub(super) fn accept(&mut self, private: &[u8]) -> Result {
        self.advance(&[IBV_QPS_RTR, IBV_QPS_RTS])?;
        // SAFETY: the id is alive, and the call copies the private data.
        check("rdma_accept", unsafe { rdma_accept(self.id.raw(), &mut self.parameters(private)) })
    }

    fn element(&self, span: Span) -> ibv_sge {
        ibv_sge { addr: span.start().expose_provenance() as u64, length: span.size() as u32, lkey: self.key }
    }

    pub(super) fn receive(&mut self, wr_id: u64, into: Span) -> Step {
        let mut element = self.element(into);
        let mut request = ibv_recv_wr { wr_id, next: null_mut(), sg_list: &mut element, num_sge: 1 };
        // SAFETY: the link is open, and the call copies the request. Every provider has the entry.
        let result =
            unsafe { (*(*self.pair).context).ops.post_recv.map(|post| post(self.pair, &mut request, &mut null_mut())) };
        if result == Some(0) { Ok(()) } else { Err(&Error::System("ibv_post_recv", libc::EIO)) }
    }

    /// Providers differ in how they give an error's number, so a failure is always `EIO`.
    pub(super) fn post(&mut self, wr_id: u64, work: &Work) -> Step {
        let flag = |on, flag: ibv_send_flags| if on { flag.0 } else { 0 };
        let inline = flag(work.inline, ibv_send_flags::IBV_SEND_INLINE);
        let last = inline | flag(work.signal, ibv_send_flags::IBV_SEND_SIGNALED);
        // An element of no bytes would mean 2 GiB to some devices.
        let request = |element: &mut ibv_sge, opcode, next: *mut ibv_send_wr| {
            let (num_sge, send_flags) = ((element.length > 0).into(), if next.is_null() { last } else { inline });
            // SAFETY: zeros are a valid request.
            ibv_send_wr { wr_id, next, sg_list: element, num_sge, opcode, send_flags, ..unsafe { zeroed() } }
        };
        let (mut send, mut write, mut sent, mut written);
        let mut first = null_mut();
        if let Some(span) = work.send {
            sent = self.element(span);
            send = request(&mut sent, ibv_wr_opcode::IBV_WR_SEND, first);
            first = &raw mut send;
        }
        if let Some((span, to)) = work.write {
            written = self.element(span);
            write = request(&mut written, ibv_wr_opcode::IBV_WR_RDMA_WRITE, first);
            write.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
            if let Some(immediate) = work.immediate {
                write.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM;
                write.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
            }
            first = &raw mut write;
        }
        // SAFETY: the link is open, the chain lives until the call returns, and its spans are
        // registered. Every provider has the entry.
        let result =
            unsafe { (*(*self.pair).context).ops.post_send.map(|post| post(self.pair, first, &mut null_mut())) };
        if result == Some(0) { Ok(()) } else { Err(&Error::System("ibv_post_send", libc::EIO)) }
    }

    /// Destroys all but the id, and gives that back with the device to release before it. On a
    /// removed device these calls fail, and the kernel has done their work.
    pub(super) fn close(self) -> (Option<usize>, CmId) {
        // SAFETY: each object is alive or null, and goes before those that it depends on.
        unsafe {
            if !self.pair.is_null() {
                ibv_destroy_qp(self.pair);
            }
            for region in self.regions.into_iter().filter(|region| !region.is_null()) {
                ibv_dereg_mr(region);
            }
            if !self.domain.is_null() {
                ibv_dealloc_pd(self.domain);
            }
        }
        (self.device, self.id)
    }
}
