//! Handing finished frames back: whole to a blocking call, request by request to a poll.

use super::{Frame, TAGS, Window};
use crate::wire::frame::{self, HEAD, Request, Response, SUM, Status, record_size};
use crate::{Error, Reply, Result};

/// How far the oldest finished frame has been handed back.
#[derive(Default)]
pub(super) struct Cursor {
    tag: usize,
    /// Bytes of records passed, in the frame and in its reply.
    asked: usize,
    answered: usize,
    /// Sums passed in the current record.
    part: usize,
}

impl Window {
    #[inline]
    fn release(&mut self, index: usize) {
        self.free_frames.insert(index);
        if let Some(reply) = self.frames[index].reply {
            self.free_replies.insert(reply.into());
        }
    }

    /// Frees a finished frame of the blocking call. Gives its tag, its number of requests, and the
    /// buffer of its reply, which keeps its bytes until the next frame is sealed.
    #[inline(always)]
    pub fn take_own(&mut self) -> Option<(u64, usize, Option<usize>)> {
        let index = self.own.pop()?;
        self.release(index);
        let Frame { requests, reply, .. } = self.frames[index];
        Some((self.tags.get(index * TAGS).map_or(0, |&tag| tag), requests as usize, reply.map(usize::from)))
    }

    /// The record that starts `offset` bytes after the head of a reply that [`Self::land`] took.
    #[inline(always)]
    pub fn reply(&self, reply: usize, offset: usize) -> Reply<'_> {
        let record = self.landed(reply).get(HEAD + offset..).and_then(Response::read);
        record.map_or(Reply::EMPTY, |(response, bytes, _)| Reply { status: response.status, bytes })
    }

    /// The sum in a reply to one, unless that failed.
    #[inline(always)]
    pub fn sum(&self, reply: usize) -> Option<u32> {
        let [_, header, sum] = *self.landed(reply).as_chunks().0.first_chunk()?;
        (header == Response::SUM.encode()).then_some(frame::operands(sum).0)
    }

    /// Whether [`Self::deliver`] has something.
    pub fn has_completions(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Hands back up to `limit` submitted requests, with `cause` for those that have no reply.
    /// Gives how many there were, and how many of them failed.
    #[inline]
    pub fn deliver(
        &mut self,
        limit: usize,
        cause: Error,
        each: &mut impl FnMut(u64, Result<Reply<'_>>),
    ) -> (usize, usize) {
        let (mut count, mut failed) = (0, 0);
        while count < limit
            && let Some(&index) = self.finished.front()
        {
            let (index, Cursor { tag, asked, answered, part }) = (usize::from(index), &self.cursor);
            let (requests, reply) = (self.frames[index].requests as usize, self.frames[index].reply);
            let Some((request, ..)) = Request::read(&self.records(index)[*asked..]) else {
                break;
            };
            let parts = if request.method == SUM { request.length / 8 } else { 1 };
            let tags = &self.tags[index * TAGS + tag..][..(parts - part).min(limit - count)];
            let record = reply.map(|reply| self.reply(reply.into(), *answered)).ok_or(cause);
            match record {
                Ok(Reply { status: Status::OK, bytes }) if request.method == SUM => {
                    let sums = bytes[4 * part..].chunks_exact(4);
                    tags.iter().zip(sums).for_each(|(&tag, bytes)| each(tag, Ok(Reply { bytes, ..Reply::EMPTY })));
                }
                _ => tags.iter().for_each(|&tag| each(tag, record)),
            }
            let (done, length) = (tags.len(), record.map_or(0, |reply| reply.bytes.len()));
            count += done;
            failed += if record.is_ok_and(|reply| reply.status == Status::OK) { 0 } else { done };
            self.cursor = match (tag + done, part + done) {
                (tag, _) if tag == requests => {
                    self.finished.pop_front();
                    self.release(index);
                    Cursor::default()
                }
                (tag, part) if part < parts => Cursor { tag, part, ..self.cursor },
                (tag, _) => Cursor {
                    tag,
                    asked: asked + record_size(request.length),
                    answered: answered + record_size(length),
                    part: 0,
                },
            };
        }
        (count, failed)
    }
}
