//! A reply's status: what it means to a client, and which one a handler's answer gets.

use super::frame::Response;
use crate::{Error, Result};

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
    /// The server is draining, and no handler saw the request. A handler cannot give this.
    pub const NOT_SERVED: Self = Self(4);
    /// The first of a handler's own errors.
    pub const FAILED: Self = Self(256);

    /// The library's own errors that a handler may give. They carry no bytes.
    pub(crate) const FROM_HANDLERS: [Self; 2] = [Self::UNKNOWN_METHOD, Self::REPLY_TOO_BIG];

    /// The status as a result. One that this version does not know counts as [`Self::FAILED`].
    pub fn result(self) -> Result {
        match self {
            Self::OK => Ok(()),
            Self::UNKNOWN_METHOD => Err(Error::UnknownMethod),
            Self::REPLY_TOO_BIG => Err(Error::ReplyTooBig),
            Self::NOT_SERVED => Err(Error::NotServed),
            _ => Err(Error::Handler(self.as_own().0)),
        }
    }

    fn as_own(self) -> Self {
        Self(self.0.max(Self::FAILED.0))
    }

    /// The header for a handler's answer with this status and `length` bytes, where there was `room`.
    pub(crate) fn response(self, length: usize, room: usize) -> Response {
        match self {
            Self::OK if length <= room => Response { status: self, length },
            _ if Self::FROM_HANDLERS.contains(&self) => Response { status: self, length: 0 },
            _ if length > room => Response { status: Self::REPLY_TOO_BIG, length: 0 },
            _ => Response { status: self.as_own(), length },
        }
    }

    /// What the giver of this status is told of the `response` that it became.
    pub(crate) fn fitted(self, response: Response) -> Result {
        let was_cut = response.status == Self::REPLY_TOO_BIG && self != Self::REPLY_TOO_BIG;
        if was_cut { Err(Error::ReplyTooBig) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_cannot_give_a_status_of_the_library() {
        for status in 3..256 {
            assert_eq!(Status(status).response(1, 1), Response { status: Status::FAILED, length: 1 });
        }
    }
}
