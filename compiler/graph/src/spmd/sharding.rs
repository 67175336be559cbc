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

    /// `least`, with which it starts, and as much more as can be said in whole `named` axes.
    pub(super) fn in_whole_axes(&self, named: &[Axes], least: &Self) -> Self {
        let keep = |(axes, least): (&Axes, &Axes)| {
            let mut rest = &axes[least.len()..];
            while let Some(next) = named.iter().find(|n| !n.is_empty() && rest.starts_with(n)) {
                rest = &rest[next.len()..];
            }
            axes[..axes.len() - rest.len()].into()
        };
        Self(self.0.iter().zip(&least.0).map(keep).collect())
    }

    pub(super) fn placement(&self, mesh: &Mesh) -> Placement {
        let tiles = self.0.iter().map(|axes| mesh.size(axes)).collect();
        Placement { tiles, holders: mesh.ordered(&self.axes()) }
    }
}
