//! The handshake with its extension: a reply size of its own, the goodbye and the cancel.
//!
//! [`Terms`] is the part that every release reads. An end without the extension ignores the rest.

use super::classic::{self, Remote};
use super::field;
use super::frame::frame_size;
use super::handshake::{MIN_MESSAGE, Terms};
use crate::{Error, Result};

/// The byte of abilities in an offer or an answer, and the bits that [`Terms`] does not know.
const ABILITIES: usize = 9;
const EXTENDED: u8 = 1 << 1;
const CANCEL: u8 = 1 << 2;

/// Where an accept has the reply size: the last four of the classic bytes.
const REPLY_SIZE: usize = 12;

/// What one end can do, or what both have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// Frames in flight.
    pub frames: usize,
    /// The largest request.
    pub request: usize,
    /// The largest reply.
    pub reply: usize,
    /// Whether the notify is the write's immediate data.
    pub immediate: bool,
    /// Whether the sizes may differ, and a draining server says what it has not served.
    pub extended: bool,
    /// Whether the server takes cancels. Only with the extension.
    pub cancel: bool,
}

impl Agreement {
    /// What a classic connection can carry: one sum.
    pub const CLASSIC: Self =
        Self { frames: 1, request: MIN_MESSAGE, reply: MIN_MESSAGE, immediate: false, extended: false, cancel: false };

    /// These sizes, and every ability.
    pub fn new(frames: usize, request: usize, reply: usize) -> Self {
        Self { frames, request, reply, immediate: true, extended: true, cancel: true }
    }

    /// The size of a frame of requests.
    pub fn request_frame(self) -> usize {
        frame_size(self.request)
    }

    /// The size of a frame of replies.
    pub fn reply_frame(self) -> usize {
        frame_size(self.reply)
    }

    /// Whether the client says when it is ready for a goodbye. On iWARP, which has no immediate data, a
    /// message that finds no receive ends the connection.
    pub fn needs_hello(self) -> bool {
        self.extended && !self.immediate
    }

    /// The most that both can do.
    pub fn meet(self, other: Self) -> Self {
        Self {
            frames: self.frames.min(other.frames),
            request: self.request.min(other.request),
            reply: self.reply.min(other.reply),
            immediate: self.immediate && other.immediate,
            extended: self.extended && other.extended,
            cancel: self.cancel && other.cancel,
        }
    }

    /// What a server that can do `self` answers to `offer`. A client without the extension has one
    /// size for both directions, so it gets the smaller.
    pub fn answer(self, offer: Self) -> Self {
        let both = self.meet(offer);
        let smaller = both.request.min(both.reply);
        if both.extended { both } else { Self { request: smaller, reply: smaller, ..both } }
    }

    /// Whether a server may answer this offer with `answer`.
    pub fn allows(self, answer: Self) -> bool {
        let larger = self.request.max(self.reply);
        let seen = if answer.extended { self } else { Self { request: larger, reply: larger, ..self } };
        answer.meet(seen) == answer
    }

    /// The sixteen bytes that every release reads, with `message` as their one size.
    fn encode_terms(self, message: usize) -> [u8; 16] {
        let mut bytes = Terms { frames: self.frames, message, immediate: self.immediate }.encode();
        if self.extended {
            bytes[ABILITIES] |= EXTENDED | if self.cancel { CANCEL } else { 0 };
        }
        bytes
    }

    /// Reads those bytes. `sizes` gives the extension's sizes for the one in them, if it is whole.
    fn decode(bytes: &[u8], sizes: impl FnOnce(usize) -> Option<(usize, usize)>) -> Result<Option<Self>> {
        let Some(Terms { frames, message, immediate }) = Terms::decode(bytes)? else { return Ok(None) };
        let plain = Self { frames, request: message, reply: message, immediate, extended: false, cancel: false };
        match sizes(message).filter(|_| bytes[ABILITIES] & EXTENDED != 0) {
            None => Ok(Some(plain)),
            Some((request, reply)) if request.min(reply) < MIN_MESSAGE => Err(Error::Incompatible),
            Some((request, reply)) => {
                Ok(Some(Self { request, reply, extended: true, cancel: bytes[ABILITIES] & CANCEL != 0, ..plain }))
            }
        }
    }

    /// The private data of a connect. A server without the extension sees the larger size.
    pub fn encode_offer(self) -> [u8; 24] {
        let mut bytes = [0; 24];
        bytes[..16].copy_from_slice(&self.encode_terms(self.request.max(self.reply)));
        bytes[16..20].copy_from_slice(&(self.request as u32).to_le_bytes());
        bytes[20..].copy_from_slice(&(self.reply as u32).to_le_bytes());
        bytes
    }

    /// The offer in the private data of a connect; none if the client is classic.
    pub fn decode_offer(private: &[u8]) -> Result<Option<Self>> {
        Self::decode(private, |larger| {
            let (request, reply) = (size_at(private, 16)?, size_at(private, 20)?);
            (request.max(reply) == larger).then_some((request, reply))
        })
    }

    /// The private data of an accept, which tells the client to write at `buffers`.
    pub fn encode_accept(self, buffers: Remote) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..classic::ACCEPT].copy_from_slice(&classic::accept(buffers));
        if self.extended {
            bytes[REPLY_SIZE..classic::ACCEPT].copy_from_slice(&(self.reply as u32).to_le_bytes());
        }
        bytes[classic::ACCEPT..].copy_from_slice(&self.encode_terms(self.request));
        bytes
    }

    /// The answer in the private data of an accept; none if the server is classic.
    pub fn decode_accept(private: &[u8]) -> Result<Option<Self>> {
        let answer = private.get(classic::ACCEPT..).unwrap_or_default();
        Self::decode(answer, |request| Some((request, size_at(private, REPLY_SIZE)?)))
    }
}

fn size_at(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(|size| u32::from_le_bytes(size) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUFFERS: Remote = Remote { address: 1, key: 2 };

    #[test]
    fn two_ends_with_the_extension_agree_on_each_size() {
        let (client, server) = (Agreement::new(128, 64, 9000), Agreement::new(100, 4096, 8000));
        let answer = server.answer(Agreement::decode_offer(&client.encode_offer()).unwrap().unwrap());
        assert_eq!(Agreement::decode_accept(&answer.encode_accept(BUFFERS)), Ok(Some(Agreement::new(100, 64, 8000))));
        assert!(client.allows(answer) && !client.allows(Agreement::new(100, 65, 8000)));
    }

    #[test]
    fn a_first_release_server_sees_the_larger_size() {
        let offer = Agreement::new(128, 64, 9000).encode_offer();
        assert_eq!(Terms::decode(&offer), Ok(Some(Terms { frames: 128, message: 9000, immediate: true })));
    }

    #[test]
    fn a_first_release_client_gets_the_smaller_size_and_its_own_bytes() {
        let offer = Terms { frames: 4, message: 4096, immediate: true };
        let answer = Agreement::new(8, 64, 9000).answer(Agreement::decode_offer(&offer.encode()).unwrap().unwrap());
        let expected = [classic::accept(BUFFERS), Terms { message: 64, ..offer }.encode()];
        assert_eq!(answer.encode_accept(BUFFERS), *expected.as_flattened());
    }
}
