//! Frames of the framed wire: a head, then records. Every header is one little-endian 64-bit word.

use super::field;
pub use super::status::Status;

/// The size of a frame's head, and of a record's header.
pub const HEAD: usize = 8;

/// The method that adds pairs of little-endian `u32`.
pub const SUM: u16 = 0;

/// The size of a record with `payload` bytes, which are fewer than 16 MiB.
pub const fn record_size(payload: usize) -> usize {
    payload.wrapping_add(HEAD + 7) & !7
}

/// The size of a frame that holds one message of `payload` bytes.
pub const fn frame_size(payload: usize) -> usize {
    record_size(payload).wrapping_add(HEAD)
}

/// The length in a record's header.
fn payload_length(header: u64) -> usize {
    (header >> 16) as usize & 0xff_ffff
}

/// Splits the record at the start of `records`: its header, its payload, and what follows it.
fn split(records: &[u8]) -> Option<([u8; HEAD], &[u8], &[u8])> {
    let (&header, rest) = records.split_first_chunk()?;
    let length = payload_length(u64::from_le_bytes(header));
    let (padded, rest) = rest.split_at_checked(record_size(length) - HEAD)?;
    Some((header, padded.get(..length)?, rest))
}

/// Writes a header, and zeros after a payload of `length` bytes, which is in place or will be. What
/// does not fit in `record` is left out.
pub fn enclose(record: &mut [u8], header: [u8; HEAD], length: usize) {
    if let Some((first, payload)) = record.split_first_chunk_mut() {
        *first = header;
        pad(payload, length);
    }
}

/// Writes zeros from the end of a payload of `length` bytes to the end of its last word.
pub(crate) fn pad(payload: &mut [u8], length: usize) {
    if !length.is_multiple_of(8)
        && let Some(last) = payload.as_chunks_mut().0.get_mut(length / 8)
    {
        *last = (u64::from_le_bytes(*last) & !(u64::MAX << (length % 8 * 8))).to_le_bytes();
    }
}

/// The name of a frame, in its notify and in both heads: the server's buffer, and a serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label(pub u32);

impl Label {
    const CANCEL: u32 = 0x80;

    /// The label of a connection's `serial`th frame, counted from 0.
    pub fn new(serial: u32, buffer: usize) -> Self {
        Self(serial << 8 | buffer as u32)
    }

    /// The index of the server's buffer.
    pub fn buffer(self) -> usize {
        self.0 as u8 as usize
    }

    /// The notify that cancels this frame. No buffer's index has this bit.
    pub fn cancel(self) -> Self {
        Self(self.0 | Self::CANCEL)
    }

    /// The frame that this notify cancels, if it is a cancel.
    pub fn cancelled(self) -> Option<Self> {
        (self.0 & Self::CANCEL != 0).then_some(Self(self.0 & !Self::CANCEL))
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
    pub fn read(frame: &[u8]) -> Option<Self> {
        field(frame, 0)
            .map(u64::from_le_bytes)
            .map(|word| Self { label: Label(word as u32), length: (word >> 32) as usize })
    }

    /// The bytes of the head.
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
        Self { method: SUM, length: pairs.saturating_mul(8), room: pairs.saturating_mul(4) }
    }

    /// The first of `records`, its payload, and the rest; none unless it is all there.
    pub fn read(records: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (header, payload, rest) = split(records)?;
        Some((Self::decode(header), payload, rest))
    }

    /// The header in these bytes.
    pub fn decode(header: [u8; HEAD]) -> Self {
        let header = u64::from_le_bytes(header);
        Self { method: header as u16, length: payload_length(header), room: (header >> 40) as usize }
    }

    /// The bytes of the header.
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.method) | (self.length as u64) << 16 | (self.room as u64) << 40).to_le_bytes()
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
    pub fn read(records: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (header, payload, rest) = split(records)?;
        Some((Self::decode(header), payload, rest))
    }

    /// The header in these bytes.
    pub fn decode(header: [u8; HEAD]) -> Self {
        let header = u64::from_le_bytes(header);
        Self { status: Status(header as u16), length: payload_length(header) }
    }

    /// Whether this can answer `request`: it is within the room, and has every sum or none.
    pub fn answers(self, request: Request) -> bool {
        let sums = if self.status == Status::OK { request.length / 2 } else { 0 };
        self.length <= request.room && (request.method != SUM || self.length == sums)
    }

    /// The bytes of the header.
    pub fn encode(self) -> [u8; HEAD] {
        (u64::from(self.status.0) | (self.length as u64) << 16).to_le_bytes()
    }
}

/// The two operands in eight bytes of a [`SUM`] request.
pub fn operands(pair: [u8; 8]) -> (u32, u32) {
    let both = u64::from_le_bytes(pair);
    (both as u32, (both >> 32) as u32)
}

/// Two operands as eight bytes of a [`SUM`] request.
pub fn pair(a: u32, b: u32) -> [u8; 8] {
    (u64::from(a) | u64::from(b) << 32).to_le_bytes()
}

/// Whether the records `replies` answer the records `requests`: one each, none over its room, every
/// sum there, and nothing left over.
pub fn answers(mut requests: &[u8], mut replies: &[u8]) -> bool {
    while !requests.is_empty() {
        let Some((request, _, later)) = Request::read(requests) else { return false };
        let Some((response, _, rest)) = Response::read(replies) else { return false };
        if !response.answers(request) {
            return false;
        }
        (requests, replies) = (later, rest);
    }
    replies.is_empty()
}
