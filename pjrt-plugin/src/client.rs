//! Clients, each with the devices of one driver.

use std::sync::Arc;

use ferrule_hal::{Error, Result};
use ferrule_network::Network;
use pjrt_sys::*;

use crate::api::open_platform;
use crate::device::Device;
use crate::entry::{Handle, Shared, destroy, give, lend, on, serve, shared_list, text};
use crate::platform::{Platform, VERSION};
use crate::topology::{Description, Topology};
use crate::{named_value, processes};

pub struct Client {
    pub topology: Topology,
    /// In the order of their ids, from zero.
    devices: Vec<Arc<Device>>,
    /// Those of this process.
    pub own: Vec<Arc<Device>>,
    /// Present if there are other processes.
    pub network: Option<Arc<Network>>,
    device_handles: Vec<Shared<*mut PJRT_Device>>,
    own_handles: Vec<Shared<*mut PJRT_Device>>,
    memory_handles: Vec<Shared<*mut PJRT_Memory>>,
}

impl Handle for PJRT_Client {
    type Object = Client;
}

impl Client {
    fn new(platform: Platform, network: Option<Arc<Network>>) -> Self {
        let opened: Vec<_> =
            platform.devices.iter().cloned().map(ferrule_runtime::Device::new).collect();
        let topology = Topology::of(platform, network.as_deref());
        let process = network.as_deref().map_or(0, Network::process);
        let open = |description: &Description| {
            let is_own = description.address.process == process;
            let runtime = &opened[if is_own { description.address.device } else { 0 }];
            Device::new(description.clone(), runtime.clone(), is_own)
        };
        let devices: Vec<_> = topology.descriptions.iter().map(open).collect();
        let own: Vec<_> = devices.iter().filter(|device| device.is_addressable).cloned().collect();
        let handles =
            |devices: &[Arc<Device>]| devices.iter().map(|d| Shared(lend(&**d))).collect();
        Self {
            device_handles: handles(&devices),
            own_handles: handles(&own),
            memory_handles: own.iter().flat_map(|device| device.memory_handles).collect(),
            devices,
            own,
            network,
            topology,
        }
    }

    /// One of this process's devices.
    pub fn own_device(&self, ordinal: usize) -> Result<&Arc<Device>> {
        self.own.get(ordinal).ok_or_else(|| {
            Error::invalid(format!("there is no device {ordinal} among {}", self.own.len()))
        })
    }

    pub fn device(&self, id: i64) -> Result<&Arc<Device>> {
        usize::try_from(id).ok().and_then(|id| self.devices.get(id)).ok_or_else(|| {
            Error::invalid(format!("there is no device {id} among {}", self.devices.len()))
        })
    }
}

pub fn fill(api: &mut PJRT_Api) {
    serve(&mut api.PJRT_Client_Create, |args| {
        // SAFETY: the client passes that many options.
        let options = unsafe { named_value::options(args.create_options, args.num_options) };
        let platform = open_platform(&options)?;
        let network = processes::join(&platform, args);
        network.map(|network| args.client = give(Client::new(platform, network)))
    });
    destroy!(api.PJRT_Client_Destroy, client);
    on!(api.PJRT_Client_PlatformName, client, |client, args| {
        (args.platform_name, args.platform_name_size) = text(&client.topology.outline.platform);
    });
    serve(&mut api.PJRT_Client_PlatformVersion, |args| {
        (args.platform_version, args.platform_version_size) = text(&*VERSION);
    });
    on!(api.PJRT_Client_ProcessIndex, client, |client, args| {
        args.process_index = client.own[0].description.address.process as i32;
    });
    on!(api.PJRT_Client_TopologyDescription, client, |client, args| args.topology =
        lend(&client.topology));
    on!(api.PJRT_Client_Devices, client, |client, args| {
        (args.devices, args.num_devices) = shared_list(&client.device_handles);
    });
    on!(api.PJRT_Client_AddressableDevices, client, |client, args| {
        (args.addressable_devices, args.num_addressable_devices) = shared_list(&client.own_handles);
    });
    on!(api.PJRT_Client_AddressableMemories, client, |client, args| {
        (args.addressable_memories, args.num_addressable_memories) =
            shared_list(&client.memory_handles);
    });
    on!(api.PJRT_Client_LookupDevice, client, |client, args| {
        client.device(args.id.into()).map(|device| args.device = lend(&**device))
    });
    on!(api.PJRT_Client_LookupAddressableDevice, client, |client, args| {
        let device = client.own_device(args.local_hardware_id as usize);
        device.map(|device| args.addressable_device = lend(&**device))
    });
    on!(api.PJRT_Client_DefaultDeviceAssignment, client, |client, args| {
        let count = i64::from(args.num_replicas) * i64::from(args.num_partitions);
        client.device(count - 1)?;
        if args.default_assignment_size < count as usize {
            return Err(Error::invalid(format!("the assignment has no room for {count} devices")));
        }
        for id in 0..count as usize {
            // SAFETY: the client's array has that much room.
            unsafe { args.default_assignment.add(id).write(id as i32) };
        }
        Ok(())
    });
}
