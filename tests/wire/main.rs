//! The wire's golden bytes, which `docs/wire.md` explains and no release may change, and its
//! parsers on seeded random input.

mod absurd;
mod extension;
mod properties;
#[allow(dead_code)]
#[path = "../sim/random.rs"]
mod random;

use sumrdma::Error;
use sumrdma::fabric::Remote;
use sumrdma::wire::frame::{self, Head, Label, Request, Response, Status};
use sumrdma::wire::handshake::{Terms, refusal, refused};
use sumrdma::wire::{address, classic};

/// The bytes of an example, which the manual must show as they stand here.
fn golden(text: &str) -> Vec<u8> {
    assert!(include_str!("../../docs/wire.md").contains(text), "docs/wire.md lacks {text}");
    text.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

#[test]
fn classic_bytes() {
    let buffer = Remote { address: 0x7f00_1122_3000, key: 0x0a0b };
    let accept = golden("00 00 7f 00 11 22 30 00 00 00 0a 0b 00 00 00 00");
    assert_eq!(classic::accept(buffer), *accept);
    assert_eq!(classic::buffer(&accept[..12]), Some(buffer));
    assert_eq!(classic::buffer(&accept[..11]), None);
    assert_eq!(classic::request(123, 456), *golden("00 00 00 7b 00 00 01 c8"));
    assert_eq!(classic::operands(classic::request(123, 456), &[9]), (123, 456));
    assert_eq!(classic::operands(classic::request(123, 0), &[0, 0, 1, 0xc8]), (123, 456));
}

#[test]
fn handshake_bytes() {
    let terms = Terms { frames: 4, message: 4096, immediate: true };
    let offer = golden("73 75 6d 72 64 6d 61 01 01 01 04 00 00 10 00 00");
    assert_eq!((terms.encode().to_vec(), terms.frame_size()), (offer.clone(), 4112));
    assert_eq!(Terms::decode(&offer), Ok(Some(terms)));
    let locked = |remote| Error::LockedMemory { remote, need: 81920, limit: 65536 };
    let bytes = golden("73 75 6d 72 64 6d 61 04 00 40 01 00 00 00 00 00 00 00 01 00 00 00 00 00");
    assert_eq!((refusal(locked(false)).to_vec(), refused(&bytes)), (bytes, locked(true)));
    for (reason, error) in
        [(1, Error::ServerFull), (2, Error::Refused), (3, Error::Incompatible), (5, Error::ServerFailed)]
    {
        assert_eq!((refusal(error)[7], refused(&refusal(error))), (reason, error));
    }
}

#[test]
fn frame_bytes() {
    let head = Head { label: Label::new(2, 1), length: 40 }.encode();
    let call = Request { method: 7, length: 2, room: 16 }.encode();
    let requests = [head, Request::sums(1).encode(), frame::pair(123, 456), call, *b"hi\0\0\0\0\0\0"];
    let lines = [
        "01 02 00 00 28 00 00 00",
        "00 00 08 00 00 04 00 00",
        "7b 00 00 00 c8 01 00 00",
        "07 00 02 00 00 10 00 00",
        "68 69 00 00 00 00 00 00",
    ];
    assert_eq!(requests.concat(), lines.map(golden).concat());
    let (sum, error) = (Response { status: Status::OK, length: 4 }, Response { status: Status(300), length: 2 });
    let replies = [head, sum.encode(), frame::pair(579, 0), error.encode(), *b"no\0\0\0\0\0\0"];
    let lines = [
        lines[0],
        "00 00 04 00 00 00 00 00",
        "43 02 00 00 00 00 00 00",
        "2c 01 02 00 00 00 00 00",
        "6e 6f 00 00 00 00 00 00",
    ];
    assert_eq!(replies.concat(), lines.map(golden).concat());
    assert!(frame::answers(&requests[1..].concat(), &replies[1..].concat()));
    let results = [1, 2, 3, 300].map(|status| Status(status).result().unwrap_err());
    assert_eq!(results, [Error::UnknownMethod, Error::ReplyTooBig, Error::Handler(256), Error::Handler(300)]);
}

#[test]
fn addresses() {
    let good = [
        ("", "", None),
        (":0", "", Some(0)),
        ("a.b:65535", "a.b", Some(65535)),
        ("::1", "::1", None),
        ("[::1]", "::1", None),
        ("[fe80::1%eth0]:7", "fe80::1%eth0", Some(7)),
    ];
    for (text, host, port) in good {
        assert_eq!(address::split(text), Ok((host, port)));
    }
    for text in [":", "a:", "a:65536", "a:0x1", "[::1", "[::1]7", "[::1]:", "[]:1", "a]", "a b"] {
        assert!(address::split(text).is_err(), "{text}");
    }
}

/// Checks `property` on inputs joined from `pieces` and random bytes.
fn holds(property: fn(&[u8]), pieces: &[&[u8]]) {
    let mut random = random::Random(1);
    for _ in 0..50_000 {
        let input = (0..random.below(12))
            .flat_map(|_| if random.one_in(8) { random.bytes(1) } else { random.pick(pieces).to_vec() });
        property(&input.collect::<Vec<_>>());
    }
}

#[test]
fn any_address() {
    holds(properties::address, &[b"[", b"]", b":", b"::1", b"1.2.3.4", b"80", b"host", b"%"]);
}

#[test]
fn any_private_data() {
    holds(properties::private_data, &[b"sumrdma", b"sumrdma\x01\x01", b"\x01", b"\x04\0", b"\0\x10\0\0"]);
}

#[test]
fn any_offer_or_accept() {
    let (offer, accept) = (b"sumrdma\x01\x01\x07\x04\0", b"0123456789ab\0\x01\0\0sumrdma\x01\x01\x03\x04\0");
    let sizes: [&[u8]; 4] = [b"\x40\0\0\0", b"\x40\0\0\0", b"\x08\0\0\0", b"\x07\0\0\0"];
    holds(properties::agreements, &[&[&offer[..], offer, accept][..], &sizes].concat());
}

#[test]
fn any_label() {
    holds(properties::label, &[b"\0", b"\x7f", b"\x80", b"\xff"]);
}

#[test]
fn any_frame() {
    holds(properties::frames, &[&[0; 8], &[0, 0, 8, 0, 0, 4, 0, 0], &[7, 0, 3, 0, 0, 9, 0, 0], &[0; 4]]);
}
