//! This machine's addresses, and the interfaces and devices that have them.

use super::address::{from_c, is_link_local};
use super::channel::Channel;
use super::id::CmId;
use core::ffi::CStr;
use core::net::{IpAddr, SocketAddr};
use core::ptr::null_mut;
use rdma_sys::{ibv_free_device_list, ibv_get_device_list};

/// The first answer that `pick` gives for an interface's name and one of its addresses. The C
/// library lists IPv4 addresses first.
fn find<T>(mut pick: impl FnMut(&CStr, SocketAddr) -> Option<T>) -> Option<T> {
    let mut list = null_mut();
    // SAFETY: the list is read before it is freed. Its names end in a NUL, and its addresses are whole
    // or null.
    unsafe {
        (libc::getifaddrs(&mut list) == 0).then_some(())?;
        let mut entries = core::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let found = entries.find_map(|entry| pick(CStr::from_ptr(entry.ifa_name), from_c(entry.ifa_addr)?));
        libc::freeifaddrs(list);
        found
    }
}

/// The first address that `wanted` takes, of those that a user can type as they are: without a zone.
fn suggest(mut wanted: impl FnMut(&CStr, SocketAddr) -> bool) -> Option<IpAddr> {
    find(|name, address| (!is_link_local(address) && wanted(name, address)).then_some(address.ip()))
}

fn index(name: &CStr) -> u32 {
    // SAFETY: the name ends in a NUL.
    unsafe { libc::if_nametoindex(name.as_ptr()) }
}

/// The index of an interface that has `ip`, among those that are `wanted`.
pub fn holder(ip: IpAddr, wanted: impl Fn(u32) -> bool) -> Option<u32> {
    find(|name, address| (address.ip() == ip).then(|| index(name)).filter(|&index| wanted(index)))
}

/// An id bound to any free port of `address`.
pub fn probe(channel: &Channel, mut address: SocketAddr) -> Option<CmId> {
    address.set_port(0);
    CmId::new(channel, 0).ok().filter(|id| id.bind(address).is_ok())
}

pub fn has_device(channel: &Channel, address: SocketAddr) -> bool {
    probe(channel, address).is_some_and(|id| !id.context().is_null())
}

/// A local address with an RDMA device behind it.
pub fn working_address(channel: &Channel) -> Option<IpAddr> {
    suggest(|_, address| has_device(channel, address))
}

fn is_device(name: &CStr) -> bool {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, whose names end in a NUL. It is read before it is freed.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return false;
        }
        let found = (0..count as usize).any(|index| CStr::from_ptr((**list.add(index)).name.as_ptr()) == name);
        ibv_free_device_list(list);
        found
    }
}

/// If `name` is that of an interface or an RDMA device, gives the address that it has, if any.
pub fn address_of(name: &CStr) -> Option<Option<IpAddr>> {
    if index(name) != 0 {
        return Some(suggest(|interface, _| interface == name));
    }
    let channel = is_device(name).then(Channel::new)?.ok()?;
    let is_its = |address| probe(&channel, address).is_some_and(|id| id.device_name().as_bytes() == name.to_bytes());
    Some(suggest(|_, address| is_its(address)))
}
