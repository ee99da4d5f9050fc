//! Where a client's buffers lie in its registered memory. They are laid out again for the sizes that
//! each server agrees to, from the start, so that only that much has to stay locked.

use crate::fabric::Span;
use crate::memory::{Buffers, LINE};
use crate::wire::agreement::Agreement;

/// The bytes of a classic exchange: the operands, then the sum.
const CLASSIC: usize = 12;

/// The bytes of a cancel.
const CANCEL: usize = 4;

/// Up to so many answered frames may wait for a poll even where the server agreed to a smaller window.
const BACKLOG: usize = 32;

#[derive(Clone, Copy)]
pub struct Layout {
    /// All that follows.
    pub whole: Span,
    pub classic: Span,
    /// A cancel for each request buffer.
    pub cancels: Buffers,
    pub requests: Buffers,
    pub replies: Buffers,
}

/// The number of reply buffers: one for each frame, the blocking calls' included, and one for the goodbye.
fn reply_count(own: Agreement, agreed: Agreement) -> usize {
    own.frames.min(agreed.frames.max(BACKLOG)) + 2
}

/// The bytes before the request buffers, and the distances between request and between reply buffers.
fn distances(agreed: Agreement) -> [usize; 3] {
    [CLASSIC + CANCEL * agreed.frames, agreed.request_frame(), agreed.reply_frame()]
        .map(|size| size.next_multiple_of(LINE))
}

impl Layout {
    /// The size of [`Self::whole`] for a client that can do `own`.
    pub fn bytes(own: Agreement, agreed: Agreement) -> usize {
        let [small, request, reply] = distances(agreed);
        small + agreed.frames * request + reply_count(own, agreed) * reply
    }

    pub fn new(pages: Span, own: Agreement, agreed: Agreement) -> Self {
        let [small, request, reply] = distances(agreed);
        let replies = pages.after(small + agreed.frames * request);
        Self {
            whole: pages.first(Self::bytes(own, agreed)),
            classic: pages.first(CLASSIC),
            cancels: Buffers::new(pages.after(CLASSIC), CANCEL, CANCEL, agreed.frames),
            requests: Buffers::new(pages.after(small), agreed.request_frame(), request, agreed.frames),
            replies: Buffers::new(replies, agreed.reply_frame(), reply, reply_count(own, agreed)),
        }
    }
}
