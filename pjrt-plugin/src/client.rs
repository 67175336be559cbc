//! Clients, each with the devices of one driver.

use std::sync::Arc;

use ferrule_hal::{Error, Result};
use pjrt_sys::*;

use crate::api::open_platform;
use crate::device::Device;
use crate::entry::{Handle, Shared, destroy, give, lend, on, serve, shared_list, text};
use crate::named_value;
use crate::platform::{Platform, VERSION};
use crate::topology::Topology;

pub struct Client {
    pub topology: Topology,
    /// In the order of their ids, from zero.
    pub devices: Vec<Arc<Device>>,
    device_handles: Vec<Shared<*mut PJRT_Device>>,
    memory_handles: Vec<Shared<*mut PJRT_Memory>>,
}

impl Handle for PJRT_Client {
    type Object = Client;
}

impl Client {
    fn new(platform: Platform) -> Self {
        let opened = platform.devices.clone().into_iter().map(ferrule_runtime::Device::new);
        let topology = Topology::of(platform);
        let descriptions = topology.descriptions.iter().cloned();
        let devices: Vec<_> = descriptions.zip(opened).map(|(d, r)| Device::new(d, r)).collect();
        Self {
            device_handles: devices.iter().map(|device| Shared(lend(&**device))).collect(),
            memory_handles: devices.iter().flat_map(|device| device.memory_handles).collect(),
            devices,
            topology,
        }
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
        open_platform(&options).map(|platform| args.client = give(Client::new(platform)))
    });
    destroy!(api.PJRT_Client_Destroy, client);
    on!(api.PJRT_Client_PlatformName, client, |client, args| {
        (args.platform_name, args.platform_name_size) = text(&client.topology.outline.platform);
    });
    serve(&mut api.PJRT_Client_PlatformVersion, |args| {
        (args.platform_version, args.platform_version_size) = text(&*VERSION);
    });
    serve(&mut api.PJRT_Client_ProcessIndex, |args| args.process_index = 0);
    serve(&mut api.PJRT_Client_UpdateGlobalProcessInfo, |_| {});
    on!(api.PJRT_Client_TopologyDescription, client, |client, args| args.topology =
        lend(&client.topology));
    on!(api.PJRT_Client_Devices, client, |client, args| {
        (args.devices, args.num_devices) = shared_list(&client.device_handles);
    });
    on!(api.PJRT_Client_AddressableDevices, client, |client, args| {
        (args.addressable_devices, args.num_addressable_devices) =
            shared_list(&client.device_handles);
    });
    on!(api.PJRT_Client_AddressableMemories, client, |client, args| {
        (args.addressable_memories, args.num_addressable_memories) =
            shared_list(&client.memory_handles);
    });
    on!(api.PJRT_Client_LookupDevice, client, |client, args| {
        client.device(args.id.into()).map(|device| args.device = lend(&**device))
    });
    on!(api.PJRT_Client_LookupAddressableDevice, client, |client, args| {
        let device = client.device(args.local_hardware_id.into());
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
