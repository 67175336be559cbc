//! Programs that run on several devices at once: where their arrays lie, and how the devices
//! exchange data.
//!
//! Every device runs the same program, and is known in it by a number that counts from zero.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Dims, TensorType};

/// The program's last parameter is not the client's: it is an `i32` scalar, the device's number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub devices: usize,
    /// Whether the client counts the devices as replicas, which share no array, or as partitions.
    pub are_replicas: bool,
    pub parameters: Vec<Placement>,
    pub results: Vec<Placement>,
}

/// How one of the client's arrays is cut into equal tiles, of which each device holds one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// How many there are along each axis.
    pub tiles: Dims,
    /// The devices that hold each tile, the tiles in row-major order.
    pub holders: Vec<u32>,
}

/// Lists of devices, all of one length, in which each device stands once.
pub type Groups = Arc<[Vec<u32>]>;

/// A movement of bytes from one operand to one result, which are each a row of equal *parts*.
/// Kernels do all arithmetic, so this is all that a runtime or a network needs to offer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Collective {
    /// Part `k` of the result is the operand of the group's member `k`.
    AllGather(Groups),
    /// Part `k` of member `j`'s result is part `j` of member `k`'s operand.
    AllToAll(Groups),
    /// Each device's result is the operand of the device that is listed for it.
    Permute(Arc<[u32]>),
}

/// One part on its way to or from another device, or the device itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub peer: usize,
    pub part: usize,
}

impl Collective {
    /// Whether it is as described, for that many devices and for an operand and a result.
    pub(crate) fn fits(&self, devices: usize, types: [&TensorType; 2]) -> bool {
        let part_bytes = |side: usize| {
            let (bytes, parts) = (types[side].checked_bytes()?, self.parts()[side]);
            bytes.is_multiple_of(parts).then(|| bytes / parts)
        };
        self.names_each_device(devices) && part_bytes(0).is_some() && part_bytes(0) == part_bytes(1)
    }

    fn names_each_device(&self, devices: usize) -> bool {
        match self {
            Self::AllGather(groups) | Self::AllToAll(groups) => {
                let mut members = groups.concat();
                members.sort_unstable();
                devices > 0
                    && members.into_iter().eq(0..devices as u32)
                    && groups
                        .iter()
                        .all(|group| !group.is_empty() && group.len() == groups[0].len())
            }
            Self::Permute(sources) => {
                sources.len() == devices
                    && sources.iter().all(|&source| (source as usize) < devices)
            }
        }
    }

    /// How many parts the operand has, and how many the result.
    pub fn parts(&self) -> [usize; 2] {
        match self {
            Self::AllGather(groups) => [1, groups[0].len()],
            Self::AllToAll(groups) => [groups[0].len(); 2],
            Self::Permute(_) => [1, 1],
        }
    }

    /// Where the parts of a device's operand go.
    pub fn sends(&self, device: usize) -> Vec<Route> {
        match self {
            Self::AllGather(groups) => {
                members(groups, device).map(|route| Route { part: 0, ..route }).collect()
            }
            Self::AllToAll(groups) => members(groups, device).collect(),
            Self::Permute(sources) => {
                let takers = (0..sources.len()).filter(|&peer| sources[peer] as usize == device);
                takers.map(|peer| Route { peer, part: 0 }).collect()
            }
        }
    }

    /// Where the parts of a device's result come from.
    pub fn receives(&self, device: usize) -> Vec<Route> {
        match self {
            Self::AllGather(groups) | Self::AllToAll(groups) => members(groups, device).collect(),
            Self::Permute(sources) => vec![Route { peer: sources[device] as usize, part: 0 }],
        }
    }
}

fn members(groups: &Groups, device: usize) -> impl Iterator<Item = Route> {
    let group = groups.iter().find(|group| group.contains(&(device as u32)));
    group.into_iter().flatten().zip(0..).map(|(&peer, part)| Route { peer: peer as usize, part })
}
