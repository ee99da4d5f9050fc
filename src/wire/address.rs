//! The text of an address: `HOST`, `HOST:PORT`, `IPv6` or `[IPv6]:PORT`.

use crate::{Error, Result};

/// Splits `text` into a host, which may be empty, and a port, if it has one.
pub fn split(text: &str) -> Result<(&str, Option<u16>)> {
    const SHAPE: Error = Error::Address("bad address; write HOST, HOST:PORT or [IPv6]:PORT");
    const PORT: Error = Error::Address("bad port; use a decimal number up to 65535");
    let (host, port) = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(rest), _) => match rest.split_once(']').ok_or(SHAPE)? {
            ("", _) => return Err(SHAPE),
            (host, "") => (host, None),
            (host, rest) => (host, Some(rest.strip_prefix(':').ok_or(SHAPE)?)),
        },
        (None, Some((host, port))) if !port.contains(':') => (host, Some(port)),
        (None, _) => (text, None),
    };
    if host.len() > 255 || host.bytes().any(|byte| byte <= b' ' || b"[]".contains(&byte)) {
        return Err(SHAPE);
    }
    Ok((host, port.map(str::parse).transpose().map_err(|_| PORT)?))
}
