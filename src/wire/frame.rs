//! Frames of the framed wire: a head, then records. Every header is one little-endian 64-bit word.

use super::field;
use crate::{Error, Result};

/// The size of a frame's head, and of a record's header.
pub const HEAD: usize = 8;

/// The method that adds pairs of little-endian `u32`.
pub const SUM: u16 = 0;

/// The size of a record with `payload` bytes.
#[inline]
pub const fn record_size(payload: usize) -> usize {
    HEAD + ((payload + 7) & !7)
}

/// Splits the record at the start of `records`: its header, its payload, and what follows it.
#[inline]
fn split(records: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (header, rest) = records.split_first_chunk()?;
    let header = u64::from_le_bytes(*header);
    let length = (header >> 16) as usize & 0xff_ffff;
    let (padded, rest) = rest.split_at_checked(record_size(length) - HEAD)?;
    Some((header, padded.get(..length)?, rest))
}

/// Writes a header, and zeros after a payload of `length` bytes, which is in place or will be.
#[inline]
pub fn enclose(record: &mut [u8], header: [u8; HEAD], length: usize) {
    let words = record.as_chunks_mut().0;
    words[0] = header;
    if !length.is_multiple_of(8) {
        let last = &mut words[1 + length / 8];
        *last = (u64::from_le_bytes(*last) & !(u64::MAX << (length % 8 * 8))).to_le_bytes();
    }
}

/// The name of a frame, in its notify and in both heads: the server's buffer, and a serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label(pub u32);

impl Label {
    /// The label of a connection's `serial`th frame, counted from 0.
    pub fn new(serial: u32, buffer: usize) -> Self {
        Self(serial << 8 | buffer as u32)
    }

    /// The index of the server's buffer.
    pub fn buffer(self) -> usize {
        self.0 as u8 as usize
    }
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The frame's name.
    pub label: Label,
    /// The frame's size, head included.
    pub length: usize,
}

impl Head {
    /// The head of `frame`.
    #[inline]
    pub fn read(frame: &[u8]) -> Option<Self> {
        field(frame, 0)
            .map(u64::from_le_bytes)
            .map(|word| Self { label: Label(word as u32), length: (word >> 32) as usize })
    }

    /// The bytes of the head.
    #[inline]
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.label.0) | (self.length as u64) << 32).to_le_bytes()
    }
}

/// The header of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What to do.
    pub method: u16,
    /// The size of the payload, below 16 MiB.
    pub length: usize,
    /// The largest reply that the client takes, below 16 MiB.
    pub room: usize,
}

impl Request {
    /// The header of `pairs` sums.
    pub fn sums(pairs: usize) -> Self {
        Self { method: SUM, length: 8 * pairs, room: 4 * pairs }
    }

    /// The first of `records`, its payload, and the rest; none unless it is all there.
    #[inline]
    pub fn read(records: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (header, payload, rest) = split(records)?;
        Some((Self { method: header as u16, length: payload.len(), room: (header >> 40) as usize }, payload, rest))
    }

    /// The bytes of the header.
    #[inline]
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.method) | (self.length as u64) << 16 | (self.room as u64) << 40).to_le_bytes()
    }
}

/// How a request went. 256 and up are a handler's own errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    /// Success.
    pub const OK: Self = Self(0);
    /// The server has no such method.
    pub const UNKNOWN_METHOD: Self = Self(1);
    /// The reply is larger than its room.
    pub const REPLY_TOO_BIG: Self = Self(2);
    /// The first of a handler's own errors.
    pub const FAILED: Self = Self(256);

    /// The status as a result. One that this version does not know counts as [`Self::FAILED`].
    #[inline]
    pub fn result(self) -> Result {
        match self {
            Self::OK => Ok(()),
            Self::UNKNOWN_METHOD => Err(Error::UnknownMethod),
            Self::REPLY_TOO_BIG => Err(Error::ReplyTooBig),
            Self(own) => Err(Error::Handler(own.max(Self::FAILED.0))),
        }
    }
}

/// The header of a reply. The nth reply of a frame answers its nth request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// How the request went.
    pub status: Status,
    /// The size of the payload, below 16 MiB.
    pub length: usize,
}

impl Response {
    /// The header of one sum.
    pub const SUM: Self = Self { status: Status::OK, length: 4 };

    /// The first of `records`, its payload, and the rest; none unless it is all there.
    #[inline]
    pub fn read(records: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (header, payload, rest) = split(records)?;
        Some((Self { status: Status(header as u16), length: payload.len() }, payload, rest))
    }

    /// The bytes of the header.
    #[inline]
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.status.0) | (self.length as u64) << 16).to_le_bytes()
    }
}

/// The two operands in eight bytes of a [`SUM`] request.
#[inline]
pub fn operands(pair: [u8; 8]) -> (u32, u32) {
    let both = u64::from_le_bytes(pair);
    (both as u32, (both >> 32) as u32)
}

/// Two operands as eight bytes of a [`SUM`] request.
#[inline]
pub fn pair(a: u32, b: u32) -> [u8; 8] {
    (u64::from(a) | u64::from(b) << 32).to_le_bytes()
}

/// Whether the records `replies` answer the records `requests`: one each, none over its room, every
/// sum there, and nothing left over.
#[inline]
pub fn answers(mut requests: &[u8], mut replies: &[u8]) -> bool {
    let is_lone = |records: &[u8], header| records.len() == 2 * HEAD && records.first_chunk() == Some(&header);
    if is_lone(requests, Request::sums(1).encode()) && is_lone(replies, Response::SUM.encode()) {
        return true;
    }
    while !requests.is_empty() {
        let Some((request, _, later)) = Request::read(requests) else { return false };
        let Some((response, _, rest)) = Response::read(replies) else { return false };
        let sums = if response.status == Status::OK { request.length / 2 } else { 0 };
        if response.length > request.room || request.method == SUM && response.length != sums {
            return false;
        }
        (requests, replies) = (later, rest);
    }
    replies.is_empty()
}
