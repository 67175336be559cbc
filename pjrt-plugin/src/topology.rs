//! Descriptions of devices, which are enough to compile for them.

use ferrule_compiler_bridge::{Settings, open_topology, seal_topology};
use ferrule_hal::Error;
use ferrule_network::{Address, Network};
use ferrule_program::DeviceTarget;
use pjrt_sys::*;
use serde::{Deserialize, Serialize};

use crate::api::open_platform;
use crate::device::MEMORY_KINDS;
use crate::entry::{Handle, Shared, blob, bytes, destroy, give, lend, on, serve};
use crate::entry::{shared_list, text};
use crate::platform::{Platform, VERSION};
use crate::{error, named_value};

pub struct Topology {
    pub outline: Outline,
    pub settings: Settings,
    pub descriptions: Box<[Description]>,
    handles: Vec<Shared<*mut PJRT_DeviceDescription>>,
}

/// What a serialised topology holds.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub platform: String,
    pub target: DeviceTarget,
    /// For each process. Ids count on from one to the next.
    devices: Vec<u16>,
}

#[derive(Clone)]
pub struct Description {
    pub id: i32,
    pub address: Address,
    pub name: String,
    kind: String,
    representation: String,
}

impl Handle for PJRT_TopologyDescription {
    type Object = Topology;
}

impl Handle for PJRT_DeviceDescription {
    type Object = Description;
}

impl Topology {
    pub fn of(platform: Platform, network: Option<&Network>) -> Self {
        let target = platform.devices[0].target().clone();
        let own = [platform.devices.len()];
        let counts = network.map_or(&own[..], Network::device_counts);
        let devices = counts.iter().map(|&count| count as u16).collect();
        Self::new(Outline { platform: platform.name, target, devices }, platform.settings)
    }

    fn new(outline: Outline, settings: Settings) -> Self {
        let describe = |(address, id): (Address, i32)| Description {
            id,
            address,
            name: format!("{}:{id}", outline.platform),
            kind: outline.target.device.clone(),
            representation: format!("FerruleDevice({}, id={id})", outline.target.device),
        };
        let addresses = outline.devices.iter().enumerate().flat_map(|(process, &count)| {
            (0..count.into()).map(move |device| Address { process, device })
        });
        let descriptions: Box<[_]> = addresses.zip(0..).map(describe).collect();
        let handles = descriptions.iter().map(|description| Shared(lend(description))).collect();
        Self { outline, settings, descriptions, handles }
    }

    fn serialize(&self) -> Vec<u8> {
        let outline = postcard::to_stdvec(&self.outline).expect("plain data serialises");
        seal_topology(&self.outline.platform, outline)
    }
}

pub fn fill(api: &mut PJRT_Api) {
    serve(&mut api.PJRT_TopologyDescription_Create, |args| {
        // SAFETY: the client passes that many options.
        let options = unsafe { named_value::options(args.create_options, args.num_options) };
        open_platform(&options).map(|platform| args.topology = give(Topology::of(platform, None)))
    });
    destroy!(api.PJRT_TopologyDescription_Destroy, topology);
    on!(api.PJRT_TopologyDescription_PlatformName, topology, |topology, args| {
        (args.platform_name, args.platform_name_size) = text(&topology.outline.platform);
    });
    serve(&mut api.PJRT_TopologyDescription_PlatformVersion, |args| {
        (args.platform_version, args.platform_version_size) = text(&*VERSION);
    });
    on!(api.PJRT_TopologyDescription_GetDeviceDescriptions, topology, |topology, args| {
        (args.descriptions, args.num_descriptions) = shared_list(&topology.handles);
    });
    serve(&mut api.PJRT_TopologyDescription_Attributes, |args| {
        (args.attributes, args.num_attributes) = shared_list(&[])
    });
    serve(&mut api.PJRT_TopologyDescription_GetMemorySpaceKindIds, |args| {
        static IDS: [i32; MEMORY_KINDS.len()] = [0, 1, 2];
        (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = (IDS.as_ptr(), IDS.len());
    });
    // JAX's cache key holds this, so machines with other CPUs do not share entries.
    on!(api.PJRT_TopologyDescription_Fingerprint, topology, |topology, args| {
        args.fingerprint = xxhash_rust::xxh3::xxh3_64(&topology.serialize());
    });
    on!(api.PJRT_TopologyDescription_Serialize, topology, |topology, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_topology,
            args.serialized_topology_deleter,
        ) = blob(topology.serialize());
    });
    serve(&mut api.PJRT_TopologyDescription_Deserialize, |args| {
        // SAFETY: the client passes that many bytes.
        let bytes = unsafe { bytes(args.serialized_topology, args.serialized_topology_size) };
        let outline = postcard::from_bytes(&open_topology(bytes).map_err(error::from_compiler)?)
            .map_err(|error| Error::invalid(format!("the topology is malformed: {error}")))?;
        args.topology = give(Topology::new(outline, Settings::default()));
        Ok(())
    });

    on!(api.PJRT_DeviceDescription_Id, device_description, |device, args| args.id = device.id);
    on!(api.PJRT_DeviceDescription_ProcessIndex, device_description, |device, args| {
        args.process_index = device.address.process as i32;
    });
    serve(&mut api.PJRT_DeviceDescription_Attributes, |args| {
        (args.attributes, args.num_attributes) = shared_list(&[])
    });
    on!(api.PJRT_DeviceDescription_Kind, device_description, |device, args| {
        (args.device_kind, args.device_kind_size) = text(&device.kind);
    });
    on!(api.PJRT_DeviceDescription_DebugString, device_description, |device, args| {
        (args.debug_string, args.debug_string_size) = text(&device.name);
    });
    on!(api.PJRT_DeviceDescription_ToString, device_description, |device, args| {
        (args.to_string, args.to_string_size) = text(&device.representation);
    });
}
