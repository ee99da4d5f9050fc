//! What a C client and a C server share: a home in the caller's memory, the checks on every pointer,
//! and the line that explains the last failure.

use super::results::code;
use super::types::{self, sumrdma_options};
use crate::{Error, Memory, Options, Result, page_size};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt::{Display, Write};
use core::ptr::{self, NonNull};

pub const NULL: Error = Error::Argument("a pointer is NULL; pass a valid one");

/// The first bytes of an open object. They differ between kinds, and from those of a closed one.
pub trait Kind: Sized {
    const MAGIC: u64;

    /// The memory that the core needs.
    fn bytes(options: &Options, page_size: usize) -> Result<usize>;
    fn new(memory: Memory, options: &Options) -> Result<Self>;
}

/// Text for C: one line, cut short if need be.
pub struct Line<const N: usize>(heapless::Vec<u8, N>);

impl<const N: usize> Line<N> {
    pub fn new(text: impl Display) -> Self {
        let mut line = Self(heapless::Vec::new());
        // Neither can fail: the writer drops what does not fit, and keeps room for the NUL.
        let _ = (write!(Writer(line.0.as_mut_view()), "{text}"), line.0.push(0));
        line
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }

    pub fn as_str(&self) -> &str {
        self.0.split_last().and_then(|(_, text)| str::from_utf8(text).ok()).unwrap_or_default()
    }
}

/// Keeps printable ASCII, so that text from a caller cannot add a line or steer a terminal.
struct Writer<'a>(&'a mut heapless::VecView<u8>);

impl Write for Writer<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        for byte in text.bytes().take(self.0.capacity() - self.0.len() - 1) {
            let _ = self.0.push(if (b' '..=b'~').contains(&byte) { byte } else { b'?' });
        }
        Ok(())
    }
}

/// A failure with what is known of its place.
pub fn explain(address: &str, device: &str, error: Error) -> Line<512> {
    let (on, colon) = (if device.is_empty() { "" } else { " on " }, if address.is_empty() { "" } else { ": " });
    Line::new(format_args!("{address}{on}{device}{colon}{error}"))
}

#[repr(C)]
pub struct Object<T> {
    magic: u64,
    pub inner: T,
    pub report: Report,
}

/// The last failure, which becomes text only when asked for.
pub struct Report {
    pub address: Line<128>,
    error: Option<Error>,
    line: Line<512>,
}

impl Report {
    #[inline(always)]
    pub fn note(&mut self, result: Result) -> c_int {
        result.map_or_else(|error| self.note_failure(error), |()| 0)
    }

    #[cold]
    fn note_failure(&mut self, error: Error) -> c_int {
        self.error = Some(error);
        code(Err(error))
    }

    pub fn line(&mut self, device: &str) -> *const c_char {
        self.line = self.error.map_or(Line::new("no error"), |error| explain(self.address.as_str(), device, error));
        self.line.as_ptr()
    }
}

/// What `_error` says of a pointer that is no open object.
pub fn no_object(pointer: *const c_void) -> *const c_char {
    if pointer.is_null() {
        c"no object, as _init failed; give it valid options (EINVAL), the memory that _bytes names (ENOMEM), and free descriptors (EMFILE)"
    } else {
        c"the object is closed, or of the other kind; make one with _init"
    }
    .as_ptr()
}

impl<T: Kind> Object<T> {
    fn bytes(options: &Options) -> Result<usize> {
        Ok(T::bytes(options, page_size())?.saturating_add(align_of::<Self>() + size_of::<Self>()))
    }

    /// The memory that `init` needs, or 0.
    ///
    /// # Safety
    /// As for [`types::options`].
    pub unsafe fn size(options: *const sumrdma_options) -> usize {
        // SAFETY: by the contract.
        unsafe { types::options(options) }.and_then(|options| Self::bytes(&options)).unwrap_or(0)
    }

    /// Makes an object in `memory`, or gives null and sets `errno`.
    ///
    /// # Safety
    /// `memory` is null, or `size` bytes that are ours until `close`. As for [`types::options`].
    pub unsafe fn init(memory: *mut c_void, size: usize, options: *const sumrdma_options) -> *mut Self {
        let make = || {
            // SAFETY: by the contract.
            let options = unsafe { types::options(options) }.map_err(|_| libc::EINVAL)?;
            let need = Self::bytes(&options).map_err(|_| libc::EINVAL)?;
            if memory.is_null() || size < need {
                return Err(libc::ENOMEM);
            }
            // SAFETY: by the contract.
            let mut memory = unsafe { Memory::from_raw(memory.cast(), need) };
            let home =
                memory.take(size_of::<Self>(), align_of::<Self>()).map_err(|_| libc::ENOMEM)?.start().cast::<Self>();
            let inner = T::new(memory, &options)
                .map_err(|error| if let Error::System(_, errno) = error { errno } else { libc::EMFILE })?;
            let report = Report { address: Line::new(""), error: None, line: Line::new("") };
            // SAFETY: `home` is aligned room for an object.
            unsafe { home.write(Self { magic: T::MAGIC, inner, report }) };
            Ok(home)
        };
        make().unwrap_or_else(|errno| {
            // SAFETY: the pointer is to this thread's `errno`.
            unsafe { *libc::__errno_location() = errno };
            ptr::null_mut()
        })
    }

    /// The object behind a handle, if it is an open one of this kind.
    ///
    /// # Safety
    /// `handle` is null, or came from an `init` whose memory still exists.
    #[inline]
    pub unsafe fn find<H>(handle: *const H) -> Result<*mut Self> {
        let object = NonNull::new(handle.cast::<Self>().cast_mut()).ok_or(NULL)?.as_ptr();
        // SAFETY: by the contract; objects of both kinds start with their magic.
        let open = unsafe { object.cast::<u64>().read_unaligned() } == T::MAGIC;
        open.then_some(object).ok_or(Error::State("the object is closed"))
    }

    /// Ends an object.
    ///
    /// # Safety
    /// `object` came from `find`, and nothing borrows it.
    pub unsafe fn close(object: *mut Self) {
        // SAFETY: by the contract.
        unsafe {
            (*object).magic = 0;
            ptr::drop_in_place(object);
        }
    }
}

/// Borrows a C string.
///
/// # Safety
/// `pointer` is null, or a string that lives for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: by the contract.
    let text = unsafe { CStr::from_ptr(array(pointer, 1)?) };
    text.to_str().map_err(|_| Error::Address("bad address; write it in UTF-8"))
}

/// Checks the pointer to `count` items, which may be null only if there are none.
#[inline]
pub fn array<T>(pointer: *const T, count: usize) -> Result<*mut T> {
    match NonNull::new(pointer.cast_mut()) {
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Error::Argument("a size is absurd; check its sign")),
        Some(pointer) if pointer.is_aligned() => Ok(pointer.as_ptr()),
        _ if count == 0 => Ok(NonNull::dangling().as_ptr()),
        Some(_) => Err(Error::Argument("a pointer is misaligned; pass one to its declared type")),
        None => Err(NULL),
    }
}

/// Borrows C bytes.
///
/// # Safety
/// `pointer` is null, or `size` bytes that hold still for `'a`.
#[inline]
pub unsafe fn bytes<'a>(pointer: *const c_void, size: usize) -> Result<&'a [u8]> {
    // SAFETY: by the contract.
    Ok(unsafe { core::slice::from_raw_parts(array(pointer.cast(), size)?, size) })
}
