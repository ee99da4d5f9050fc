//! Binding and listening, and finding a local address that would bind.

use super::address::from_c;
use super::id::CmId;
use super::{Verbs, device};
use crate::fabric::LISTENER;
use crate::{Error, Result};
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ptr::null_mut;

impl Verbs {
    /// Listens on `address`. `[::]` takes a listener for each family, as iWARP needs.
    pub(super) fn bind_all(&mut self, mut address: SocketAddr, clients: u32) -> Result<SocketAddr> {
        // A full backlog drops connects silently, and even a refusal should come at once.
        let backlog = clients.max(1024) + 1;
        if address.is_ipv4() || !address.ip().is_unspecified() {
            return self.bind(address, backlog);
        }
        address.set_port(self.bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), backlog)?.port());
        match self.bind(address, backlog) {
            Ok(_) | Err(Error::System(_, libc::EAFNOSUPPORT)) => Ok(address),
            failed => failed,
        }
    }

    fn bind(&mut self, address: SocketAddr, backlog: u32) -> Result<SocketAddr> {
        let id = CmId::new(self.channel, LISTENER)?;
        id.tune(&self.options)?;
        if let Err(error) = id.bind(address) {
            let other_port = self.probe(address);
            self.listener_device = other_port.as_ref().map(CmId::device_name).unwrap_or_default();
            return Err(match error {
                // A clash that involves a wildcard has the errno of an address that is not ours.
                Error::System(_, libc::EADDRNOTAVAIL) if other_port.is_some() => Error::PortInUse,
                Error::System(_, libc::EACCES) => Error::Argument("this port needs root; choose one above 1023"),
                _ => self.explain_address(error),
            });
        }
        self.listener_device = id.device_name();
        if address.ip().is_unspecified() {
            device::check_any(self.entries)?;
        } else if id.context().is_null() {
            // A loopback address binds to no device, and would then listen on every one.
            return Err(Error::NotRdma(self.working_address()));
        } else {
            device::check(id.context(), self.entries)?;
        }
        id.listen(backlog).map_err(|error| self.explain_address(error))?;
        let bound = id.addresses().0;
        // There is room for one of each family.
        let _ = self.listeners.push(id);
        Ok(bound)
    }

    /// An id bound to any free port of `address`.
    fn probe(&self, mut address: SocketAddr) -> Option<CmId> {
        address.set_port(0);
        CmId::new(self.channel, 0).ok().filter(|id| id.bind(address).is_ok())
    }

    /// A local address with an RDMA device behind it.
    pub(super) fn working_address(&self) -> Option<IpAddr> {
        let has_device = |address: &SocketAddr| self.probe(*address).is_some_and(|id| !id.context().is_null());
        let mut list = null_mut();
        // SAFETY: the list is read before it is freed, and its addresses are whole or null.
        unsafe {
            (libc::getifaddrs(&mut list) == 0).then_some(())?;
            let entries = core::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
            let found = entries.filter_map(|entry| from_c(entry.ifa_addr)).find(has_device);
            libc::freeifaddrs(list);
            found.map(|address| address.ip())
        }
    }
}
