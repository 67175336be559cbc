//! Which devices a loaded executable runs on.

use std::sync::{Arc, OnceLock};

use ferrule_compiler_bridge::{CompileOptions, DeviceAssignment};
use ferrule_hal::{Error, Result};
use ferrule_program::{ElementType, Program, TensorType};
use ferrule_runtime::{Lease, LoadedProgram, Meeting, Roster, Seat, Tensor};
use itertools::Itertools;
use pjrt_sys::*;

use crate::client::Client;
use crate::device::Device;
use crate::entry::{Shared, lend};
use crate::executable::Executable;

/// A program on one of this process's devices.
pub struct Member {
    pub device: Arc<Device>,
    pub program: LoadedProgram,
    /// Loaded by the first run under a profiler.
    traced: OnceLock<Result<LoadedProgram>>,
    number: usize,
    /// The last argument of a program that spans several devices.
    pub number_argument: Option<Tensor>,
}

/// All but `members` are empty for a portable executable, which is loaded on every device.
#[derive(Default)]
pub struct Assignment {
    pub members: Vec<Member>,
    pub handles: Vec<Shared<*mut PJRT_Device>>,
    pub logical_ids: Vec<PJRT_LogicalDeviceIds>,
    pub encoded: Vec<u8>,
    /// Of the devices in all processes.
    count: usize,
    roster: Option<Arc<Roster>>,
}

impl Member {
    /// The form of the member's program to run now.
    pub fn current(&self, program: &Program) -> Result<&LoadedProgram> {
        if !ferrule_runtime::trace::is_on() {
            return Ok(&self.program);
        }
        let line = format!("device {} kernels", self.device.description.id);
        // SAFETY: this build's compiler made the program.
        let load = || unsafe { self.device.runtime.load_with(program, Some(line.into())) };
        self.traced.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn new(device: &Arc<Device>, program: &Program, number: usize) -> Result<Self> {
        let upload = |_| {
            let (ty, bytes) = (TensorType::scalar(ElementType::I32), (number as i32).to_le_bytes());
            // SAFETY: the bytes are a value of the type.
            unsafe { device.runtime.upload(ty, bytes.as_ptr(), None, Lease::DuringCall) }
        };
        Ok(Self {
            device: device.clone(),
            // SAFETY: this build's compiler made the program.
            program: unsafe { device.runtime.load(program) }?,
            traced: OnceLock::new(),
            number,
            number_argument: program.signature.spread.as_ref().map(upload).transpose()?,
        })
    }
}

impl Assignment {
    pub fn new(client: &Client, executable: &Executable, options: &CompileOptions) -> Result<Self> {
        let ((replicas, partitions), program) = (executable.counts(), &executable.program);
        let count = replicas * partitions;
        let ids = match &options.device_assignment {
            _ if options.portable && count == 1 => {
                let members = client.own.iter().map(|device| Member::new(device, program, 0));
                return Ok(Self { members: members.try_collect()?, ..Self::default() });
            }
            Some(DeviceAssignment(ids)) => ids.concat(),
            None if count == 1 => {
                vec![client.own_device(options.device_ordinal.unwrap_or(0))?.description.id.into()]
            }
            None => (0..count as i64).collect(),
        };
        if ids.len() != count || !ids.iter().all_unique() {
            return Err(Error::invalid(format!("{ids:?} are not {count} different devices")));
        }
        let devices: Vec<_> = ids.iter().map(|&id| client.device(id)).try_collect()?;
        let own = devices.iter().zip(0..).filter(|(device, _)| device.is_addressable);
        let members: Vec<_> =
            own.map(|(device, number)| Member::new(device, program, number)).try_collect()?;
        let roster = |network| {
            let addresses = devices.iter().map(|device| device.description.address).collect();
            Arc::new(Roster { network, addresses })
        };
        let logical_id = |&Member { number, .. }: &Member| PJRT_LogicalDeviceIds {
            replica: (number % replicas) as i32,
            partition: (number / replicas) as i32,
        };
        Ok(Self {
            handles: members.iter().map(|member| Shared(lend(&*member.device))).collect(),
            logical_ids: members.iter().map(logical_id).collect(),
            encoded: DeviceAssignment(ids.chunks(replicas).map(Vec::from).collect()).encode(),
            roster: client.network.clone().filter(|_| members.len() < count).map(roster),
            count,
            members,
        })
    }

    /// The members that take part in a run, for which the client may name one device.
    pub fn taking_part(&self, device: *mut PJRT_Device) -> Result<&[Member]> {
        if device.is_null() && !self.handles.is_empty() {
            return Ok(&self.members);
        }
        match self.members.iter().find(|member| lend(&*member.device) == device) {
            Some(member) if member.program.meets_peers() && self.members.len() > 1 => {
                Err(Error::invalid("a program with collectives runs on all its devices at once"))
            }
            Some(member) => Ok(std::slice::from_ref(member)),
            None => Err(Error::invalid("the executable is not loaded on the device to run on")),
        }
    }

    /// A seat for each member in a new run, or none at all if they do not meet.
    pub fn seats(&self) -> Vec<Arc<Seat>> {
        if self.members.iter().take(1).all(|member| !member.program.meets_peers()) {
            return Vec::new();
        }
        let meeting = Meeting::new(self.count, self.roster.clone());
        self.members.iter().map(|member| meeting.seat(member.number)).collect()
    }
}
