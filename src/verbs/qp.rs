//! A reliable queue pair (QP), and posting work requests to it.

use super::cq::Cq;
use super::limits::QpCaps;
use super::pd::Pd;
use crate::fabric::{Chunk, FastResult, Remote, Span, WorkRequest};
use crate::host::sigpipe::without_sigpipe;
use crate::host::system::{check, made};
use crate::{Error, Result};
use core::ffi::{c_int, c_void};
use core::mem::{MaybeUninit, zeroed};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::AtomicPtr;
use rdma_sys::ibv_qp_state::IBV_QPS_ERR;
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::*;

const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;
const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
const STATE: c_int = ibv_qp_attr_mask::IBV_QP_STATE.0 as _;

/// Some providers refuse a post to a QP that has failed, where others flush it.
const NOT_POSTED: &Error = &Error::Flushed;

#[inline(always)]
fn sge(span: Span, lkey: u32) -> ibv_sge {
    ibv_sge { addr: span.start().expose_provenance() as u64, length: span.size() as u32, lkey }
}

/// A work request and its one scatter/gather element, where they will be posted from. Of the request only what
/// its opcode uses is ever written, as clearing the rest would double the cost.
struct SendWr {
    wr: MaybeUninit<ibv_send_wr>,
    sge: MaybeUninit<ibv_sge>,
}

impl SendWr {
    const EMPTY: Self = Self { wr: MaybeUninit::uninit(), sge: MaybeUninit::uninit() };

    #[inline(always)]
    fn fill(&mut self, id: u64, opcode: u32, flags: u32, sge: ibv_sge, next: *mut ibv_send_wr) -> *mut ibv_send_wr {
        let wr = self.wr.as_mut_ptr();
        // SAFETY: this only writes fields of the request, which have nothing to drop.
        unsafe {
            (*wr).wr_id = id;
            (*wr).next = next;
            (*wr).opcode = opcode;
            (*wr).send_flags = flags;
            // An element of no bytes would mean 2 GiB to some devices.
            (*wr).num_sge = (sge.length > 0).into();
            (*wr).sg_list = self.sge.write(sge);
        }
        wr
    }

    #[inline(always)]
    fn set_remote(&mut self, remote: Remote, immediate: u32) {
        let wr = self.wr.as_mut_ptr();
        // SAFETY: as above.
        unsafe {
            (*wr).wr.rdma.remote_addr = remote.address;
            (*wr).wr.rdma.rkey = remote.key;
            (*wr).imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
        }
    }
}

/// The QP is alive, and every provider has the calls that post. By the contract of [`Fabric`](crate::Fabric), what
/// is posted lies in registered memory.
pub struct Qp {
    raw: NonNull<ibv_qp>,
    /// That of the endpoint's local span.
    pub lkey: u32,
    /// Whether a post, or destroying it, may raise SIGPIPE.
    pub raises_sigpipe: bool,
    /// Messages shorter than this go inline, in the work request itself.
    inline_below: usize,
}

impl Qp {
    pub fn new(pd: &Pd, cq: &Cq, caps: QpCaps, inline: u32) -> Result<Self> {
        let mut wanted = ibv_qp_init_attr {
            qp_context: null_mut(),
            send_cq: cq.raw(),
            recv_cq: cq.raw(),
            srq: null_mut(),
            cap: ibv_qp_cap {
                max_send_wr: caps.sends,
                max_recv_wr: caps.receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline,
            },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 0,
        };
        // SAFETY: the PD and the CQ are alive.
        let raw = made("ibv_create_qp", unsafe { ibv_create_qp(pd.raw(), &mut wanted) })?;
        Ok(Self { raw, lkey: 0, raises_sigpipe: false, inline_below: wanted.cap.max_inline_data as usize + 1 })
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut ibv_qp {
        self.raw.as_ptr()
    }

    /// The `qp_context`, which the reader of an asynchronous event looks at.
    ///
    /// # Safety
    /// The QP is alive for `'a`.
    pub unsafe fn context<'a>(qp: *mut ibv_qp) -> &'a AtomicPtr<c_void> {
        // SAFETY: by the contract, and libibverbs leaves the field to us.
        unsafe { AtomicPtr::from_ptr(&raw mut (*qp).qp_context) }
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the QP is alive.
        unsafe { (*self.raw()).qp_num }
    }

    pub fn modify(&self, attributes: &mut ibv_qp_attr, mask: c_int) -> Result {
        // SAFETY: the QP is alive.
        check("ibv_modify_qp", unsafe { ibv_modify_qp(self.raw(), attributes, mask) })
    }

    /// Has it send and take nothing more, and flush what is posted. False if the device refused.
    pub fn stop(&self) -> bool {
        // SAFETY: zeros are valid attributes.
        self.modify(&mut ibv_qp_attr { qp_state: IBV_QPS_ERR, ..unsafe { zeroed() } }, STATE).is_ok()
    }

    /// Whether the device has given up on it. Some say so in no completion.
    pub fn has_failed(&self) -> bool {
        // SAFETY: the QP is alive, and zeros are valid attributes.
        unsafe {
            let mut attributes: ibv_qp_attr = zeroed();
            ibv_query_qp(self.raw(), &mut attributes, STATE, &mut zeroed()) == 0 && attributes.qp_state == IBV_QPS_ERR
        }
    }

    /// Makes a call in which soft iWARP writes to its socket.
    #[inline(always)]
    fn sending<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.raises_sigpipe { without_sigpipe(call) } else { call() }
    }

    /// False if the device refused. The QP may then still run.
    pub fn destroy(self) -> bool {
        // SAFETY: the QP is alive, and is not used again.
        let is_destroyed = self.sending(|| unsafe { ibv_destroy_qp(self.raw()) == 0 });
        if !is_destroyed {
            // SAFETY: libibverbs keeps a QP that it could not destroy. Its events must no longer lead to our memory.
            unsafe { Self::context(self.raw()) }.store(null_mut(), core::sync::atomic::Ordering::SeqCst);
        }
        is_destroyed
    }

    #[inline(always)]
    pub fn post_recv(&mut self, wr_id: u64, into: Span) -> FastResult {
        let mut sge = sge(into, self.lkey);
        let mut wr = ibv_recv_wr { wr_id, next: null_mut(), sg_list: &mut sge, num_sge: 1 };
        // SAFETY: the QP is alive, and the call copies the request.
        let result =
            unsafe { (*(*self.raw()).context).ops.post_recv.unwrap_unchecked()(self.raw(), &mut wr, &mut null_mut()) };
        if result == 0 { Ok(()) } else { Err(NOT_POSTED) }
    }

    #[inline(always)]
    pub fn post_send(&mut self, id: u64, work: &WorkRequest) -> FastResult {
        let mut send = SendWr::EMPTY;
        let mut write = SendWr::EMPTY;
        let mut first = null_mut();
        let inline = |span: Span| if span.size() < self.inline_below { INLINE } else { 0 };
        // Only the last of a chain is signalled.
        let mut signal = if work.signal { SIGNALLED } else { 0 };
        if let Some(span) = work.send {
            first = send.fill(id, IBV_WR_SEND, inline(span) | signal, sge(span, self.lkey), first);
            signal = 0;
        }
        if let Some((span, to)) = work.write {
            let opcode = if work.immediate.is_some() { IBV_WR_RDMA_WRITE_WITH_IMM } else { IBV_WR_RDMA_WRITE };
            write.set_remote(to, work.immediate.unwrap_or(0));
            first = write.fill(id, opcode, inline(span) | signal, sge(span, self.lkey), first);
        }
        // SAFETY: the chain lives until the calls return.
        unsafe { self.post_chain(first).or_else(|refused| self.post_without_inline(refused)) }
    }

    #[inline]
    pub fn post_chunk(&mut self, id: u64, chunk: &Chunk) -> FastResult {
        let opcode = if chunk.pulls { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
        let mut wr = SendWr::EMPTY;
        wr.set_remote(chunk.remote, 0);
        let first = wr.fill(id, opcode, SIGNALLED, sge(chunk.local, chunk.key), null_mut());
        // SAFETY: the request lives until the call returns.
        unsafe { self.post_chain(first) }.map_err(|_| NOT_POSTED)
    }

    /// On failure, gives the first work request that was not posted, or null if the provider does not say.
    ///
    /// # Safety
    /// The chain is valid.
    #[inline(always)]
    unsafe fn post_chain(&self, first: *mut ibv_send_wr) -> core::result::Result<(), *mut ibv_send_wr> {
        let qp = self.raw();
        let mut refused = null_mut();
        let to_refused = &raw mut refused;
        // SAFETY: by the contract, and the QP is alive.
        let post = move || unsafe { (*(*qp).context).ops.post_send.unwrap_unchecked()(qp, first, to_refused) };
        let result = self.sending(post);
        if result == 0 { Ok(()) } else { Err(refused) }
    }

    /// Some HiSilicon chips grant more inline bytes than they take. The device then reads the bytes
    /// later, which is safe, as they stay as they are until the peer has answered.
    ///
    /// # Safety
    /// The chain is valid, or `refused` is null.
    #[cold]
    unsafe fn post_without_inline(&mut self, refused: *mut ibv_send_wr) -> FastResult {
        // SAFETY: by the contract; each of our work requests has these fields, and an element.
        unsafe {
            if refused.is_null() || (*refused).send_flags & INLINE == 0 {
                return Err(NOT_POSTED);
            }
            self.inline_below = (*(*refused).sg_list).length as usize;
            let mut next = refused;
            while !next.is_null() {
                (*next).send_flags &= !INLINE;
                next = (*next).next;
            }
            self.post_chain(refused).map_err(|_| NOT_POSTED)
        }
    }
}
