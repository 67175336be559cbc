//! Parts on their way to or from the devices of other processes.

use std::sync::Arc;

use ferrule_hal::{HostBytes, Result};
use ferrule_network::{Address, Message, Network};

use super::meeting::Direction;
use super::part::Part;

/// Where the devices of a program are, when some are in other processes.
pub struct Roster {
    pub network: Arc<Network>,
    /// By device number.
    pub addresses: Vec<Address>,
}

impl Roster {
    pub(super) fn is_remote(&self, number: usize) -> bool {
        self.addresses[number].process != self.network.process()
    }

    /// A device with memory of its own goes through the host's.
    pub(super) fn post(&self, direction: Direction, [own, peer]: [usize; 2], part: Part) {
        let (is_send, bytes) = (direction == Direction::Send, part.span.bytes);
        let stage = || if is_send { part.download() } else { HostBytes::zeroed(bytes) };
        let mut staged = match part.host_pointer().is_none().then(stage).transpose() {
            Ok(staged) => staged,
            Err(error) => {
                self.network.close(&error);
                return part.fail(&error);
            }
        };
        let pointer = staged.as_deref_mut().map(<[u8]>::as_mut_ptr).or(part.host_pointer());
        let done = Box::new(move |result: Result<()>| {
            let received = staged.filter(|_| !is_send);
            if let Err(error) =
                result.and_then(|()| received.map_or(Ok(()), |data| part.upload(&data)))
            {
                part.fail(&error);
            }
        });
        let [from, to] = if is_send { [own, peer] } else { [peer, own] }.map(|n| self.addresses[n]);
        let address = pointer.map_or(0, <*mut u8>::expose_provenance);
        // SAFETY: the message holds the part, or the staged bytes, until it is done.
        unsafe { self.network.post(Message { from, to, address, bytes, done }) };
    }
}
