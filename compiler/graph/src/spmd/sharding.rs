//! How a tensor is cut into tiles.

use ferrule_program::Placement;
use serde::{Deserialize, Serialize};

use super::mesh::{Axes, AxisSet, Mesh};
use crate::TensorType;

/// For each axis of a tensor, the mesh axes that cut it. No mesh axis stands twice, and the tensor
/// is repeated along those that are absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sharding(pub Vec<Axes>);

/// A sharding, and for each axis of the tensor whether it may be cut further.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint {
    pub sharding: Sharding,
    pub is_open: Vec<bool>,
}

impl Constraint {
    /// Leaves everything to the partitioner if `is_open`, and else asks for the whole tensor.
    pub fn uniform(rank: usize, is_open: bool) -> Self {
        Self { sharding: Sharding::whole(rank), is_open: vec![is_open; rank] }
    }
}

impl Sharding {
    pub fn whole(rank: usize) -> Self {
        Self(vec![Axes::new(); rank])
    }

    pub fn axes(&self) -> Axes {
        self.0.iter().flatten().copied().collect()
    }

    pub fn divides(&self, mesh: &Mesh, shape: &[usize]) -> bool {
        self.0.len() == shape.len()
            && self.0.iter().zip(shape).all(|(axes, n)| n.is_multiple_of(mesh.size(axes)))
    }

    /// The type of one tile.
    pub fn tile(&self, mesh: &Mesh, whole: &TensorType) -> TensorType {
        let shape = whole.shape.iter().zip(&self.0).map(|(extent, axes)| extent / mesh.size(axes));
        TensorType { element: whole.element, shape: shape.collect() }
    }

    pub(super) fn excluded(&self, mesh: &Mesh) -> AxisSet {
        self.0.iter().fold(0, |set, axes| set | mesh.excluded_by(axes))
    }

    /// Cuts each of this sharding's tiles by `minor`.
    pub(super) fn then(&self, minor: &Self) -> Self {
        let join = |(major, minor): (&Axes, &Axes)| major.iter().chain(minor).copied().collect();
        Self(self.0.iter().zip(&minor.0).map(join).collect())
    }

    /// As much as can be said in whole axes of one of the client's meshes, and at least `least`.
    pub(super) fn in_declared_axes(&self, mesh: &Mesh, least: &Self) -> Self {
        let within = |declared: &Vec<Axes>| {
            let keep = |axes: &Axes| {
                let mut rest = &axes[..];
                while let Some(named) =
                    declared.iter().find(|n| !n.is_empty() && rest.starts_with(n))
                {
                    rest = &rest[named.len()..];
                }
                axes[..axes.len() - rest.len()].into()
            };
            Self(self.0.iter().map(keep).collect())
        };
        let is_enough = |kept: &Self| kept.0.iter().zip(&least.0).all(|(a, b)| a.starts_with(b));
        let candidates = mesh.declared().iter().map(within).filter(is_enough);
        candidates.max_by_key(|kept| kept.axes().len()).unwrap_or_else(|| least.clone())
    }

    pub(super) fn placement(&self, mesh: &Mesh) -> Placement {
        let tiles = self.0.iter().map(|axes| mesh.size(axes)).collect();
        Placement { tiles, holders: mesh.ordered(&self.axes()) }
    }
}
