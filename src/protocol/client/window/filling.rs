//! Packing submitted requests into the frame that leaves next.

use super::{Draft, TAGS, Window};
use crate::wire::frame::{HEAD, Request, SUM, record_size};

/// The frame that takes submitted requests.
#[derive(Clone, Copy)]
pub(super) struct Filling {
    draft: Draft,
    /// The size of its reply at most.
    reserved: usize,
}

impl Window {
    /// Has a frame just begun take submitted requests.
    pub fn fill(&mut self, draft: Draft) {
        (self.filling, self.next_tag) = (Some(Filling { draft, reserved: HEAD }), draft.index() * TAGS);
    }

    /// Adds a request to the filling frame, if there is one with room. Gives whether it is full now.
    #[inline(never)]
    pub fn push(&mut self, method: u16, payload: &[u8], room: usize, tag: u64) -> Option<bool> {
        let Filling { draft, reserved } = self.end_run()?;
        let reserved = reserved + record_size(room);
        let spare = self.size.checked_sub(reserved.max(draft.length() + record_size(payload.len())))?;
        let draft = self.write_request(draft, method, payload, room);
        let spare = spare.min(8 * (TAGS - draft.requests as usize));
        self.run = self.requests.get(draft.index()).part(draft.length(), if method == SUM { spare } else { 0 });
        self.filling = Some(Filling { draft, reserved });
        self.tags[self.next_tag] = tag;
        self.next_tag += 1;
        Some(spare == 0)
    }

    /// As [`Self::push`], for a sum that follows another.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn extend_run(&mut self, pair: [u8; 8], tag: u64) -> Option<bool> {
        let slot = self.tags.get_mut(self.next_tag)?;
        // SAFETY: as in `draft_bytes`; the run lies in the filling frame.
        unsafe { self.run.take(8)?.bytes_mut() }.copy_from_slice(&pair);
        (*slot, self.next_tag) = (tag, self.next_tag + 1);
        Some(self.run.size() == 0)
    }

    /// Enters the sums of [`Self::extend_run`] in their record's header, and in the filling frame.
    #[inline(never)]
    fn end_run(&mut self) -> Option<Filling> {
        let Filling { draft, reserved } = self.filling?;
        let more = self.next_tag - draft.index() * TAGS - draft.requests as usize;
        if more > 0 {
            self.draft_bytes(draft).as_chunks_mut().0[draft.length() / 8 - 2] = Request::sums(1 + more).encode();
        }
        self.run = self.run.first(0);
        self.filling = Some(Filling { draft: draft.with(8 * more, more), reserved: reserved + 8 * more });
        self.filling
    }

    #[inline]
    pub fn take_filling(&mut self) -> Option<Draft> {
        self.filling.as_ref()?;
        let draft = self.end_run()?.draft;
        self.filling = None;
        Some(draft)
    }

    /// Whether a frame is filling.
    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }
}
