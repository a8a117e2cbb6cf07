//! What the HTTP/2 library reads from a connection, a client's or a backend's.
//!
//! The library works through all the frames that it has read without a pause, and one read can hold thousands. So it
//! gets them in pieces, each only if the turn has room.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::http2::Frames;
use evenkeel_runtime::{count_work, poll_operation, poll_own_turn};
use tokio::io::{AsyncRead, ReadBuf};

use super::Bodies;
use crate::net::Stream;

/// So many may wait in the library, each with a read buffer of its own.
const MAX_SHORT_FRAMES: usize = 32;

pub(crate) struct Intake {
    frames: Frames,
    bodies: Rc<Bodies>,
    /// Since the bodies were last compacted.
    short_frames: usize,
}

impl Intake {
    /// For the library's own limit on short frames, past which it ends the connection with everyone's streams on it.
    /// Compacting bounds their memory instead.
    pub(crate) const DATA_FRAME_BUDGET: usize = usize::MAX;

    pub(crate) fn new(frames: Frames, bodies: Rc<Bodies>) -> Self {
        Self { frames, bodies, short_frames: 0 }
    }

    /// Returns the work that it has counted for what it has read.
    pub(crate) fn poll_read(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        if self.frames.is_block_continued() {
            ready!(poll_own_turn(cx));
        }
        // The library has dealt with all that it was given, and holds no lock while it reads.
        if self.short_frames >= MAX_SHORT_FRAMES {
            self.short_frames = 0;
            self.bodies.compact();
        }
        let piece = if stream.unread.is_empty() {
            let start = buffer.filled().len();
            ready!(Pin::new(&mut stream.transport).poll_read(cx, buffer))?;
            let read = &buffer.filled()[start..];
            let piece = self.frames.pass_received(read);
            if piece.length < read.len() {
                stream.unread.extend_from_slice(&read[piece.length..]);
                buffer.set_filled(start + piece.length);
            }
            piece
        } else {
            // As an operation it looks at the clock too. The count cannot know how far a header block expands.
            ready!(poll_operation(cx, |_| Poll::Ready(())));
            let piece = self.frames.pass_received(&stream.unread[..stream.unread.len().min(buffer.remaining())]);
            buffer.put_slice(&stream.unread[..piece.length]);
            stream.unread.advance(piece.length);
            piece
        };
        self.short_frames += piece.short_data_frames;
        count_work(piece.work);
        Poll::Ready(Ok(piece.work))
    }
}
