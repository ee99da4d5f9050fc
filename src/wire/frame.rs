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

#[inline]
fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    field(bytes, offset).map(u64::from_le_bytes)
}

#[inline]
fn payload(frame: &[u8], offset: usize, length: usize) -> Option<&[u8]> {
    frame.get(offset + HEAD..)?.get(..record_size(length) - HEAD)?.get(..length)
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
        word(frame, 0).map(|word| Self { label: Label(word as u32), length: (word >> 32) as usize })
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

    /// The record at `offset` and its payload, if it lies within `frame`.
    #[inline]
    pub fn read(frame: &[u8], offset: usize) -> Option<(Self, &[u8])> {
        let word = word(frame, offset)?;
        let (length, room) = ((word >> 16) as usize & 0xff_ffff, (word >> 40) as usize);
        Some((Self { method: word as u16, length, room }, payload(frame, offset, length)?))
    }

    /// The bytes of the header.
    #[inline]
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.method) | (self.length as u64) << 16 | (self.room as u64) << 40)
            .to_le_bytes()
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
    /// The record at `offset` and its payload, if it lies within `frame`.
    #[inline]
    pub fn read(frame: &[u8], offset: usize) -> Option<(Self, &[u8])> {
        let word = word(frame, offset)?;
        let length = (word >> 16) as usize & 0xff_ffff;
        Some((Self { status: Status(word as u16), length }, payload(frame, offset, length)?))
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

/// Whether the records of `replies` answer those of `requests`: one each, none over its room, every
/// sum there, and nothing left over.
#[inline]
pub fn answers(requests: &[u8], replies: &[u8]) -> bool {
    let (mut asked, mut answered) = (HEAD, HEAD);
    while let Some((request, _)) = Request::read(requests, asked) {
        let Some((response, _)) = Response::read(replies, answered) else { return false };
        let sums = if response.status == Status::OK { request.length / 2 } else { 0 };
        if response.length > request.room || request.method == SUM && response.length != sums {
            return false;
        }
        asked += record_size(request.length);
        answered += record_size(response.length);
    }
    answered == replies.len()
}
