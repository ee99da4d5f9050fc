use super::*;

fn frames(window: usize) -> Frames {
    let mut memory = crate::memory::for_test(4096);
    let replies = Buffers::new(memory.take(64 * (window + 2), 8).unwrap(), 64, 64, window + 2);
    let mut frames = Frames::new(&mut memory, window, replies).unwrap();
    frames.reset(window, replies);
    frames
}

fn fly(frames: &mut Frames, owner: Owner, alone: bool) -> Option<usize> {
    let index = frames.begin(owner, alone)?;
    frames.queue(index, 16, 1);
    frames.launch()
}

fn answer(frames: &mut Frames, index: usize) {
    assert_eq!(frames.awaiting(frames[index].label.buffer()), Some(index));
    let reply = frames.replies.post().unwrap();
    frames.replies.hold(reply).unwrap();
    frames.land(index, reply);
}

#[test]
fn a_frame_is_answered_once_the_device_has_done_reading() {
    let mut frames = frames(1);
    let index = fly(&mut frames, Owner::Poll, false).unwrap();
    frames.device_reads(index);
    answer(&mut frames, index);
    assert_eq!((frames.outcome(Owner::Poll), frames.awaiting(0)), (None, None));
    frames.device_released(0);
    assert_eq!(frames.outcome(Owner::Poll), Some(index));
}

#[test]
fn unpolled_frames_leave_one_to_a_blocking_call() {
    let mut frames = frames(2);
    while let Some(index) = fly(&mut frames, Owner::Poll, false) {
        answer(&mut frames, index);
    }
    assert_eq!(frames.free_count(), 1);
    assert!(fly(&mut frames, Owner::Call, false).is_some());
}

#[test]
fn frames_that_are_alone_leave_one_buffer_unless_there_is_only_one() {
    for (window, most) in [(1, 1), (2, 1), (5, 4)] {
        let mut frames = frames(window);
        assert_eq!(core::iter::from_fn(|| fly(&mut frames, Owner::Poll, true)).count(), most);
        assert_eq!(fly(&mut frames, Owner::Poll, false).is_some(), window > 1);
    }
}

#[test]
fn an_abandoned_frame_is_free_after_both_its_outcome_and_its_reply() {
    for reply_first in [false, true] {
        let mut frames = frames(1);
        let index = fly(&mut frames, Owner::Poll, true).unwrap();
        frames.give_up(index, Failure::Cancelled, true);
        assert_eq!([frames.take_cancel(), frames.take_cancel()], [Some(index), None]);
        for is_reply in [reply_first, !reply_first] {
            assert_ne!(frames[index].state, State::Free);
            if is_reply { answer(&mut frames, index) } else { frames.take_outcome(Owner::Poll) }
        }
        assert_eq!((frames[index].state, frames.outcome(Owner::Poll)), (State::Free, None));
        assert!(!frames.any_out() && !frames.replies.has_loans());
    }
}

#[test]
fn a_failed_connection_ends_frames_oldest_first() {
    let mut frames = frames(3);
    let [first, second] = [(); 2].map(|()| fly(&mut frames, Owner::Poll, false).unwrap());
    answer(&mut frames, first);
    frames.take_outcome(Owner::Poll);
    let third = fly(&mut frames, Owner::Poll, false).unwrap();
    frames.fail_all();
    for index in [second, third] {
        assert_eq!(
            (frames.outcome(Owner::Poll), frames[index].state),
            (Some(index), State::Failed(Failure::Connection))
        );
        frames.take_outcome(Owner::Poll);
    }
}
