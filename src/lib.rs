//! RDMA request/reply on fixed, pre-registered buffers, without `std` and without allocation.
//!
//! A [`Client`] writes a frame of requests into a [`Server`]'s memory, notifies it, and gets a frame
//! of replies. Both run on a [`Fabric`]: `Verbs` (the default feature `verbs`) or your own. Both
//! live in memory that the caller lends for good. `examples/sum.rs` is a whole program.
//!
//! | Module | Job | Uses |
//! |---|---|---|
//! | `capi` | the C functions | `protocol`, `verbs` |
//! | `protocol` | client and server state machines | `wire`, `fabric` |
//! | [`wire`] | bytes to values and back | |
//! | [`fabric`] | what the protocol asks of a device | |
//! | `verbs` | a fabric on libibverbs and librdmacm | `fabric` |
//!
//! `error`, `options` and `memory` serve them all.

// `#[cold]` marks set-up and failure where the request path calls them, and `#[inline(never)]` the rare half
// of a submit. Without them, a lone sum on the ideal NIC takes 9% and 2% more instructions.

#![no_std]
#![deny(unsafe_code, missing_docs)]

#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod capi;
mod error;
#[allow(unsafe_code)]
pub mod fabric;
#[allow(unsafe_code)]
mod memory;
mod options;
mod protocol;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod verbs;
pub mod wire;

pub use error::{Error, Result};
pub use fabric::Fabric;
pub use memory::{Exposed, Memory};
pub use options::Options;
pub use protocol::Counters;
pub use protocol::client::{Client, Reply};
pub use protocol::server::{Answer, Call, Change, Connection, Control, Handler, Incoming, Kept, Peer, Server, Ticket};
#[cfg(feature = "verbs")]
pub use verbs::{Stopper, Verbs, lookup, lookup_all, page_size};
pub use wire::frame::{SUM, Status};
