//! The few fields of `CompileOptionsProto` that matter, `DeviceAssignmentProto` and `OpSharding`.

use ferrule_program::Placement;
use prost::Message;

use crate::Error;
use crate::error::{ensure, invalid};
use crate::hlo::proto::Shape;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    pub replicas: usize,
    pub partitions: usize,
    /// The device to run on, where there is no assignment.
    pub device_ordinal: Option<usize>,
    pub device_assignment: Option<DeviceAssignment>,
    /// Whether the caller names a device at each run.
    pub portable: bool,
    /// Whether the program takes its arguments as one tuple.
    pub tupled_arguments: bool,
    pub layouts: EntryLayouts,
    /// Which parameters without a sharding may be given any. One entry stands for all.
    pub free_parameters: Vec<bool>,
    pub free_results: Vec<bool>,
}

/// The layouts of an HLO program's parameters and result. StableHLO carries its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EntryLayouts {
    pub(crate) parameters: Vec<Shape>,
    pub(crate) result: Option<Shape>,
}

/// Device ids, by partition and then by replica.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceAssignment(pub Vec<Vec<i64>>);

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            replicas: 1,
            partitions: 1,
            device_ordinal: None,
            device_assignment: None,
            portable: false,
            tupled_arguments: false,
            layouts: EntryLayouts::default(),
            free_parameters: Vec::new(),
            free_results: Vec::new(),
        }
    }
}

impl CompileOptions {
    /// Reads a serialised `CompileOptionsProto`. No bytes at all give the defaults.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let options = CompileOptionsProto::decode(bytes)
            .map_err(|error| invalid!("the compile options are malformed: {error}"))?;
        let Some(build) = options.build else {
            return Ok(Self {
                portable: options.portable,
                tupled_arguments: options.tupled_arguments,
                layouts: EntryLayouts { parameters: options.parameter_layouts, result: None },
                ..Self::default()
            });
        };
        // An absent count reads as zero.
        let count = |count: i64, what| match usize::try_from(count) {
            Ok(count) => Ok(count.max(1)),
            Err(_) => Err(invalid!("the compile options ask for {count} {what}")),
        };
        let replicas = count(build.replicas, "replicas")?;
        let partitions = count(build.partitions, "partitions")?;
        let device_assignment = build.device_assignment.map(|assignment| {
            DeviceAssignment(assignment.computations.into_iter().map(|c| c.devices).collect())
        });
        if let Some(DeviceAssignment(ids)) = &device_assignment {
            ensure!(
                ids.len() == partitions && ids.iter().all(|ids| ids.len() == replicas),
                "the device assignment {ids:?} is not for {partitions} partitions of {replicas} \
                 replicas"
            );
        }
        Ok(Self {
            replicas,
            partitions,
            device_ordinal: build.device_ordinal.try_into().ok(),
            device_assignment,
            portable: options.portable,
            tupled_arguments: options.tupled_arguments,
            layouts: EntryLayouts {
                parameters: options.parameter_layouts,
                result: build.result_layout,
            },
            free_parameters: build.free_parameters,
            free_results: build.free_results,
        })
    }
}

impl DeviceAssignment {
    /// A serialised `DeviceAssignmentProto`.
    pub fn encode(&self) -> Vec<u8> {
        DeviceAssignmentProto {
            replica_count: self.0.first().map_or(0, Vec::len) as i32,
            computation_count: self.0.len() as i32,
            computations: self.0.iter().map(|ids| Computation { devices: ids.clone() }).collect(),
        }
        .encode_to_vec()
    }
}

/// A serialised `OpSharding`.
pub fn encode_sharding(Placement { tiles, holders }: &Placement) -> Vec<u8> {
    const TILED: i32 = 3;
    let copies = holders.len() / tiles.iter().product::<usize>();
    if copies == holders.len() {
        return ShardingProto::default().encode_to_vec();
    }
    let has_copies = copies > 1;
    let tiles = tiles.iter().chain(has_copies.then_some(&copies)).map(|&n| n as i64).collect();
    let devices = holders.iter().map(|&device| device.into()).collect();
    ShardingProto { kind: TILED, tiles, devices, has_copies }.encode_to_vec()
}

#[derive(Message)]
struct ShardingProto {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tiles: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    /// Whether the last of `tiles` counts the copies of each tile.
    #[prost(bool, tag = "6")]
    has_copies: bool,
}

#[derive(Message)]
struct CompileOptionsProto {
    #[prost(message, repeated, tag = "1")]
    parameter_layouts: Vec<Shape>,
    #[prost(bool, tag = "2")]
    tupled_arguments: bool,
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptionsProto>,
    #[prost(bool, tag = "4")]
    portable: bool,
}

#[derive(Message)]
struct BuildOptionsProto {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(message, optional, tag = "2")]
    result_layout: Option<Shape>,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    device_assignment: Option<DeviceAssignmentProto>,
    #[prost(bool, repeated, tag = "12")]
    free_results: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    free_parameters: Vec<bool>,
}

#[derive(Message)]
struct DeviceAssignmentProto {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    computation_count: i32,
    #[prost(message, repeated, tag = "3")]
    computations: Vec<Computation>,
}

#[derive(Message)]
struct Computation {
    #[prost(int64, repeated, tag = "1")]
    devices: Vec<i64>,
}
