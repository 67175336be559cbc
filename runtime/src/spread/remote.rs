//! Parts on their way to or from the devices of other processes.

use std::sync::Arc;

use ferrule_hal::{HostBytes, Result, Span};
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

    /// Sends and receives one device's parts of a collective.
    pub(super) fn post(&self, own: usize, parts: impl Iterator<Item = (Direction, usize, Part)>) {
        let batch =
            parts.filter_map(|(direction, peer, part)| self.message(direction, [own, peer], part));
        // SAFETY: each message holds its part, or the staged bytes, until it is done.
        unsafe { self.network.post(batch.collect()) };
    }

    /// A device whose memory the network cannot reach goes through the host's.
    fn message(
        &self,
        direction: Direction,
        [own, peer]: [usize; 2],
        part: Part,
    ) -> Option<Message> {
        let (is_send, bytes) = (direction == Direction::Send, part.span.bytes);
        let is_direct = self.network.has_links() || part.host_pointer().is_some();
        let stage = || if is_send { part.download() } else { HostBytes::zeroed(bytes) };
        let staged = (!is_direct).then(stage).transpose().inspect_err(|error| {
            self.network.close(error);
            part.fail(error);
        });
        let mut staged = staged.ok()?;
        let in_host =
            |data: &mut [u8]| Span { address: data.as_mut_ptr().expose_provenance() as u64, bytes };
        let span = staged.as_deref_mut().map_or(part.span, in_host);
        let done = Box::new(move |result: Result<()>| {
            let received = staged.filter(|_| !is_send);
            let stored = result.and_then(|()| received.map_or(Ok(()), |data| part.upload(&data)));
            stored.unwrap_or_else(|error| part.fail(&error));
        });
        let [from, to] = if is_send { [own, peer] } else { [peer, own] }.map(|n| self.addresses[n]);
        Some(Message { from, to, span, done })
    }
}
