//! Moves a tensor from one sharding to another.

use smallvec::smallvec;

use super::mesh::{Axes, Axis, Mesh};
use super::sharding::Sharding;
use crate::{
    Addressing, AffineMap, Builder, ElementType, Elementwise, Region, TensorType, Value, Values,
};

/// The graph that a device runs, as it is being built.
pub(super) struct Local<'a> {
    pub b: &'a mut Builder,
    pub mesh: &'a Mesh,
    /// The device's number.
    pub device: Value,
}

/// A device's tile of a tensor.
#[derive(Clone)]
pub(super) struct Tile {
    pub value: Value,
    pub sharding: Sharding,
}

impl Local<'_> {
    /// Where this device's tile starts, if `axes` make tiles of `extent`, throughout a shape.
    pub fn tile_start(&mut self, axes: &[Axis], extent: usize, like: &TensorType) -> Value {
        let position = self.b.by_device(self.device, &self.mesh.positions(axes));
        let position = self.b.convert(position, like.element);
        let extent = self.b.integer_like(position, extent as i128);
        let start = self.b.binary(Elementwise::Mul, position, extent);
        self.b.broadcast(start, &[], &like.shape)
    }

    /// Takes the cheapest step that brings the tile nearer to `target`, until it is there.
    pub fn reshard(&mut self, mut tile: Tile, target: &Sharding) -> Value {
        while tile.sharding != *target {
            let (from, rank) = (&tile.sharding, target.0.len());
            let is_astray = |&axis: &usize| !target.0[axis].starts_with(&from.0[axis]);
            let lacking =
                |axis: usize| target.0[axis].strip_prefix(&from.0[axis][..]).unwrap_or(&[]);
            let excluded = from.excluded(self.mesh);
            let unused = |axis| {
                let unused = lacking(axis).iter().take_while(|&&a| excluded >> a & 1 == 0);
                Some((axis, unused.copied().collect::<Axes>())).filter(|cut| !cut.1.is_empty())
            };
            let movable = |(source, destination)| {
                let (held, lacking): (&Axes, &[Axis]) = (&from.0[source], lacking(destination));
                let count =
                    (1..=lacking.len()).rfind(|&count| held.ends_with(&lacking[..count]))?;
                Some((source, destination, count))
            };
            let mut pairs = (0..rank).flat_map(|source| (0..rank).map(move |to| (source, to)));
            let size = |axes| self.mesh.size(axes);

            if let Some((axis, axes)) = (0..rank).find_map(unused) {
                self.cut(&mut tile, axis, &axes);
            } else if from.0.iter().map(|a| size(a)).eq(target.0.iter().map(|a| size(a))) {
                return self.pass_tiles_on(&tile, target);
            } else if let Some((source, destination, count)) = pairs.find_map(movable) {
                let moved = take_last(&mut tile.sharding.0[source], count);
                let groups = self.mesh.groups(&moved);
                tile.value = self.b.all_to_all(tile.value, destination, source, &groups);
                tile.sharding.0[destination].extend(moved);
            } else {
                let axis = (0..rank).find(is_astray).expect("only an axis astray holds up another");
                let shared = from.0[axis].iter().zip(&target.0[axis]).take_while(|(a, b)| a == b);
                let excess = from.0[axis].len() - shared.count();
                let groups = self.mesh.groups(&take_last(&mut tile.sharding.0[axis], excess));
                tile.value = self.b.all_gather(tile.value, axis, &groups);
            }
        }
        tile.value
    }

    /// Keeps this device's share along one axis.
    fn cut(&mut self, tile: &mut Tile, axis: usize, axes: &[Axis]) {
        let mut shape = self.b.dims(tile.value);
        let is_long = i32::try_from(shape[axis]).is_err();
        shape[axis] /= self.mesh.size(axes);
        let index = if is_long { ElementType::I64 } else { ElementType::I32 };
        let start = self.tile_start(axes, shape[axis], &TensorType::new(index, &shape));
        let addressing =
            Addressing { map: AffineMap::identity(shape.len()), axes: smallvec![axis] };
        tile.value = self.b.gather(tile.value, addressing, &[start], &shape);
        tile.sharding.0[axis].extend_from_slice(axes);
    }

    /// For a target that has the same tiles, on other devices.
    fn pass_tiles_on(&mut self, tile: &Tile, target: &Sharding) -> Value {
        let mut sources = self.mesh.positions(&target.axes());
        for group in self.mesh.groups(&tile.sharding.axes()).iter() {
            for &device in group {
                sources[device as usize] = group[sources[device as usize] as usize];
            }
        }
        self.b.permute(tile.value, &sources)
    }

    /// Combines tiles that each hold a part of the whole along the mesh axes `partial`. Where
    /// `wanted` cuts along those axes, each device gets only its share.
    pub fn complete(
        &mut self,
        (mut values, mut sharding): (Values, Sharding),
        mut partial: Axes,
        combiner: &Region,
        wanted: &Sharding,
    ) -> Vec<Tile> {
        // Taking some axes first changes the order in which parts are combined.
        for axis in (0..wanted.0.len()).filter(|_| combiner.as_monoid().is_some()) {
            let lacking = wanted.0[axis].strip_prefix(&sharding.0[axis][..]).unwrap_or(&[]);
            let shared: Axes =
                lacking.iter().copied().take_while(|a| partial.contains(a)).collect();
            if !shared.is_empty() {
                values = self.b.reduce_scatter(&values, axis, &self.mesh.groups(&shared), combiner);
                partial.retain(|a| !shared.contains(a));
                sharding.0[axis].extend(shared);
            }
        }
        if !partial.is_empty() {
            values = self.b.all_reduce(&values, &self.mesh.groups(&partial), combiner);
        }
        values.into_iter().map(|value| Tile { value, sharding: sharding.clone() }).collect()
    }
}

fn take_last(axes: &mut Axes, count: usize) -> Axes {
    axes.drain(axes.len() - count..).collect()
}
