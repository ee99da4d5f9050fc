//! The C client. Each `unsafe` block rests on the header's rules for pointers.
//!
//! A request may be a polled reply, whose buffer the call then posts again while the slice is still
//! in scope. The core copies a request before it posts anything, and never reads it afterwards.

use super::object::{Kind, Line, Object, Report, array, bytes, no_object, text};
use super::results::code;
use super::types::{sumrdma_counters, sumrdma_options, write_counters};
use crate::wire::classic::PORT;
use crate::{Client, Error, Memory, Options, Result, Verbs, lookup};
use core::ffi::{c_char, c_int, c_void};

/// One connection to a server. It lives in the memory given to sumrdma_client_init.
pub struct sumrdma_client;

/// The end of something submitted.
#[repr(C)]
pub struct sumrdma_completion {
    /// The tag that it was submitted with.
    pub tag: u64,
    /// The reply. It lives until the next call on this client that sends, polls, connects or closes,
    /// and may be that call's request. It is aligned to 8 bytes, or to 4 for a sum.
    pub reply: *const c_void,
    /// The size of the reply.
    pub reply_size: u32,
    /// What the blocking call would have returned.
    pub result: c_int,
}

type Core = Client<Verbs>;

impl Kind for Core {
    const MAGIC: u64 = u64::from_le_bytes(*b"sumrdmaC");

    fn bytes(options: &Options, page_size: usize) -> Result<usize> {
        Self::bytes(options, page_size)
    }

    fn new(memory: Memory, options: &Options) -> Result<Self> {
        Self::new(Verbs::new(options)?, memory, options)
    }
}

/// Borrows the client behind a handle.
///
/// # Safety
/// As for [`Object::find`], and no other thread is using the client.
#[inline(always)]
unsafe fn borrow<'a>(client: *const sumrdma_client) -> Result<&'a mut Object<Core>> {
    // SAFETY: by the contract. A client has no callbacks, so no other call on it is running.
    unsafe { Object::find(client).map(|object| &mut *object) }
}

/// Runs `body` on the client behind a handle, and notes its result.
///
/// # Safety
/// As for [`borrow`].
#[inline(always)]
unsafe fn with(client: *const sumrdma_client, body: impl FnOnce(&mut Core, &mut Report) -> Result) -> c_int {
    // SAFETY: by the contract.
    match unsafe { borrow(client) } {
        Ok(Object { inner, report, .. }) => {
            let result = body(inner, report);
            report.note(result)
        }
        Err(error) => code(Err(error)),
    }
}

/// Connects, or with a tag starts to. Later errors name the address, unless the client has one.
#[inline(never)]
fn dial(core: &mut Core, report: &mut Report, address: &str, tag: Option<u64>) -> Result {
    let result = lookup(address, PORT).and_then(|peer| match tag {
        Some(tag) => core.submit_connect(peer, tag),
        None => core.connect(peer),
    });
    if !matches!(result, Err(Error::State(_))) {
        report.address = Line::new(address);
    }
    result
}

#[inline]
fn method_number(method: u32) -> Result<u16> {
    method.try_into().map_err(|_| Error::Argument("the method is over 65535; use a smaller number"))
}

/// The memory that sumrdma_client_init needs for these options (NULL: the defaults), or 0 if they
/// are bad.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_bytes(options: *const sumrdma_options) -> usize {
    // SAFETY: the options are null or whole.
    unsafe { Object::<Core>::size(options) }
}

/// Makes a client in your memory, which may have any alignment and is the library's until
/// sumrdma_client_close. The options may be NULL.
///
/// Returns NULL and sets errno if the options are bad (EINVAL), the memory is NULL or too small
/// (ENOMEM), or descriptors have run out (EMFILE).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_init(
    memory: *mut c_void,
    size: usize,
    options: *const sumrdma_options,
) -> *mut sumrdma_client {
    // SAFETY: the memory is ours now, and the options are null or whole.
    unsafe { Object::<Core>::init(memory, size, options).cast() }
}

/// Ends the client and gives its memory back. Completions not yet polled are dropped.
///
/// This does not wait, except to finish a connect or an exchange with a classic server, for up to
/// the timeout a step. After the completion of sumrdma_submit_disconnect it never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_close(client: *mut sumrdma_client) -> c_int {
    // SAFETY: the handle is null or an object, and no other call on it is running.
    code(unsafe { Object::<Core>::find(client).map(|object| Object::close(object)) })
}

/// One line with the cause and the cure of the last failure, polled ones included; never NULL. It
/// lives until the next call of this function on the client. Given NULL, it explains a failed init.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_error(client: *mut sumrdma_client) -> *const c_char {
    // SAFETY: the handle is null or an object.
    unsafe { borrow(client) }.map_or(no_object(client.cast()), |object| object.report.line(object.inner.device()))
}

/// Connects to "HOST", "HOST:PORT" or "[IPv6]:PORT", within the timeout. The port is 20000 by
/// default. A name first takes as long as the system's resolver does.
///
/// When a connection fails, everything in flight fails, and so does each later request, with the
/// same result. Poll what you had submitted; then you can connect again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_connect(client: *mut sumrdma_client, address: *const c_char) -> c_int {
    // SAFETY: the handle is null or an object, and the address is null or a string.
    unsafe { with(client, |core, report| dial(core, report, text(address)?, None)) }
}

/// Has the server add two numbers, wrapping at 32 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_add(client: *mut sumrdma_client, a: u32, b: u32, sum: *mut u32) -> c_int {
    // SAFETY: the handle is null or an object, and `sum` is checked.
    unsafe { with(client, |core, _| array(sum, 1).and_then(|sum| core.add(a, b).map(|result| sum.write(result)))) }
}

/// Sets sums[i] to a[i] + b[i] for each i below count, with many frames in flight. sums may be a or
/// b itself. After a failure some sums may have been written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_add_many(
    client: *mut sumrdma_client,
    a: *const u32,
    b: *const u32,
    count: usize,
    sums: *mut u32,
) -> c_int {
    // SAFETY: the handle is null or an object. Each array is checked and has `count` items. They may
    // overlap, so none is borrowed.
    unsafe {
        with(client, |core, _| {
            let (a, b, sums) = (array(a, count)?, array(b, count)?, array(sums, count)?);
            core.add_many((0..count).map(|at| (*a.add(at), *b.add(at))), |at, sum| *sums.add(at) = sum)
        })
    }
}

/// Sends a request to a method, and waits for a reply of up to reply_capacity bytes. The two buffers
/// may be the same, and reply_size may be NULL.
///
/// Returns SUMRDMA_OK or the handler's own error, and writes the reply for both; or any other
/// result, and writes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_call(
    client: *mut sumrdma_client,
    method: u32,
    request: *const c_void,
    request_size: usize,
    reply: *mut c_void,
    reply_capacity: usize,
    reply_size: *mut usize,
) -> c_int {
    // SAFETY: the handle is null or an object, and each buffer is checked and as large as stated. The
    // request is no longer borrowed when the reply, which fits, is written.
    unsafe {
        with(client, |core, _| {
            let reply = array(reply.cast::<u8>(), reply_capacity)?;
            let answer = core.call(method_number(method)?, bytes(request, request_size)?, reply_capacity)?;
            let result = answer.status.result();
            if let Ok(()) | Err(Error::Handler(_)) = result {
                reply.copy_from(answer.bytes.as_ptr(), answer.bytes.len());
                if !reply_size.is_null() {
                    reply_size.write_unaligned(answer.bytes.len());
                }
            }
            result
        })
    }
}

/// Starts sumrdma_connect, whose outcome comes from sumrdma_client_poll with this tag. It does not
/// block if the address is numeric. If this call fails, no completion follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_submit_connect(
    client: *mut sumrdma_client,
    address: *const c_char,
    tag: u64,
) -> c_int {
    // SAFETY: the handle is null or an object, and the address is null or a string.
    unsafe { with(client, |core, report| dial(core, report, text(address)?, Some(tag))) }
}

/// Queues a copy of a request without blocking. Requests share frames, and a frame leaves when it is
/// full, or at the next poll or blocking call. A frame keeps room for all its replies, so state no
/// more reply_capacity than you need.
///
/// After SUMRDMA_OK exactly one completion with this tag follows; after any other result none does.
/// SUMRDMA_AGAIN means that the window is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_submit(
    client: *mut sumrdma_client,
    method: u32,
    request: *const c_void,
    request_size: usize,
    reply_capacity: usize,
    tag: u64,
) -> c_int {
    // SAFETY: the handle is null or an object, and the request is null or as large as stated.
    unsafe {
        with(client, |core, _| core.submit(method_number(method)?, bytes(request, request_size)?, reply_capacity, tag))
    }
}

/// Starts to end the connection, or the connect, without blocking. Requests in flight complete,
/// mostly with SUMRDMA_DISCONNECTED, and then this tag does. The client can then connect again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_submit_disconnect(client: *mut sumrdma_client, tag: u64) -> c_int {
    // SAFETY: the handle is null or an object.
    unsafe { with(client, |core, _| core.submit_disconnect(tag)) }
}

/// Sends what is queued, does what is due, and fetches up to capacity completions, without blocking.
/// Their number goes to count. Frames may finish in any order; within one, order is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_poll(
    client: *mut sumrdma_client,
    completions: *mut sumrdma_completion,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    // SAFETY: the handle is null or an object. The outputs are checked, and `poll` gives no more
    // completions than `capacity`.
    unsafe {
        with(client, |core, report| {
            let (mut next, count) = (array(completions, capacity)?, array(count, 1)?);
            *count = core.poll(capacity, |tag, reply| {
                let result = report.note(reply.and_then(|reply| reply.status.result()));
                let bytes = reply.map_or(&[][..], |reply| reply.bytes);
                next.write(sumrdma_completion {
                    tag,
                    reply: bytes.as_ptr().cast(),
                    reply_size: bytes.len() as u32,
                    result,
                });
                next = next.add(1);
            });
            Ok(())
        })
    }
}

/// A descriptor that is readable when sumrdma_client_poll has work, or -1 for no client. One poll
/// for each wake-up is enough, edge-triggered too. It stays the same across connections; do not
/// read or close it.
///
/// Until you ask for it, polling makes at most one system call a millisecond, for loops that spin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_fd(client: *mut sumrdma_client) -> c_int {
    // SAFETY: the handle is null or an object.
    unsafe { borrow(client) }.map_or(-1, |object| object.inner.descriptor())
}

/// The largest request or reply, as agreed with the server; 0 if the client is not connected or the
/// server is classic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_message_size(client: *const sumrdma_client) -> usize {
    // SAFETY: the handle is null or an object.
    unsafe { borrow(client) }.map_or(0, |object| object.inner.message_size())
}

/// Reads the client's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumrdma_client_counters(
    client: *mut sumrdma_client,
    counters: *mut sumrdma_counters,
) -> c_int {
    // SAFETY: the handle is null or an object, and the counters are null or as large as they say.
    unsafe { with(client, |core, _| write_counters(core.counters(), counters)) }
}
