//! Queue pairs whose link has closed, and whose last completions have yet to be polled.
//!
//! QLogic's provider leaves a destroyed pair's completions in the shared queue, and its next poll
//! follows their pointers into freed memory. So a pair is flushed behind a marker in each of its
//! queues, and goes when the ordinary polling has met both. Nobody waits for that. Some devices never
//! complete a marker, so a pair also goes when it has grown old.

use core::mem::zeroed;
use core::ptr::null_mut;
use rdma_sys::*;

/// How often pairs age. They go the second time.
pub const AGE: u64 = 200_000_000;

const MARKER: u64 = u64::MAX;

/// The low bits of a pair's context: the markers still to come, and whether it has aged once.
const MARKERS: usize = 0b011;
const OLD: usize = 0b100;
const STATE: usize = MARKERS | OLD;
const _: () = assert!(align_of::<ibv_qp>() > STATE);

/// A list that owns its pairs and their domains, which is the reason for each `unsafe` block here.
/// The rest of each one's context points to the next.
pub struct Lingering(*mut ibv_qp);

/// Destroys a pair and its domain. On a removed device both calls fail, and the kernel has done their
/// work.
///
/// # Safety
/// The pair is alive, and its domain holds nothing else.
unsafe fn destroy(pair: *mut ibv_qp) {
    // SAFETY: by the contract.
    unsafe {
        let domain = (*pair).pd;
        ibv_destroy_qp(pair);
        ibv_dealloc_pd(domain);
    }
}

/// Stops a pair, which then touches no memory. Gives the markers posted, or none if it did not stop.
///
/// A device that refuses a marker is one that needs no draining.
///
/// # Safety
/// The pair is alive.
pub unsafe fn flush(pair: *mut ibv_qp, markers: bool) -> Option<usize> {
    // SAFETY: by the contract. Zeros are valid requests and attributes, and the calls copy them.
    unsafe {
        let operations = &(*(*pair).context).ops;
        // Soft-RoCE flushes only the receives that were posted before the change of state.
        let mut receive = ibv_recv_wr { wr_id: MARKER, ..zeroed() };
        let received = markers && operations.post_recv?(pair, &mut receive, &mut null_mut()) == 0;
        let mut attributes = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_ERR, ..zeroed() };
        (ibv_modify_qp(pair, &mut attributes, ibv_qp_attr_mask::IBV_QP_STATE.0 as _) == 0).then_some(())?;
        let (opcode, send_flags) = (ibv_wr_opcode::IBV_WR_RDMA_WRITE, ibv_send_flags::IBV_SEND_SIGNALED.0);
        let mut send = ibv_send_wr { wr_id: MARKER, opcode, send_flags, ..zeroed() };
        send.wr.rdma = rdma_t { remote_addr: 1, rkey: 1 };
        let sent = markers && operations.post_send?(pair, &mut send, &mut null_mut()) == 0;
        Some(usize::from(received) + usize::from(sent))
    }
}

impl Lingering {
    pub fn new() -> Self {
        Self(null_mut())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    /// Takes over a flushed pair. One without markers stays until it is old.
    ///
    /// # Safety
    /// As for [`destroy`].
    pub unsafe fn push(&mut self, pair: *mut ibv_qp, markers: usize) {
        // SAFETY: by the contract.
        unsafe { (*pair).qp_context = self.0.map_addr(|next| next | markers).cast() };
        self.0 = pair;
    }

    /// Gives each pair's number and state to `next_state`, and destroys those that get none. Gives how
    /// many that was.
    fn update(&mut self, next_state: impl Fn(u32, usize) -> Option<usize>) -> u32 {
        let (mut rest, mut gone) = (core::mem::replace(&mut self.0, null_mut()), 0);
        while !rest.is_null() {
            let pair = rest;
            // SAFETY: the pair is alive, and has just left the list.
            unsafe {
                let context = (*pair).qp_context;
                rest = context.map_addr(|context| context & !STATE).cast();
                if let Some(state) = next_state((*pair).qp_num, context.addr() & STATE) {
                    self.push(pair, state);
                } else {
                    destroy(pair);
                    gone += 1;
                }
            }
        }
        gone
    }

    /// If the completion is a marker, notes it and gives how many pairs went.
    pub fn on_completion(&mut self, id: u64, pair: u32) -> Option<u32> {
        (id == MARKER).then(|| {
            self.update(|number, state| match state & MARKERS {
                _ if number != pair => Some(state),
                0 | 1 => None,
                _ => Some(state - 1),
            })
        })
    }

    /// The completion queue must just have been emptied. Gives how many pairs went.
    pub fn age(&mut self) -> u32 {
        self.update(|_, state| (state & OLD == 0).then_some(state | OLD))
    }

    /// The completion queue must not be polled again.
    pub fn clear(&mut self) {
        self.update(|_, _| None);
    }
}
