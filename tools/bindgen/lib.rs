//! `rdma-sys` pins bindgen 0.59, which panics with libclang 16 and newer. This crate takes that
//! name and version, and is a current bindgen.

pub use current::*;
