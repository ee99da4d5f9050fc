//! An id of the CM: a listener, or one end of a connection.

use crate::fabric::Name;
use crate::host::address::{CAddress, from_c};
use crate::host::sigpipe::without_sigpipe;
use crate::host::system::check;
use crate::verbs::context::{Context, Port};
use crate::verbs::mtu::Mtu;
use crate::{Error, Options, Result};
use core::ffi::c_int;
use core::mem::zeroed;
use core::net::{Ipv4Addr, SocketAddr};
use core::ptr::{null_mut, without_provenance_mut};
use rdma_sys::*;

/// From `rdma_cma.h`; `rdma-sys` lacks them.
const OPTION_TOS: c_int = 0;
const OPTION_AFONLY: c_int = 2;
const OPTION_ACK_TIMEOUT: c_int = 3;

/// The most retries there are. For a missing receive it means no limit; deadlines set one.
pub const RETRIES: u8 = 7;

/// InfiniBand's reason for a reject where the number of the peer's QP is that of another connection.
pub const STALE_CONNECTION: c_int = 10;

/// Beside the slot in an id's context, once the peer has left.
const PEER_LEFT: usize = 1 << 16;

/// What a connect or an accept tells the peer.
pub struct ConnParams {
    private: heapless::Vec<u8, 64>,
    qp_num: u32,
    /// The reads that may be in flight from the server to the client.
    reads: u8,
}

impl ConnParams {
    pub fn new(private: &[u8], mtu: Option<Mtu>, qp_num: u32, reads: u8) -> Self {
        let longer = mtu.and_then(|mtu| mtu.append(private));
        Self { private: longer.as_ref().map_or(private, |bytes| bytes).try_into().unwrap_or_default(), qp_num, reads }
    }

    /// The result points into `self`, and allows no READs.
    fn to_c(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.private.as_ptr().cast(),
            private_data_len: self.private.len() as u8,
            responder_resources: 0,
            initiator_depth: 0,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            srq: 0,
            qp_num: self.qp_num,
        }
    }
}

/// Long enough for a slow neighbour, and short enough to try again within the timeout.
fn resolve_ms(options: &Options) -> c_int {
    options.timeout_ms.div_ceil(2).min(2000) as c_int
}

/// Binds a free port of `address` for a moment. Gives the device's name, which is empty for a wildcard
/// or a loopback address, or nothing if the address does not bind.
pub fn device_at(mut address: SocketAddr) -> Option<Name> {
    address.set_port(0);
    // SAFETY: an id without a channel opens its own.
    let id = unsafe { CmId::new(null_mut(), None) }.ok()?;
    id.bind_addr(address).ok().map(|()| id.device_name())
}

/// Owns a live id, which is the reason for each `unsafe` block here. Its context is its slot, or
/// something that does not fit 16 bits. The events of an id without a slot go to no endpoint.
pub struct CmId(*mut rdma_cm_id);

// SAFETY: an id may be used from any thread.
unsafe impl Send for CmId {}

impl CmId {
    /// # Safety
    /// The channel is null, or outlives the id.
    pub(super) unsafe fn new(channel: *mut rdma_event_channel, slot: Option<u16>) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: by the contract.
        check("rdma_create_id", unsafe {
            rdma_create_id(channel, &mut raw, null_mut(), rdma_port_space::RDMA_PS_TCP)
        })?;
        let mut id = Self(raw);
        id.set_slot(slot);
        Ok(id)
    }

    /// # Safety
    /// The id is alive while the result is used, and only one owner drops it.
    pub(super) unsafe fn from_raw(id: *mut rdma_cm_id) -> Self {
        Self(id)
    }

    pub(super) fn raw(&self) -> *mut rdma_cm_id {
        self.0
    }

    pub fn slot(&self) -> Option<u16> {
        // SAFETY: the id is alive.
        (unsafe { (*self.0).context }.addr() & !PEER_LEFT).try_into().ok()
    }

    pub fn set_slot(&mut self, slot: Option<u16>) {
        // SAFETY: the id is alive, and its context is ours.
        unsafe { (*self.0).context = without_provenance_mut(slot.map_or(usize::MAX, usize::from)) };
    }

    pub fn has_peer_left(&self) -> bool {
        // SAFETY: the id is alive.
        unsafe { (*self.0).context }.addr() / PEER_LEFT == 1
    }

    /// Notes that the peer of an id with a slot has left. False if that was known.
    pub fn mark_peer_left(&mut self) -> bool {
        let was_known = self.has_peer_left();
        // SAFETY: the id is alive, and its context is ours.
        unsafe { (*self.0).context = (*self.0).context.map_addr(|context| context | PEER_LEFT) };
        !was_known
    }

    /// librdmacm's context of the id's device. It has none until it is bound or resolved.
    pub fn context(&self) -> Result<&Context> {
        // SAFETY: the id is alive, and keeps its device open.
        unsafe { Context::from_raw((*self.0).verbs) }.ok_or(Error::DeviceLost)
    }

    pub fn device_name(&self) -> Name {
        self.context().map_or("", Context::name).try_into().unwrap_or_default()
    }

    pub fn is_iwarp(&self) -> bool {
        self.context().is_ok_and(Context::is_iwarp)
    }

    pub fn port_number(&self) -> u8 {
        // SAFETY: the id is alive.
        unsafe { (*self.0).port_num }
    }

    pub fn port(&self) -> Option<Port> {
        self.context().ok()?.port(self.port_number())
    }

    /// The attributes and the mask that take the id's QP to `qp_state`.
    pub fn qp_attributes(&self, qp_state: ibv_qp_state::Type) -> Result<(ibv_qp_attr, c_int)> {
        let mut mask = 0;
        // SAFETY: the id is alive, and zeros are valid attributes.
        unsafe {
            let mut attributes = ibv_qp_attr { qp_state, ..zeroed() };
            check("rdma_init_qp_attr", rdma_init_qp_attr(self.0, &mut attributes, &mut mask))?;
            Ok((attributes, mask))
        }
    }

    /// The MTU of the resolved route. iWARP has none, as TCP finds its own.
    pub fn route_mtu(&self) -> Option<Mtu> {
        // SAFETY: the id is alive, and so is its path if it has one.
        let path = unsafe { (*self.0).route.path_rec.as_ref() }.filter(|_| !self.is_iwarp())?;
        Mtu::new(path.mtu.into())
    }

    /// The local address and the peer's.
    pub fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let unknown = (Ipv4Addr::UNSPECIFIED, 0).into();
        // SAFETY: the id is alive, and both unions have room for any socket address.
        unsafe {
            let both = &raw const (*self.0).route.addr;
            let local = from_c((&raw const (*both).src_addr_union).cast());
            (local.unwrap_or(unknown), from_c((&raw const (*both).dst_addr_union).cast()).unwrap_or(unknown))
        }
    }

    fn set<T>(&self, option: c_int, mut value: T) -> Result {
        // SAFETY: the id is alive, and the call reads no more than the value's size.
        check("rdma_set_option", unsafe { rdma_set_option(self.0, 0, option, (&raw mut value).cast(), size_of::<T>()) })
    }

    /// Must come before the route is resolved, the listener bound, or the request accepted.
    pub fn tune(&self, options: &Options) -> Result {
        if options.tos != 0 {
            self.set(OPTION_TOS, options.tos)?;
        }
        // Linux has this option since 5.1. Without it, the QP still gets the timeout from us.
        match self.set(OPTION_ACK_TIMEOUT, options.ack_timeout) {
            Err(Error::System(_, libc::ENOSYS | libc::EOPNOTSUPP)) => Ok(()),
            result => result,
        }
    }

    fn bind_addr(&self, address: SocketAddr) -> Result {
        // SAFETY: the id is alive, and the address is whole.
        check("rdma_bind_addr", unsafe { rdma_bind_addr(self.0, CAddress::new(address).as_ptr()) })
    }

    pub fn bind(&self, address: SocketAddr) -> Result {
        self.set::<c_int>(OPTION_AFONLY, 1)?;
        match self.bind_addr(address) {
            // The kernel bound it, and then librdmacm could not open the device.
            Err(Error::System(_, libc::ENODEV)) if self.addresses().0.port() != 0 => Err(Error::NoDevice),
            result => result,
        }
    }

    /// A full backlog drops connects silently, so this asks for the longest that the kernel allows.
    pub fn listen(&self) -> Result {
        // SAFETY: the id is alive.
        check("rdma_listen", unsafe { rdma_listen(self.0, c_int::MAX) })
    }

    pub fn resolve(&self, source: Option<SocketAddr>, peer: SocketAddr, options: &Options) -> Result {
        self.tune(options)?;
        let mut source = source.map(CAddress::new);
        let mut peer = CAddress::new(peer);
        let source = source.as_mut().map_or(null_mut(), CAddress::as_ptr);
        // SAFETY: the id is alive, and the addresses are whole.
        check("rdma_resolve_addr", unsafe { rdma_resolve_addr(self.0, source, peer.as_ptr(), resolve_ms(options)) })
    }

    pub fn resolve_route(&self, options: &Options) -> Result {
        // SAFETY: the id is alive.
        check("rdma_resolve_route", unsafe { rdma_resolve_route(self.0, resolve_ms(options)) })
    }

    /// Makes a call in which soft iWARP writes to its socket. An id without a device may be listening on all.
    fn sending<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.context().map_or(true, Context::is_iwarp) { without_sigpipe(call) } else { call() }
    }

    pub fn connect(&self, conn_params: &ConnParams) -> Result {
        let mut parameters = rdma_conn_param { responder_resources: conn_params.reads, ..conn_params.to_c() };
        // SAFETY: the id is alive, and the call copies the private data.
        self.sending(|| check("rdma_connect", unsafe { rdma_connect(self.0, &mut parameters) }))
    }

    pub fn accept(&self, conn_params: &ConnParams) -> Result {
        let mut parameters = rdma_conn_param { initiator_depth: conn_params.reads, ..conn_params.to_c() };
        // SAFETY: the id is alive, and the call copies the private data.
        self.sending(|| check("rdma_accept", unsafe { rdma_accept(self.0, &mut parameters) }))
    }

    pub fn establish(&self) -> Result {
        // SAFETY: the id is alive.
        check("rdma_establish", unsafe { rdma_establish(self.0) })
    }

    /// If this fails, destroying the id refuses the peer without a reason.
    pub fn reject(&self, private: &[u8]) {
        // SAFETY: the id is alive, and the call reads no more than `private` holds.
        self.sending(|| unsafe { rdma_reject(self.0, private.as_ptr().cast(), private.len() as u8) });
    }

    /// Leaves the QP running, as the id does not know it. Fails if already disconnected.
    pub fn disconnect(&self) {
        // SAFETY: the id is alive.
        self.sending(|| unsafe { rdma_disconnect(self.0) });
    }
}

impl Drop for CmId {
    /// Also disconnects, answers the peer's disconnect, or rejects the connects that still wait.
    fn drop(&mut self) {
        // SAFETY: the id is alive, and each of its events was acknowledged as it was read.
        self.sending(|| unsafe { rdma_destroy_id(self.0) });
    }
}
