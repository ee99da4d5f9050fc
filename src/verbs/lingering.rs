//! Queue pairs whose link has closed, and whose last completions have yet to be polled.
//!
//! QLogic's provider leaves a destroyed pair's completions in the shared queue, and its next poll
//! follows their pointers into freed memory. So there a pair is flushed behind a marker in each of its
//! queues, and goes when the ordinary polling has met both. Nobody waits for that. In case a marker
//! never completes, a pair also goes when it has grown old.

use super::pair;
use core::mem::{replace, zeroed};
use core::ptr::null_mut;
use rdma_sys::*;

/// How often pairs age. They go the second time.
pub const AGE: u64 = 200_000_000;

/// The id of a marker.
pub const MARKER: u64 = u64::MAX;

/// The low bits of a pair's context: it waits for both markers, it has aged once, its domain goes with it.
const BOTH: usize = 1;
const OLD: usize = 2;
const DOMAIN: usize = 4;
const STATE: usize = BOTH | OLD | DOMAIN;
const _: () = assert!(align_of::<ibv_qp>() > STATE);

/// A list that owns its pairs, which is the reason for each `unsafe` block here. The rest of each one's
/// context points to the next.
pub struct Lingering(*mut ibv_qp);

/// Stops a pair behind its markers. False if the device refused to stop it.
///
/// # Safety
/// The pair is alive.
unsafe fn flush(pair: *mut ibv_qp) -> bool {
    // SAFETY: by the contract. Zeros are valid requests, and the calls copy them.
    unsafe {
        let operations = &(*(*pair).context).ops;
        // Not every device flushes a receive that is posted after the change of state.
        operations.post_recv.map(|post| post(pair, &mut ibv_recv_wr { wr_id: MARKER, ..zeroed() }, &mut null_mut()));
        if !pair::stop(pair) {
            return false;
        }
        let (opcode, send_flags) = (ibv_wr_opcode::IBV_WR_RDMA_WRITE, ibv_send_flags::IBV_SEND_SIGNALED.0);
        let mut send = ibv_send_wr { wr_id: MARKER, opcode, send_flags, ..zeroed() };
        send.wr.rdma = rdma_t { remote_addr: 1, rkey: 1 };
        operations.post_send.map(|post| post(pair, &mut send, &mut null_mut()));
        true
    }
}

impl Lingering {
    pub fn new() -> Self {
        Self(null_mut())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    /// Stops a pair and takes it over, with its domain if so told. False if the device refused.
    ///
    /// # Safety
    /// The pair is alive. Such a domain holds nothing else by the time that the pair goes.
    pub unsafe fn take(&mut self, pair: *mut ibv_qp, with_domain: bool) -> bool {
        // SAFETY: by the contract.
        let is_stopped = unsafe { flush(pair) };
        if is_stopped {
            self.push(pair, BOTH | if with_domain { DOMAIN } else { 0 });
        }
        is_stopped
    }

    fn push(&mut self, pair: *mut ibv_qp, state: usize) {
        // SAFETY: the pair is alive, and ours.
        unsafe { (*pair).qp_context = replace(&mut self.0, pair).map_addr(|next| next | state).cast() };
    }

    /// Gives each pair's queue, number and state to `next_state`, and destroys those that get none. Tells
    /// `gone` the queue of each.
    fn update(
        &mut self,
        next_state: impl Fn(*mut ibv_cq, u32, usize) -> Option<usize>,
        mut gone: impl FnMut(*mut ibv_cq),
    ) {
        let mut rest = replace(&mut self.0, null_mut());
        while !rest.is_null() {
            let pair = rest;
            // SAFETY: the pair is alive, and has just left the list.
            unsafe {
                let ibv_qp { qp_context, send_cq, qp_num, pd, .. } = *pair;
                rest = qp_context.map_addr(|context| context & !STATE).cast();
                if let Some(state) = next_state(send_cq, qp_num, qp_context.addr() & STATE) {
                    self.push(pair, state);
                } else if ibv_destroy_qp(pair) == 0 {
                    if qp_context.addr() & DOMAIN != 0 {
                        ibv_dealloc_pd(pd);
                    }
                    gone(send_cq);
                }
            }
        }
    }

    /// Takes note of a marker of pair `number` in `queue`.
    pub fn on_marker(&mut self, queue: *mut ibv_cq, number: u32, gone: impl FnMut(*mut ibv_cq)) {
        let next_state = |its_queue, its_number, state| match (its_queue, its_number) == (queue, number) {
            true => (state & BOTH != 0).then_some(state & !BOTH),
            false => Some(state),
        };
        self.update(next_state, gone);
    }

    /// Every completion queue must just have been emptied.
    pub fn age(&mut self, gone: impl FnMut(*mut ibv_cq)) {
        self.update(|_, _, state| (state & OLD == 0).then_some(state | OLD), gone);
    }

    /// Destroys the pairs on `queue`, which must not be polled again.
    pub fn clear(&mut self, queue: *mut ibv_cq) {
        self.update(|its_queue, _, state| (its_queue != queue).then_some(state), |_| {});
    }
}
