//! The constants and structs of the C API, and their way to and from Rust.

#![allow(dead_code, reason = "some of this is only for C")]

use super::object::{NULL, text};
use super::results::sumrdma_result::*;
use crate::{Counters, Error, Options, Result, Status, lookup};
use core::ffi::{c_char, c_int};

/// Memory for a client with the default options, on pages of up to 64 KiB.
pub const SUMRDMA_CLIENT_BYTES: usize = 512 * 1024;

/// Memory for a server with the default options, on pages of up to 64 KiB.
pub const SUMRDMA_SERVER_BYTES: usize = 10 * 1024 * 1024;

/// The method that adds. Its request is two little-endian uint32_t, and its reply is one. Methods 1
/// to 65535 are yours.
pub const SUMRDMA_SUM: u32 = 0;

/// For spin_us: sleep at once.
pub const SUMRDMA_SPIN_NEVER: i32 = -1;

/// For spin_us: never sleep on an open connection, or in sumrdma_serve.
pub const SUMRDMA_SPIN_ALWAYS: i32 = 0x7fff_ffff;

/// The status for what a handler returned.
pub(super) fn status(code: c_int) -> Status {
    match u16::try_from(code) {
        Ok(0) => Status::OK,
        _ if code == SUMRDMA_UNKNOWN_METHOD as c_int => Status::UNKNOWN_METHOD,
        _ if code == SUMRDMA_REPLY_TOO_BIG as c_int => Status::REPLY_TOO_BIG,
        own => Status(own.unwrap_or(0).max(Status::FAILED.0)),
    }
}

/// Options of a client or a server. Zero means the default, so write
/// sumrdma_options options = {.size = sizeof options, .frames = 8};
#[repr(C)]
pub struct sumrdma_options {
    /// The size of this struct. A larger one is taken if the fields unknown here are zero.
    pub size: usize,
    /// Connections that a server holds at once: up to 65535; 64 by default.
    pub clients: u32,
    /// Frames in flight on a connection: up to 32; 4 by default. The ends agree on the smaller.
    pub frames: u32,
    /// The largest request or reply: 8 bytes to 8 MiB; 4096 by default. The ends agree on the smaller.
    pub message_size: u32,
    /// How long a connect or a frame of requests may take; 5000 by default. A server checks on a
    /// client that has been silent for this long.
    pub timeout_ms: u32,
    /// How long a blocking call spins before it sleeps; 100 by default, or SUMRDMA_SPIN_NEVER or
    /// SUMRDMA_SPIN_ALWAYS. Spins that catch nothing make later ones rarer.
    pub spin_us: i32,
    /// The IP type of service; the system's by default. On RoCE and InfiniBand the client's governs
    /// both directions.
    pub tos: u16,
    /// The device sends again after 4.096 us times two to this power, seven times: up to 31; 15
    /// (134 ms) by default.
    pub ack_timeout: u16,
    /// The local address that a client connects from; chosen by the route by default.
    pub source: *const c_char,
}

const BAD_SIZE: Error = Error::Argument("the struct's size field is wrong; set it to sizeof the struct");

/// Reads the size that a struct begins with.
///
/// # Safety
/// `pointer` is null, or points to a `size_t`.
unsafe fn declared_size<T>(pointer: *const T) -> Result<usize> {
    if pointer.is_null() {
        return Err(NULL);
    }
    // SAFETY: by the contract.
    let size = unsafe { pointer.cast::<usize>().read_unaligned() };
    (size_of::<usize>()..=4096).contains(&size).then_some(size).ok_or(BAD_SIZE)
}

/// Reads options of any release.
///
/// # Safety
/// `pointer` is null, or points to as many bytes as its size field says.
pub(super) unsafe fn options(pointer: *const sumrdma_options) -> Result<Options> {
    let default = Options::default();
    if pointer.is_null() {
        return Ok(default);
    }
    let mut known = [0; size_of::<sumrdma_options>()];
    // SAFETY: by the contract.
    let given = unsafe { core::slice::from_raw_parts(pointer.cast::<u8>(), declared_size(pointer)?) };
    let (ours, later) = given.split_at(given.len().min(known.len()));
    if ours.len() < known.len() && ours.len() % 4 != 0 || later.iter().any(|&byte| byte != 0) {
        return Err(BAD_SIZE);
    }
    known[..ours.len()].copy_from_slice(ours);
    // SAFETY: any bytes are valid for the fields, and the source is null or the caller's string.
    let (c, source) = unsafe {
        let c = known.as_ptr().cast::<sumrdma_options>().read_unaligned();
        let source = (ours.len() == known.len() && !c.source.is_null()).then(|| text(c.source));
        (c, source)
    };
    let or = |value, default| if value == 0 { default } else { value };
    let range = |_| Error::Argument("an option is out of range; see its limits");
    Ok(Options {
        clients: or(c.clients, default.clients),
        frames: or(c.frames, default.frames),
        message_size: or(c.message_size, default.message_size),
        timeout_ms: or(c.timeout_ms, default.timeout_ms),
        spin_us: match c.spin_us {
            SUMRDMA_SPIN_NEVER => 0,
            SUMRDMA_SPIN_ALWAYS => u32::MAX,
            time => or(time.try_into().map_err(range)?, default.spin_us),
        },
        tos: c.tos.try_into().map_err(range)?,
        ack_timeout: or(c.ack_timeout.into(), default.ack_timeout.into()).try_into().map_err(range)?,
        source: source.map(|source| lookup(source?, 0)).transpose()?,
    })
}

/// What a client or a server has done since it was made.
#[repr(C)]
pub struct sumrdma_counters {
    /// The size of this struct; set it before the call. Fields unknown here come back as zero.
    pub size: usize,
    /// Requests that a client took on, once their frame has left, or that a server served. Each sum
    /// is one.
    pub requests: u64,
    /// Those of them that ended in an error.
    pub request_errors: u64,
    /// Frames of requests.
    pub frames: u64,
    /// Bytes of frames sent, headers included.
    pub bytes_sent: u64,
    /// Bytes of frames received, headers included.
    pub bytes_received: u64,
    /// Connections made.
    pub connections: u64,
    /// Connections that ended other than by either end's choice, and a client's failed connects.
    pub connection_errors: u64,
    /// Connections that a server refused.
    pub refusals: u64,
}

/// Writes counters of any release.
///
/// # Safety
/// `to` is null, or points to as many bytes as its size field says.
pub(super) unsafe fn write_counters(from: Counters, to: *mut sumrdma_counters) -> Result {
    // SAFETY: by the contract, and no more is copied than either side has.
    unsafe {
        let size = declared_size(to)?;
        let all = sumrdma_counters {
            size,
            requests: from.requests,
            request_errors: from.request_errors,
            frames: from.frames,
            bytes_sent: from.bytes_sent,
            bytes_received: from.bytes_received,
            connections: from.connections,
            connection_errors: from.connection_errors,
            refusals: from.refusals,
        };
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from_nonoverlapping((&raw const all).cast(), size.min(size_of_val(&all)));
    }
    Ok(())
}
