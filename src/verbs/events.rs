//! The connection manager's events, as the protocol sees them.

use super::id::CmId;
use super::link::Link;
use super::{Verbs, check, errno, failure};
use crate::Error;
use crate::fabric::{Event, LISTENER, Private};
use core::ptr::{self, null_mut};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;

impl Verbs {
    /// Reads and acknowledges an event at once, as one left unacknowledged blocks a close for ever.
    pub(super) fn read_event(&mut self) -> Option<(u16, Option<Event<Link>>)> {
        let mut raw = null_mut();
        // SAFETY: a wait noticed the channel, so it exists; it does not block.
        (unsafe { rdma_get_cm_event(self.channel, &mut raw) } == 0).then_some(())?;
        let cause = errno();
        // SAFETY: the event and its private data live until acknowledged, and its id until we
        // destroy that. Our ids are reliable connections, so `conn` is the union's live member.
        let (id, kind, status, slot, private) = unsafe {
            let rdma_cm_event { id, event, status, param: param_t { conn }, .. } = *raw;
            let length = usize::from(conn.private_data_len).min(Private::new().capacity());
            let bytes = ptr::slice_from_raw_parts(conn.private_data.cast::<u8>(), length).as_ref();
            let private = Private::from_slice(bytes.unwrap_or_default()).unwrap_or_default();
            rdma_ack_cm_event(raw);
            (id, event, status, u16::try_from((*id).context.addr()), private)
        };
        // Any event may mean that a port is up again. An id that waits for that has no slot.
        self.goodbyes.release(CmId::is_port_down);
        let Ok(slot) = slot else { return Some((0, None)) };
        let unresolved = |error| Some(Event::Ended(self.explain_address(error)));
        let event = match kind {
            RDMA_CM_EVENT_CONNECT_REQUEST => {
                let id = CmId::adopt(id);
                let address = id.addresses().1;
                Some(Event::Request(Link::new(id), address, private))
            }
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                // SAFETY: the id is alive, as its link has not been closed.
                let started = check("rdma_resolve_route", unsafe { rdma_resolve_route(id, self.resolve_ms()) });
                started.err().and_then(unresolved)
            }
            RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR => {
                // When librdmacm itself fails, as in opening the device, it gives -1 and sets `errno`.
                unresolved(failure("resolving", if status == -1 { cause } else { status.saturating_abs() }))
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => Some(Event::Resolved),
            RDMA_CM_EVENT_CONNECT_RESPONSE | RDMA_CM_EVENT_ESTABLISHED => Some(Event::Accepted(private)),
            // 8 is InfiniBand's "invalid service id". iWARP tells the cases apart only by the data.
            RDMA_CM_EVENT_REJECTED if status == 8 || status < 0 && private.is_empty() => {
                Some(Event::Ended(Error::NotListening))
            }
            RDMA_CM_EVENT_REJECTED if status == 10 => Some(Event::Ended(Error::Stale)),
            RDMA_CM_EVENT_REJECTED => Some(Event::Rejected(private)),
            RDMA_CM_EVENT_UNREACHABLE => Some(Event::Ended(Error::Timeout)),
            RDMA_CM_EVENT_CONNECT_ERROR => Some(Event::Ended(Error::PeerLost)),
            RDMA_CM_EVENT_DISCONNECTED => Some(Event::Ended(Error::Disconnected)),
            RDMA_CM_EVENT_ADDR_CHANGE => Some(Event::Moved),
            RDMA_CM_EVENT_DEVICE_REMOVAL => {
                if slot == LISTENER {
                    self.listeners.clear();
                }
                Some(Event::Ended(Error::DeviceLost))
            }
            _ => None,
        };
        Some((slot, event))
    }
}
