//! Data on its way between a running program and the client's callbacks.

use std::ffi::c_void;
use std::ptr;
use std::sync::mpsc;

use ferrule_hal::{Error, Result};
use ferrule_program::{ElementType, HostAttribute};
use ferrule_runtime::{Event, HostOperand, HostResult};
use parking_lot::Mutex;
use pjrt_sys::*;

use crate::entry::{Handle, Shared, array, destroy, give, on, serve};
use crate::error;

/// The custom call that sends all its operands and then receives all its results.
pub const TARGET: &str = "ferrule.callback";

pub fn first_channel(attributes: &[(String, HostAttribute)]) -> Result<i64> {
    let channel = attributes.iter().find_map(|(name, value)| match value {
        HostAttribute::Scalar(_, bytes) if name == "first_channel" => bytes[..].try_into().ok(),
        _ => None,
    });
    let missing = || Error::invalid(format!("{TARGET} needs a 64-bit first_channel"));
    channel.map(i64::from_le_bytes).ok_or_else(missing)
}

/// The callbacks that the client passed for one run.
pub struct Channels {
    sends: Shared<Vec<PJRT_SendCallbackInfo>>,
    receives: Shared<Vec<PJRT_RecvCallbackInfo>>,
    /// The client gathers a callback's operands in one place, so exchanges take turns.
    turn: Mutex<()>,
}

impl Channels {
    /// For the run on the device that is `index` in the call.
    ///
    /// # Safety
    /// The options are valid, and their callbacks stay so while the channels are used.
    pub unsafe fn new(options: &PJRT_ExecuteOptions, index: usize) -> Self {
        unsafe fn of_device<T: Copy>(
            lists: *mut *mut T,
            index: usize,
            count: usize,
        ) -> Shared<Vec<T>> {
            // SAFETY: if there are callbacks at all, each device has that many.
            let own = (count > 0).then(|| unsafe { array(*lists.add(index), count) });
            Shared(own.unwrap_or_default().to_vec())
        }
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                sends: of_device(options.send_callbacks, index, options.num_send_ops),
                receives: of_device(options.recv_callbacks, index, options.num_recv_ops),
                turn: Mutex::new(()),
            }
        }
    }

    /// Sends the operands and receives the results, on consecutive channels. Tokens stay behind.
    pub fn exchange(
        &self,
        first_channel: i64,
        operands: &[HostOperand<'_>],
        results: &mut [HostResult<'_>],
    ) -> Result<()> {
        let _turn = self.turn.lock();
        let mut channels = first_channel..;
        let operands = operands.iter().filter(|operand| operand.ty.element != ElementType::Token);
        for (operand, channel) in operands.zip(&mut channels) {
            self.send(channel, operand.data)?;
        }
        let results = results.iter_mut().filter(|result| result.ty.element != ElementType::Token);
        results.zip(channels).try_for_each(|(result, channel)| self.receive(channel, result.data))
    }

    fn send(&self, channel: i64, data: &[u8]) -> Result<()> {
        unsafe extern "C" fn delete(_: *mut c_void, owner: *mut c_void) {
            // SAFETY: the client returns the owner that is made below, once.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
        }
        let info = self.sends.0.iter().find(|info| info.channel_id == channel);
        let Some(&PJRT_SendCallbackInfo { send_callback: Some(send), user_arg, .. }) = info else {
            return Err(unbound(channel));
        };
        // The client may keep the chunk for longer than the program keeps the operand.
        let mut copy = data.to_vec();
        let mut chunk = PJRT_Chunk {
            data: copy.as_mut_ptr().cast(),
            size: copy.len(),
            deleter: Some(delete),
            deleter_arg: Box::into_raw(Box::new(copy)).cast(),
        };
        let mut create_error: PJRT_CallbackError = Some(error::create);
        // SAFETY: the callback is valid during the run, and makes errors only with `create_error`.
        unsafe { error::import(send(&mut chunk, &mut create_error, data.len(), true, user_arg)) }
    }

    fn receive(&self, channel: i64, data: &mut [u8]) -> Result<()> {
        let info = self.receives.0.iter().find(|info| info.channel_id == channel);
        let Some(&PJRT_RecvCallbackInfo { recv_callback: Some(receive), user_arg, .. }) = info
        else {
            return Err(unbound(channel));
        };
        let (sender, chunks) = mpsc::channel();
        let stream = Stream { total: data.len(), current: Mutex::new(0), sender };
        // SAFETY: the callback is valid during the run, and takes the stream over.
        unsafe { receive(give(stream), user_arg) };
        let mut rest = data;
        while !rest.is_empty() {
            let chunk: Chunk = chunks.recv().map_err(|_| {
                Error::invalid(format!("channel {channel} ended {} bytes early", rest.len()))
            })?;
            let (filled, later) = rest.split_at_mut(chunk.bytes().len());
            filled.copy_from_slice(chunk.bytes());
            rest = later;
        }
        Ok(())
    }
}

fn unbound(channel: i64) -> Error {
    Error::invalid(format!("the client gave no callback for channel {channel}"))
}

/// The client's data, which is ours to delete.
struct Chunk(Shared<PJRT_Chunk>);

impl Chunk {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the data is valid until its deleter is called.
        unsafe { array(self.0.0.data.cast(), self.0.0.size) }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let PJRT_Chunk { data, deleter, deleter_arg, .. } = self.0.0;
        if let Some(deleter) = deleter {
            // SAFETY: the client's deleter takes these, once.
            unsafe { deleter(data, deleter_arg) };
        }
    }
}

/// Takes one result from the client, in chunks, on any thread.
pub struct Stream {
    total: usize,
    current: Mutex<usize>,
    sender: mpsc::Sender<Chunk>,
}

impl Handle for PJRT_CopyToDeviceStream {
    type Object = Stream;
}

impl Stream {
    fn add(&self, chunk: Chunk) -> Result<()> {
        let (mut current, size) = (self.current.lock(), chunk.bytes().len());
        if size > self.total - *current {
            return Err(Error::invalid(format!(
                "a chunk overruns a result of {} bytes",
                self.total
            )));
        }
        *current += size;
        // Only an empty chunk can find the run gone.
        self.sender.send(chunk).ok();
        Ok(())
    }
}

pub fn fill(api: &mut PJRT_Api) {
    destroy!(api.PJRT_CopyToDeviceStream_Destroy, stream);
    on!(api.PJRT_CopyToDeviceStream_AddChunk, stream, |stream, args| {
        // SAFETY: the client hands over a valid chunk.
        let chunk = Chunk(Shared(unsafe { ptr::read(args.chunk) }));
        args.transfer_complete = give(Event::settled(stream.add(chunk)));
    });
    on!(api.PJRT_CopyToDeviceStream_TotalBytes, stream, |stream, args| args.total_bytes =
        stream.total as i64);
    on!(api.PJRT_CopyToDeviceStream_CurrentBytes, stream, |stream, args| args.current_bytes =
        *stream.current.lock() as i64);
    serve(&mut api.PJRT_CopyToDeviceStream_GranuleSize, |args| args.granule_size_in_bytes = 1);
}
