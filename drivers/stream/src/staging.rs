//! Copies to and from the host, through pinned memory.
//!
//! A large copy goes in pieces, so that the host moves one while the GPU moves another.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_hal::Result;
use parking_lot::Mutex;

use crate::api::{Task, release};
use crate::context::{Context, Lane, Mark};

const SMALL_BYTES: usize = 64 << 10;
const LARGE_BYTES: usize = 2 << 20;

/// How many pieces of one download are on their way at once.
const DOWNLOAD_DEPTH: usize = 3;

pub struct Staging {
    pub context: Arc<Context>,
    small: Shelf,
    large: Shelf,
    /// The end of the latest upload, until it is seen to be over.
    upload: Mutex<Option<Arc<Mark>>>,
}

impl Staging {
    pub fn new(context: Arc<Context>) -> Self {
        let shelf = |bytes, most| Shelf { bytes, most, pieces: Mutex::default() };
        let (small, large) = (shelf(SMALL_BYTES, 64), shelf(LARGE_BYTES, 8));
        Self { context, small, large, upload: Mutex::default() }
    }

    fn shelf(&self, bytes: usize) -> &Shelf {
        if bytes <= SMALL_BYTES { &self.small } else { &self.large }
    }

    /// The end of all uploads so far, if they may still be on their way.
    pub fn uploads(&self) -> Option<Arc<Mark>> {
        let mut upload = self.upload.lock();
        upload.take_if(|mark| mark.poll().is_some());
        upload.clone()
    }

    pub fn finish_uploads(&self) -> Result<()> {
        self.uploads().map_or(Ok(()), |mark| mark.wait())
    }

    pub fn follow_uploads(&self, lane: Lane) -> Result<()> {
        self.uploads().map_or(Ok(()), |mark| self.context.follow(lane, &mark))
    }

    /// # Safety
    /// As for [`ferrule_gpu::Backend::write`].
    pub unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        let shelf = self.shelf(data.len());
        for (part, to) in data.chunks(shelf.bytes).zip((to..).step_by(shelf.bytes)) {
            let piece = shelf.take(&self.context)?;
            // SAFETY: the piece is this large, and no copy uses it.
            unsafe { piece.pointer().copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            // Under the lock, the latest mark is also the last in the stream.
            let mut upload = self.upload.lock();
            // SAFETY: the caller vouches for the target, and the shelf keeps the piece.
            let mark = unsafe { self.copy(Lane::Upload, piece.address, to, part.len()) }?;
            shelf.put(piece, Some(upload.insert(Arc::new(mark)).clone()));
        }
        Ok(())
    }

    /// Reads behind what the lane holds already.
    ///
    /// # Safety
    /// The memory is allocated, and nothing writes it after that.
    pub unsafe fn read(&self, lane: Lane, from: u64, data: &mut [u8]) -> Result<()> {
        self.follow_uploads(lane)?;
        let shelf = self.shelf(data.len());
        let collect = |(piece, mark, part): (Piece, Mark, &mut [u8])| {
            mark.wait()?;
            // SAFETY: the copy into the piece has ended.
            unsafe { piece.pointer().copy_to_nonoverlapping(part.as_mut_ptr(), part.len()) };
            shelf.put(piece, None);
            Ok(())
        };
        let mut pending = VecDeque::new();
        let mut parts = data.chunks_mut(shelf.bytes).zip((from..).step_by(shelf.bytes));
        let sent = parts.try_for_each(|(part, from)| {
            let piece = shelf.take(&self.context)?;
            // SAFETY: the caller vouches for the source, and the piece is kept until the mark.
            let mark = unsafe { self.copy(lane, from, piece.address, part.len()) }?;
            pending.push_back((piece, mark, part));
            let is_full = pending.len() == DOWNLOAD_DEPTH;
            pending.pop_front_if(|_| is_full).map_or(Ok(()), collect)
        });
        pending.into_iter().map(collect).fold(sent, Result::and)
    }

    /// # Safety
    /// Both sides stay allocated until the mark.
    pub unsafe fn copy(&self, lane: Lane, from: u64, to: u64, bytes: usize) -> Result<Mark> {
        let stream = self.context.stream(lane)?;
        // SAFETY: the caller's promise.
        unsafe { self.context.gpu.enqueue(stream, &Task::Copy { from, to, bytes }) }?;
        self.context.mark(lane)
    }
}

/// Pieces of one size. Pinning is slow and unpinning waits for the device, so they are all kept.
struct Shelf {
    bytes: usize,
    /// With this many on their way, an upload waits for one.
    most: usize,
    /// With the end of the upload that reads each, earliest first.
    pieces: Mutex<VecDeque<(Piece, Option<Arc<Mark>>)>>,
}

impl Shelf {
    fn take(&self, context: &Arc<Context>) -> Result<Piece> {
        let mut pieces = self.pieces.lock();
        let is_full = pieces.len() >= self.most;
        let is_free = |mark: &Option<Arc<Mark>>| mark.as_ref().is_none_or(|m| m.poll().is_some());
        let taken = pieces.pop_front_if(|(_, mark)| is_full || is_free(mark));
        drop(pieces);
        let Some((piece, mark)) = taken else {
            let address = context.gpu.allocate_pinned(self.bytes)?;
            return Ok(Piece { context: context.clone(), address });
        };
        mark.map_or(Ok(()), |mark| mark.wait()).map(|()| piece)
    }

    fn put(&self, piece: Piece, upload: Option<Arc<Mark>>) {
        match upload {
            Some(_) => self.pieces.lock().push_back((piece, upload)),
            None => self.pieces.lock().push_front((piece, None)),
        }
    }
}

struct Piece {
    context: Arc<Context>,
    address: u64,
}

impl Piece {
    fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: the call waits for any copy that uses the memory.
        release(|| unsafe { self.context.gpu.free_pinned(self.address) });
    }
}
