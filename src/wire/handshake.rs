//! Private data of the framed wire: the offer, the answer and the refusal.

use super::{field, frame};
use crate::{Error, Result};

/// The most frames in flight on a connection.
pub const MAX_FRAMES: usize = 128;
/// The smallest message size, which holds one sum.
pub const MIN_MESSAGE: usize = 8;
/// The largest message size.
pub const MAX_MESSAGE: usize = 8 << 20;

const MAGIC: &[u8; 7] = b"sumrdma";
const VERSION: u8 = 1;

/// What one end can do, or what both have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Frames in flight.
    pub frames: usize,
    /// The largest request or reply.
    pub message: usize,
    /// Whether the notify is the write's immediate data.
    pub immediate: bool,
}

impl Terms {
    /// The bytes of an offer, or of the answer that follows the classic accept.
    pub fn encode(self) -> [u8; 16] {
        let mut bytes = [0; 16];
        bytes[..7].copy_from_slice(MAGIC);
        bytes[7..10].copy_from_slice(&[VERSION, VERSION, self.immediate.into()]);
        bytes[10..12].copy_from_slice(&(self.frames as u16).to_le_bytes());
        bytes[12..].copy_from_slice(&(self.message as u32).to_le_bytes());
        bytes
    }

    /// The terms in an offer or an answer; none if the peer is classic.
    pub fn decode(private: &[u8]) -> Result<Option<Self>> {
        if !private.starts_with(MAGIC) {
            return Ok(None);
        }
        let [newest, oldest, abilities, f0, f1, message @ ..] = field::<9>(private, 7).ok_or(Error::Incompatible)?;
        let terms = Self {
            frames: u16::from_le_bytes([f0, f1]).into(),
            message: u32::from_le_bytes(message) as usize,
            immediate: abilities & 1 != 0,
        };
        let usable = (oldest..=newest).contains(&VERSION) && terms.frames > 0 && terms.message >= MIN_MESSAGE;
        usable.then_some(Some(terms)).ok_or(Error::Incompatible)
    }

    /// The most that both ends can do.
    pub fn meet(self, other: Self) -> Self {
        Self {
            frames: self.frames.min(other.frames),
            message: self.message.min(other.message),
            immediate: self.immediate && other.immediate,
        }
    }

    /// The size of a frame: a head and the record of one largest message.
    pub fn frame_size(self) -> usize {
        frame::frame_size(self.message)
    }
}

/// The private data that tells a client why it is refused.
pub fn refusal(why: Error) -> [u8; 24] {
    let (reason, need, limit) = match why {
        Error::ServerFull => (1, 0, 0),
        Error::Refused => (2, 0, 0),
        Error::Incompatible => (3, 0, 0),
        Error::LockedMemory { need, limit, .. } => (4, need, limit),
        Error::NotServed => (6, 0, 0),
        _ => (5, 0, 0),
    };
    let mut bytes = [reason; 24];
    bytes[..7].copy_from_slice(MAGIC);
    bytes[8..16].copy_from_slice(&need.to_le_bytes());
    bytes[16..].copy_from_slice(&limit.to_le_bytes());
    bytes
}

/// Why a server refused.
pub fn refused(private: &[u8]) -> Error {
    let number = |offset| field(private, offset).map_or(0, u64::from_le_bytes);
    match private.strip_prefix(MAGIC) {
        Some([1, ..]) => Error::ServerFull,
        Some([3, ..]) => Error::Incompatible,
        Some([4, ..]) => Error::LockedMemory { remote: true, need: number(8), limit: number(16) },
        Some([5, ..]) => Error::ServerFailed,
        Some([6, ..]) => Error::NotServed,
        _ => Error::Refused,
    }
}
