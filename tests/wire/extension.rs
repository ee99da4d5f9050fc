//! The golden bytes of the extension.

use crate::golden;
use sumrdma::Error;
use sumrdma::fabric::Remote;
use sumrdma::wire::agreement::Agreement;
use sumrdma::wire::classic;
use sumrdma::wire::frame::{Label, Status};
use sumrdma::wire::handshake::{Terms, refusal, refused};

const BUFFERS: Remote = Remote { address: 0x7f00_1122_3000, key: 0x0a0b };

fn example() -> Agreement {
    Agreement::new(128, 64, 65536)
}

#[test]
fn offer_bytes() {
    let mut offer = golden("73 75 6d 72 64 6d 61 01 01 07 80 00 00 00 01 00 40 00 00 00 00 00 01 00");
    assert_eq!(
        (example().encode_offer().to_vec(), Agreement::decode_offer(&offer)),
        (offer.clone(), Ok(Some(example())))
    );
    assert_eq!(Terms::decode(&offer), Ok(Some(Terms { frames: 128, message: 65536, immediate: true })));

    let is_extended = |offer: &[u8]| Agreement::decode_offer(offer).map(|offer| offer.unwrap().extended);
    assert_eq!(is_extended(&offer[..23]), Ok(false));
    offer[16] = 7;
    assert_eq!(is_extended(&offer), Err(Error::Incompatible));
    offer[22] = 2;
    assert_eq!(is_extended(&offer), Ok(false));
}

#[test]
fn accept_bytes() {
    let accept =
        golden("00 00 7f 00 11 22 30 00 00 00 0a 0b 00 00 01 00 73 75 6d 72 64 6d 61 01 01 07 80 00 40 00 00 00");
    assert_eq!(example().encode_accept(BUFFERS), *accept);
    assert_eq!((Agreement::decode_accept(&accept), classic::buffer(&accept)), (Ok(Some(example())), Some(BUFFERS)));
    assert_eq!((example().request_frame(), example().reply_frame()), (80, 65552));
    assert_eq!(Agreement::decode_accept(&accept[..16]), Ok(None));
}

#[test]
fn a_first_release_client_gets_the_bytes_of_the_first_release() {
    let offer = golden("73 75 6d 72 64 6d 61 01 01 01 04 00 00 10 00 00");
    let answer = Agreement::new(128, 4096, 65536).answer(Agreement::decode_offer(&offer).unwrap().unwrap());
    let classic = golden("00 00 7f 00 11 22 30 00 00 00 0a 0b 00 00 00 00");
    assert_eq!(answer.encode_accept(BUFFERS), *[classic, offer].concat());
}

#[test]
fn cancel_bytes() {
    let (label, cancel) = (Label::new(2, 1), golden("81 02 00 00"));
    assert_eq!(label.cancel().0.to_le_bytes(), *cancel);
    assert_eq!((label.cancel().cancelled(), label.cancelled()), (Some(label), None));
}

#[test]
fn not_served_has_its_numbers() {
    assert_eq!((Status::NOT_SERVED, Status(4).result()), (Status(4), Err(Error::NotServed)));
    assert_eq!((refusal(Error::NotServed)[7], refused(&refusal(Error::NotServed))), (6, Error::NotServed));
}
