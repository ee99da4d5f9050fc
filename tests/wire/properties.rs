//! What each parser must do with any bytes. The property tests and the fuzzer share these.

use sumrdma::Error;
use sumrdma::wire::frame::{self, HEAD, Head, Request, Response, record_size};
use sumrdma::wire::handshake::{Terms, refusal, refused};
use sumrdma::wire::{address, classic};

pub fn address(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match address::split(&text) {
        Ok((host, port)) => {
            assert!(text.contains(host) && host.len() < 256 && !host.contains(['\0', ' ', '[', ']']));
            let plain = if host.contains(':') { format!("[{host}]") } else { host.into() };
            let again = port.map_or(plain.clone(), |port| format!("{plain}:{port}"));
            assert_eq!(address::split(&again), Ok((host, port)));
        }
        Err(error) => assert!(matches!(error, Error::Address(_))),
    }
    // The standard library reads the numeric forms too.
    if let Ok(known) = text.parse::<std::net::SocketAddr>()
        && text.len() < 256
    {
        assert_eq!(address::split(&text).unwrap().1, Some(known.port()));
    }
}

pub fn private_data(input: &[u8]) {
    match Terms::decode(input) {
        Ok(Some(terms)) => {
            assert!(terms.frames > 0 && terms.message >= 8);
            assert_eq!(Terms::decode(&terms.encode()), Ok(Some(terms)));
        }
        Ok(None) => assert!(!input.starts_with(b"sumrdma")),
        Err(error) => assert_eq!(error, Error::Incompatible),
    }
    assert_eq!(refused(&refusal(refused(input))), refused(input));
    if let Some(buffer) = classic::buffer(input) {
        assert_eq!(classic::accept(buffer)[..12], input[..12]);
    }
    if let Some((&written, notify)) = input.split_first_chunk() {
        let (a, b) = classic::operands(written, notify);
        assert_eq!(
            classic::request(a, b),
            *[&written[..4], if notify.len() == 4 { notify } else { &written[4..] }].concat()
        );
    }
}

pub fn frames(input: &[u8]) {
    assert_eq!(Head::read(input).map(Head::encode), input.first_chunk().copied());
    let (mut rest, mut replies) = (input, vec![]);
    while let Some((request, payload, later)) = Request::read(rest) {
        assert!(rest.starts_with(&[&request.encode(), payload].concat()));
        assert_eq!(later, &rest[record_size(request.length)..]);
        replies.extend(Response { status: frame::Status::FAILED, length: 0 }.encode());
        rest = later;
    }
    assert_eq!(frame::answers(input, &replies), rest.is_empty());
    assert!(replies.is_empty() || !frame::answers(input, &replies[1..]));
    assert!(!frame::answers(input, &[&replies[..], &[0; 8]].concat()));
    if let Some((response, payload, _)) = Response::read(input) {
        assert!(response.encode()[..5] == input[..5] && input[HEAD..].starts_with(payload));
    }
}
