//! An event channel of the CM, and reading its events.

use super::id::CmId;
use crate::Result;
use crate::fabric::Private;
use crate::host::sigpipe::without_sigpipe;
use crate::host::system::{check, errno, made, refuses_commands};
use crate::verbs::mtu::Mtu;
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::ptr::{self, null_mut};
use rdma_sys::*;

/// What an event said. It has been acknowledged, as one that is not blocks a close for ever.
pub struct CmEvent {
    /// A second handle to an id that has its owner. Only that of a connect request has none yet.
    pub id: ManuallyDrop<CmId>,
    pub slot: Option<u16>,
    pub kind: rdma_cm_event_type::Type,
    pub status: c_int,
    /// Where the status is -1, librdmacm itself has failed, and this is why.
    pub errno: c_int,
    pub private: Private,
    pub mtu: Option<Mtu>,
    /// The reads that the peer would answer at once.
    pub reads: u8,
}

/// The thread that opened a channel, and its user and group then.
fn opener() -> (libc::c_long, (libc::uid_t, libc::gid_t)) {
    // SAFETY: the calls have no preconditions.
    unsafe { (libc::syscall(libc::SYS_gettid), (libc::geteuid(), libc::getegid())) }
}

/// Owns a live channel, which must outlive its ids.
pub struct Channel {
    raw: *mut rdma_event_channel,
    opener: (libc::c_long, (libc::uid_t, libc::gid_t)),
}

impl Channel {
    pub fn new() -> Result<Self> {
        // SAFETY: the call has no preconditions.
        let raw = made("rdma_create_event_channel", unsafe { rdma_create_event_channel() })?.as_ptr();
        Ok(Self { raw, opener: opener() })
    }

    pub fn descriptor(&self) -> c_int {
        // SAFETY: the channel is alive.
        unsafe { (*self.raw).fd }
    }

    /// The kernel takes commands only under the credentials that opened the channel.
    pub fn refuses_commands(&self) -> bool {
        refuses_commands(self.descriptor())
    }

    /// Whether another thread opened it, as the user and group that this one has now.
    pub fn is_a_siblings(&self) -> bool {
        let (thread, user) = opener();
        thread != self.opener.0 && user == self.opener.1
    }

    pub fn create_id(&self, slot: Option<u16>) -> Result<CmId> {
        // SAFETY: the channel outlives its ids.
        unsafe { CmId::new(self.raw, slot) }
    }

    pub fn has(&self, id: &CmId) -> bool {
        // SAFETY: the id is alive.
        unsafe { (*id.raw()).channel == self.raw }
    }

    /// Moves an id here, with its unread events.
    pub fn take_over(&self, id: &CmId) -> Result {
        // SAFETY: the id and both channels are alive, and each event was acknowledged as it was read.
        check("rdma_migrate_id", unsafe { rdma_migrate_id(id.raw(), self.raw) })
    }

    /// The next event. librdmacm allocates for every read, so read only when there is something.
    ///
    /// # Safety
    /// The id in the event is not used once its owner has dropped it.
    pub unsafe fn read(&self) -> Result<CmEvent> {
        let mut event = null_mut();
        // SAFETY: the channel is alive, and does not block. The event and its private data live until
        // acknowledged. Our ids are reliable connections, so `conn` is the union's live member.
        unsafe {
            check("rdma_get_cm_event", rdma_get_cm_event(self.raw, &mut event))?;
            let errno = errno();
            let rdma_cm_event { id, event: kind, status, param: param_t { conn }, .. } = event.read();
            let bytes = ptr::slice_from_raw_parts(conn.private_data.cast::<u8>(), conn.private_data_len.into());
            let bytes = bytes.as_ref().unwrap_or_default();
            let private = bytes.iter().copied().take(Private::new().capacity()).collect();
            let mtu = Mtu::read(bytes);
            rdma_ack_cm_event(event);
            let id = ManuallyDrop::new(CmId::from_raw(id));
            Ok(CmEvent { slot: id.slot(), id, kind, status, errno, private, mtu, reads: conn.initiator_depth })
        }
    }
}

impl Drop for Channel {
    /// Also rejects the connects that a listener has left behind in moving to another channel.
    fn drop(&mut self) {
        // SAFETY: the channel is alive, and its ids have gone.
        without_sigpipe(|| unsafe { rdma_destroy_event_channel(self.raw) });
    }
}
