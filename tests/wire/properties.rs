//! What each parser must do with any bytes. The property tests and the fuzzer share these.

use sumrdma::Error;
use sumrdma::fabric::Remote;
use sumrdma::wire::agreement::Agreement;
use sumrdma::wire::frame::{self, HEAD, Head, Label, Request, Response, record_size};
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

/// Reads `input` as an offer and as an accept, and has servers of several kinds answer the offer.
pub fn agreements(input: &[u8]) {
    const BUFFERS: Remote = Remote { address: 1, key: 2 };
    let is_sound = |it: Agreement| it.frames > 0 && it.request.min(it.reply) >= 8 && (it.extended || !it.cancel);
    if let Ok(Some(answer)) = Agreement::decode_accept(input) {
        assert!(is_sound(answer));
        assert_eq!(Agreement::decode_accept(&answer.encode_accept(BUFFERS)), Ok(Some(answer)));
    }

    let (offer, terms) = match (Agreement::decode_offer(input), Terms::decode(input)) {
        (Ok(Some(offer)), Ok(Some(terms))) => (offer, terms),
        (Ok(None), Ok(None)) | (Err(Error::Incompatible), Ok(Some(_)) | Err(_)) => return,
        disagreement => panic!("{disagreement:?}"),
    };
    assert!(is_sound(offer) && (offer.extended || offer.request == offer.reply));
    assert_eq!(
        terms,
        Terms { frames: offer.frames, message: offer.request.max(offer.reply), immediate: offer.immediate }
    );
    assert_eq!(Agreement::decode_offer(&offer.encode_offer()), Ok(Some(offer)));
    for (frames, request, reply, cancel) in [(1, 8, 8, true), (128, 20, 4096, false), (3, 8 << 20, 9, true)] {
        let mut server = Agreement::new(frames, request, reply);
        server.cancel = cancel;
        let answer = server.answer(offer);
        assert!(is_sound(answer) && offer.allows(answer) && answer.meet(server) == answer);
        assert_eq!((answer.extended, answer.cancel), (offer.extended, offer.cancel && cancel));
        assert_eq!(Agreement::decode_accept(&answer.encode_accept(BUFFERS)), Ok(Some(answer)));

        // A server of release 1.0 reads only the terms, and the client must take what that answers.
        let old = terms.meet(Terms { frames, message: request, immediate: true });
        let answer = Agreement::decode_accept(&[classic::accept(BUFFERS), old.encode()].concat()).unwrap().unwrap();
        assert!(
            offer.allows(answer) && !answer.extended && (answer.request, answer.reply) == (old.message, old.message)
        );
    }
}

/// Every notify is a frame's label or the cancel of exactly one.
pub fn label(input: &[u8]) {
    let Some(notify) = input.first_chunk().map(|&bytes| Label(u32::from_le_bytes(bytes))) else { return };
    let frame = notify.cancelled().unwrap_or(notify);
    assert_eq!(notify.cancelled().is_some(), input[0] >= 128);
    assert_eq!(frame, Label::new(notify.0 >> 8, usize::from(input[0] % 128)));
    assert!(frame.cancel() != frame && frame.cancel().cancelled() == Some(frame));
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
