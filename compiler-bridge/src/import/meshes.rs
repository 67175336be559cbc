//! The devices that a module spans, and the names that it gives to their axes.

use ferrule_graph::{Axes, Constraint, Mesh, Sharding, TensorType};
use itertools::Itertools;

use crate::error::{Result, ensure, invalid, unsupported};
use crate::mlir::{AxisReference, MeshAttribute, MeshReference, Module, ShardingAttribute};

pub(crate) const MAX_DEVICES: usize = 1 << 16;

type NamedAxes<'m> = Vec<(&'m [u8], Axes)>;

pub(super) struct Meshes<'m> {
    pub mesh: Mesh,
    /// Whether each device has a whole program of its own, as a replica.
    pub are_replicas: bool,
    named: Vec<(&'m [u8], NamedAxes<'m>)>,
}

impl<'m> Meshes<'m> {
    /// Absent if the module is for one device. `replicas` counts unless the module says otherwise.
    pub fn read(module: &'m Module<'m>, replicas: usize) -> Result<Option<Self>> {
        let attributes = module.attributes(&module.root)?;
        let count = |name, default| attributes.find(name).map_or(Ok(default), |count| count.size());
        let (replicas, partitions) =
            (count("mhlo.num_replicas", replicas)?, count("mhlo.num_partitions", 1)?);
        let devices = replicas.max(partitions);
        if devices <= 1 {
            return Ok(None);
        } else if replicas.min(partitions) > 1 || devices > MAX_DEVICES {
            return Err(unsupported!(
                "{replicas} replicas of {partitions} partitions are not supported"
            ));
        }
        let (mesh, named) = (Mesh::new(devices), Vec::new());
        let mut meshes = Self { mesh, are_replicas: replicas > 1, named };
        for operation in module.root.regions[0].operations.iter().filter(|_| partitions > 1) {
            let name = module.name(operation);
            if (name.dialect, name.base) == ("sdy", "mesh") {
                let attributes = module.attributes(operation)?;
                let axes = meshes.declare(&attributes.get("mesh")?.mesh()?)?;
                meshes.named.push((attributes.get("sym_name")?.string()?, axes));
            }
        }
        Ok(Some(meshes))
    }

    fn declare(
        &mut self,
        MeshAttribute { axes, devices }: &MeshAttribute<'m>,
    ) -> Result<NamedAxes<'m>> {
        if axes.is_empty() {
            return Ok(Vec::new());
        }
        let (shape, count) = (axes.iter().map(|axis| axis.1).collect_vec(), self.mesh.devices());
        let order = match devices.is_empty() {
            true => (0..count as u32).collect_vec(),
            false => devices.iter().map(|&device| device.try_into().unwrap_or(u32::MAX)).collect(),
        };
        let declared = self.mesh.declare(&shape, &order).ok_or_else(|| {
            unsupported!("a mesh of {shape:?} is not of all {count} devices, or is one too many")
        })?;
        Ok(axes.iter().map(|axis| axis.0).zip(declared).collect())
    }

    fn look_up(&mut self, mesh: &MeshReference<'m>) -> Result<NamedAxes<'m>> {
        match mesh {
            MeshReference::Inline(mesh) => self.declare(mesh),
            MeshReference::Named(name) => {
                (self.named.iter().find(|mesh| mesh.0 == *name).map(|mesh| mesh.1.clone()))
                    .ok_or_else(|| invalid!("there is no mesh {}", name.escape_ascii()))
            }
        }
    }

    pub fn axes(&mut self, mesh: &MeshReference<'m>, references: &[AxisReference]) -> Result<Axes> {
        let (declared, mut all) = (self.look_up(mesh)?, Axes::new());
        for AxisReference { name, part } in references {
            let axes = declared.iter().find(|axis| axis.0 == *name).map(|axis| &axis.1);
            let axes =
                axes.ok_or_else(|| invalid!("the mesh has no axis {}", name.escape_ascii()))?;
            let [before, size] = part.unwrap_or([1, self.mesh.size(axes)]);
            let boundary =
                |size| (0..=axes.len()).find(|&count| self.mesh.size(&axes[..count]) == size);
            match (boundary(before), boundary(before.saturating_mul(size))) {
                (Some(start), Some(end)) => all.extend_from_slice(&axes[start..end]),
                _ => {
                    return Err(unsupported!(
                        "that part of {} is not supported",
                        name.escape_ascii()
                    ));
                }
            }
        }
        ensure!(self.mesh.are_independent(&all), "an axis of the mesh stands twice");
        Ok(all)
    }

    /// For an operation that names axes but no mesh.
    pub fn axes_in_any_mesh(&mut self, references: &[AxisReference]) -> Result<Axes> {
        let mut meshes =
            self.named.iter().map(|mesh| MeshReference::Named(mesh.0)).collect_vec().into_iter();
        let found = meshes.find_map(|mesh| self.axes(&mesh, references).ok());
        found.ok_or_else(|| invalid!("no mesh has its axes"))
    }

    /// The axes of each mesh, in which the client spells the shardings that it is told.
    pub fn client_meshes(&self) -> Vec<Vec<Axes>> {
        let axes = |named: &NamedAxes| named.iter().map(|axis| axis.1.clone()).collect();
        self.named.iter().map(|mesh| axes(&mesh.1)).collect()
    }

    /// How the `manual` axes cut some tensors.
    pub fn manual_shardings(
        &mut self,
        attributes: &[ShardingAttribute<'m>],
        types: &[TensorType],
        manual: &Axes,
    ) -> Result<Vec<Sharding>> {
        ensure!(attributes.len() == types.len(), "some shardings are missing");
        let cut = |(attribute, ty): (&ShardingAttribute<'m>, &TensorType)| {
            let mut sharding = self.constraint(attribute, ty.rank())?.sharding;
            sharding.0.iter_mut().for_each(|axes| axes.retain(|axis| manual.contains(axis)));
            Ok(sharding)
        };
        attributes.iter().zip(types).map(cut).collect()
    }

    pub fn tile(&self, sharding: &Sharding, ty: &TensorType) -> Result<TensorType> {
        let tile = sharding.divides(&self.mesh, &ty.shape).then(|| sharding.tile(&self.mesh, ty));
        tile.ok_or_else(|| unsupported!("{ty} is not sharded evenly"))
    }

    pub fn constraint(
        &mut self,
        attribute: &ShardingAttribute<'m>,
        rank: usize,
    ) -> Result<Constraint> {
        let ShardingAttribute { mesh, dimensions } = attribute;
        if dimensions.is_empty() {
            return Ok(Constraint::uniform(rank, false));
        }
        ensure!(dimensions.len() == rank, "a sharding is not for {rank} axes");
        let axes = dimensions.iter().map(|(references, _)| self.axes(mesh, references));
        let sharding = Sharding(axes.collect::<Result<_>>()?);
        ensure!(self.mesh.are_independent(&sharding.axes()), "a sharding names an axis twice");
        Ok(Constraint { sharding, is_open: dimensions.iter().map(|each| each.1).collect() })
    }
}
