//! Socket addresses: from text, and between Rust and C.

use super::interfaces;
use super::system::{Opening, errno, failure};
use crate::wire::address::{mistake, split};
use crate::{Error, Result};
use core::ffi::CStr;
use core::mem::zeroed;
use core::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use core::ptr::{null, null_mut};
use libc::{AF_INET, AF_INET6, sockaddr, sockaddr_in, sockaddr_in6};

/// The first address that [`lookup_all`] gives.
pub fn lookup(text: &str, port: u16) -> Result<SocketAddr> {
    lookup_all(text, port)?.first().copied().ok_or(Error::UnknownHost)
}

/// Resolves `HOST`, `HOST:PORT` or `[IPv6]:PORT`, with `port` if it names none. An empty host or
/// `*` is `[::]`. Gives from one to eight distinct addresses. IPv4 comes first, as classic servers listen
/// on nothing else.
///
/// A name blocks for as long as the system's resolver takes; a numeric address does not.
pub fn lookup_all(text: &str, port: u16) -> Result<heapless::Vec<SocketAddr, 8>> {
    let (host, port) = split(text).map(|(host, named)| (host, named.unwrap_or(port)))?;
    if host.is_empty() || host == "*" {
        return Ok([(Ipv6Addr::UNSPECIFIED, port).into()].into());
    }
    mistake(host).map_or(Ok(()), Err)?;
    let _opening = Opening::begin();
    let (mut name, mut list, mut found) = ([0; 256], null_mut(), heapless::Vec::new());
    name[..host.len()].copy_from_slice(host.as_bytes());
    // SAFETY: `split` keeps the host below 256 bytes, so `name` ends in a NUL. Zeros are valid
    // hints. The list is read before it is freed.
    unsafe {
        let hints = libc::addrinfo { ai_socktype: libc::SOCK_STREAM, ..zeroed() };
        match libc::getaddrinfo(name.as_ptr().cast(), null(), &hints, &mut list) {
            0 => {}
            libc::EAI_SYSTEM => return Err(failure("getaddrinfo", errno())),
            _ => return Err(explain_name(host, CStr::from_ptr(name.as_ptr().cast()))),
        }
        let entries = core::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let addresses = entries.filter_map(|entry| from_c(entry.ai_addr)).map(unmapped);
        for mut address in addresses.clone().filter(SocketAddr::is_ipv4).chain(addresses.filter(SocketAddr::is_ipv6)) {
            address.set_port(port);
            if !found.contains(&address) && found.push(address).is_err() {
                break;
            }
        }
        libc::freeaddrinfo(list);
    }
    if found.is_empty() { Err(Error::UnknownHost) } else { Ok(found) }
}

/// Why the resolver does not know `host`, which is also `name`.
fn explain_name(host: &str, name: &CStr) -> Error {
    if host.contains('%') && host.contains(':') {
        return Error::Address("bad zone; after the % of a link-local address, name an interface that `ip link` lists");
    }
    interfaces::address_of(name).map_or(Error::UnknownHost, Error::Interface)
}

/// `::ffff:192.0.2.1` as the IPv4 address that it stands for, which alone the connection manager takes.
pub fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

pub fn is_link_local(address: SocketAddr) -> bool {
    matches!(address, SocketAddr::V6(v6) if v6.ip().is_unicast_link_local())
}

/// Refuses a link-local address that does not say which link.
pub fn check_zone(address: SocketAddr) -> Result {
    match address {
        SocketAddr::V6(v6) if is_link_local(address) && v6.scope_id() == 0 => Err(Error::Address(
            "a link-local address needs a zone; add % and this machine's interface, as in fe80::1%eth0",
        )),
        _ => Ok(()),
    }
}

/// Reads an IPv4 or IPv6 address.
///
/// # Safety
/// `address` is null, or points to a whole socket address of the family that it names.
pub unsafe fn from_c(address: *const sockaddr) -> Option<SocketAddr> {
    // SAFETY: by the contract.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            AF_INET => {
                let v4 = address.cast::<sockaddr_in>().read_unaligned();
                Some((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            AF_INET6 => {
                let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                Some(
                    SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id)
                        .into(),
                )
            }
            _ => None,
        }
    }
}

/// An address of either family, as C lays it out.
#[repr(C)]
pub union Raw {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

impl Raw {
    pub fn new(address: SocketAddr) -> Self {
        let port = address.port().to_be();
        match address {
            SocketAddr::V4(v4) => {
                let sin_addr = libc::in_addr { s_addr: u32::from_ne_bytes(v4.ip().octets()) };
                Self { v4: sockaddr_in { sin_family: AF_INET as _, sin_port: port, sin_addr, sin_zero: [0; 8] } }
            }
            SocketAddr::V6(v6) => {
                let (sin6_addr, sin6_scope_id) = (libc::in6_addr { s6_addr: v6.ip().octets() }, v6.scope_id());
                Self {
                    v6: sockaddr_in6 {
                        sin6_family: AF_INET6 as _,
                        sin6_port: port,
                        sin6_flowinfo: 0,
                        sin6_addr,
                        sin6_scope_id,
                    },
                }
            }
        }
    }

    pub fn as_ptr(&mut self) -> *mut sockaddr {
        (&raw mut *self).cast()
    }
}
