//! Finds the frames in the bytes of an HTTP/2 connection, and says what they will cost the library.
//!
//! Work is in the scheduler's units of about a nanosecond.

const HEAD: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub const FRAME_WORK: usize = 300;
/// A piece ends before the first frame that would begin after this much.
const PIECE_WORK: usize = 10_000;
/// Less data than this takes far more memory than its length, since it keeps a whole read buffer alive.
pub const SHORT_DATA: usize = 8 << 10;

/// A place in a run of frames, which reads and writes may divide anywhere.
#[derive(Default)]
pub struct Frames {
    head: [u8; HEAD],
    /// How much of the current frame has passed, counting its head.
    passed: usize,
    is_block_continued: bool,
}

/// As many bytes as the library may be given at once.
#[derive(Debug, Default)]
pub struct Piece {
    pub length: usize,
    pub work: usize,
    pub short_data_frames: usize,
}

/// For a header block. One byte can stand for a whole field, but a head has only so many of those.
pub fn block_work(length: usize) -> usize {
    1500 + 32 * length.min(1 << 10) + 4 * length
}

impl Frames {
    /// For bytes that begin with a preface of this length.
    pub fn after_preface(length: u8) -> Self {
        Self { head: [0, 0, length, u8::MAX, 0, 0, 0, 0, 0], passed: HEAD, is_block_continued: false }
    }

    /// Whether a header block has had a whole frame, and has more to come. The library decodes a field only once it has
    /// all of it, so the next bytes may cost as much as the whole block.
    pub fn is_block_continued(&self) -> bool {
        self.is_block_continued
    }

    /// Returns how many of `bytes` are the payload of a message.
    pub fn pass_sent(&mut self, mut bytes: &[u8]) -> usize {
        let mut payload = 0;
        while !bytes.is_empty() {
            let is_payload = self.passed >= HEAD && matches!(self.kind(), DATA | HEADERS | CONTINUATION);
            let (taken, _) = self.step(bytes);
            if is_payload {
                payload += taken;
            }
            bytes = &bytes[taken..];
        }
        payload
    }

    /// Passes only the first piece of `bytes`, which is never empty unless they are.
    pub fn pass_received(&mut self, bytes: &[u8]) -> Piece {
        let mut piece = Piece::default();
        while piece.length < bytes.len() && (self.passed > 0 || piece.work < PIECE_WORK) {
            let (taken, ends_head) = self.step(&bytes[piece.length..]);
            piece.length += taken;
            if ends_head {
                piece.work += self.work();
                piece.short_data_frames += usize::from(self.kind() == DATA && self.payload_length() < SHORT_DATA);
            }
        }
        piece
    }

    /// Passes what `bytes` has of the current head or payload. Returns its length, and whether that ends a head.
    fn step(&mut self, bytes: &[u8]) -> (usize, bool) {
        let is_in_head = self.passed < HEAD;
        let end = if is_in_head { HEAD } else { HEAD + self.payload_length() };
        let taken = bytes.len().min(end - self.passed);
        if is_in_head {
            self.head[self.passed..][..taken].copy_from_slice(&bytes[..taken]);
        }
        self.passed += taken;
        let ends_head = is_in_head && self.passed == HEAD;
        if self.passed == HEAD + self.payload_length() {
            self.passed = 0;
            self.is_block_continued = matches!(self.kind(), HEADERS | CONTINUATION) && self.flags() & END_HEADERS == 0;
        }
        (taken, ends_head)
    }

    fn work(&self) -> usize {
        // The library ends the connection at the head of a longer frame.
        let length = self.payload_length().min(16 << 10);
        match self.kind() {
            HEADERS | CONTINUATION => block_work(length),
            // Either may visit every stream.
            SETTINGS if length > 0 => 8000 + length,
            GO_AWAY => 8000,
            _ => FRAME_WORK,
        }
    }

    fn kind(&self) -> u8 {
        self.head[3]
    }

    fn flags(&self) -> u8 {
        self.head[4]
    }

    fn payload_length(&self) -> usize {
        u32::from_be_bytes([0, self.head[0], self.head[1], self.head[2]]) as usize
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A kind, a length and the byte that fills it.
    fn frames() -> impl Strategy<Value = Vec<(u8, usize, u8)>> {
        prop::collection::vec((0..10u8, prop_oneof![0..3usize, 0..600usize], 0..10u8), 0..80)
    }

    fn frame((kind, length, filling): (u8, usize, u8)) -> Vec<u8> {
        [&(length as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, 1], &vec![filling; length]].concat()
    }

    #[test]
    fn a_block_is_continued_from_the_end_of_its_first_frame_to_the_end_of_its_last() {
        let mut place = Frames::default();
        for (kind, flags, is_continued) in [
            (DATA, 0, false),
            (HEADERS, END_HEADERS, false),
            (HEADERS, 1, true),
            (CONTINUATION, 0, true),
            (CONTINUATION, END_HEADERS, false),
        ] {
            let before = place.is_block_continued();
            place.pass_received(&[0, 0, 2, kind, flags, 0, 0, 0, 1, 0]);
            assert_eq!(place.is_block_continued(), before);
            place.pass_received(&[0]);
            assert_eq!(place.is_block_continued(), is_continued);
        }
    }

    proptest! {
        #[test]
        fn messages_are_found_wherever_the_writes_divide(
            frames in frames(),
            write in prop_oneof![1..12usize, 1..900usize],
        ) {
            let (mut bytes, mut is_message) = (Vec::new(), Vec::new());
            for one in frames {
                bytes.extend(frame(one));
                is_message.extend([false; HEAD]);
                is_message.resize(bytes.len(), [0, 1, 9].contains(&one.0));
            }
            let mut place = Frames::default();
            for (bytes, is_message) in bytes.chunks(write).zip(is_message.chunks(write)) {
                prop_assert_eq!(place.pass_sent(bytes), is_message.iter().filter(|it| **it).count());
            }
        }

        #[test]
        fn each_frame_is_counted_once_in_a_bounded_piece_wherever_the_reads_divide(
            frames in frames(),
            read in prop_oneof![1..12usize, 1..30_000usize],
        ) {
            let expected: usize = frames.iter().map(|one| Frames::default().pass_received(&frame(*one)).work).sum();
            let bytes: Vec<_> = [1; 24].into_iter().chain(frames.iter().copied().flat_map(frame)).collect();
            let (mut place, mut work, mut short) = (Frames::after_preface(24), 0, 0);
            for mut rest in bytes.chunks(read) {
                while !rest.is_empty() {
                    let piece = place.pass_received(rest);
                    prop_assert!(piece.length > 0 && piece.work < PIECE_WORK + block_work(600));
                    rest = &rest[piece.length..];
                    work += piece.work;
                    short += piece.short_data_frames;
                }
            }
            prop_assert_eq!(work, expected);
            prop_assert_eq!(short, frames.iter().filter(|one| one.0 == DATA).count());
        }
    }
}
