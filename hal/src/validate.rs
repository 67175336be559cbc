//! The checks that a recording passes before any driver sees it.

use ferrule_program::Slot;

use crate::{Command, Error, Event, QueueAffinity, Recording, Result, Source, Span};

/// A recording that meets the conditions in the documentation of [`Command`].
pub struct ValidRecording {
    recording: Recording,
    /// The least size of each entry of a binding table.
    binding_bytes: Vec<usize>,
}

impl Recording {
    /// `queues` are those that the device has.
    ///
    /// # Safety
    /// Each kernel and host function keeps within the slices and the scratch that its command
    /// gives it, and runs that overlap do not write to a direct buffer.
    pub unsafe fn validate(mut self, queues: QueueAffinity) -> Result<ValidRecording> {
        self.affinity = self.affinity.intersection(queues);
        require(!self.affinity.is_empty(), "the affinity names none of the device's queues")?;
        let mut binding_bytes = Vec::new();
        for slice in &self.slots {
            let end = slice.offset.saturating_add(slice.bytes);
            match slice.source {
                Source::Direct(ref buffer) => {
                    require(end <= buffer.span().bytes, "a slice reaches past its buffer")?;
                }
                Source::Indirect(index) => {
                    require(u32::try_from(index).is_ok(), "a binding index is too large")?;
                    binding_bytes.resize(binding_bytes.len().max(index + 1), 0);
                    binding_bytes[index] = end.max(binding_bytes[index]);
                }
            }
        }
        self.check_list(&self.commands, &mut Vec::new())?;
        Ok(ValidRecording { recording: self, binding_bytes })
    }

    fn check_list(&self, commands: &[Command], signalled: &mut Vec<Event>) -> Result<()> {
        let enclosing = signalled.len();
        commands.iter().try_for_each(|command| self.check(command, signalled))?;
        signalled.truncate(enclosing);
        Ok(())
    }

    fn check(&self, command: &Command, signalled: &mut Vec<Event>) -> Result<()> {
        match command {
            Command::Fill { target, pattern } => {
                require(
                    matches!(pattern.len(), 1 | 2 | 4 | 8),
                    "a pattern has 1, 2, 4 or 8 bytes",
                )?;
                let whole = self.bytes(*target)?.is_multiple_of(pattern.len());
                require(whole, "a fill is not a whole number of patterns")
            }
            Command::Copy { from: a, to: b } | Command::Swap(a, b) => {
                require(self.bytes(*a)? == self.bytes(*b)?, "a copy or a swap has two sizes")
            }
            Command::Dispatch(dispatch) => {
                require(dispatch.kernel < dispatch.executable.kernel_count(), "no such kernel")?;
                let grid: u128 = dispatch.workgroups.map(u128::from).iter().product();
                require(u64::try_from(grid).is_ok(), "a grid has too many workgroups")?;
                dispatch.bindings.iter().try_for_each(|binding| self.bytes(binding.slot).map(drop))
            }
            Command::Host { arguments, .. } => {
                arguments.iter().try_for_each(|slot| self.bytes(*slot).map(drop))
            }
            Command::Barrier => Ok(()),
            Command::SignalEvent(event) => {
                signalled.push(*event);
                require(event.affinity.contains(self.affinity), "an event's affinity lacks a queue")
            }
            Command::WaitEvent(event) => {
                require(signalled.contains(event), "an event is awaited before it is signalled")
            }
            Command::Repeat { body, .. } => self.check_list(body, signalled),
            Command::While { condition, predicate, body } => {
                require(self.bytes(*predicate)? >= 1, "a loop's predicate is empty")?;
                self.check_list(condition, signalled)?;
                self.check_list(body, signalled)
            }
            Command::Case { index, branches } => {
                require(self.bytes(*index)? >= size_of::<i32>(), "a case's index is too short")?;
                require(!branches.is_empty(), "a case has no branch")?;
                branches.iter().try_for_each(|branch| self.check_list(branch, signalled))
            }
        }
    }

    fn bytes(&self, slot: Slot) -> Result<usize> {
        require((slot.0 as usize) < self.slots.len(), "no such slot")?;
        Ok(self.slots[slot.0 as usize].bytes)
    }
}

impl ValidRecording {
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Hands the commands over to a driver; the slots stay, and keep the direct buffers alive.
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.recording.commands)
    }

    /// Whether every indirect slice lies within its entry of `bindings`.
    pub fn check_bindings(&self, bindings: &[Span]) -> Result<()> {
        let fits = bindings.len() >= self.binding_bytes.len()
            && bindings.iter().zip(&self.binding_bytes).all(|(span, least)| span.bytes >= *least);
        require(fits, "a binding is missing or too small")
    }
}

fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(format!("invalid command buffer: {fault}"))) }
}
