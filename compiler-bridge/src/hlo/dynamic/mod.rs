//! Axes whose sizes are known only at run time, below a bound.
//!
//! TensorFlow sends these for `where`, `unique`, `boolean_mask` and the like. A tensor is kept at
//! its bounds, with anything at all past its sizes. Each rule hides that padding from a static
//! instruction, and works out the sizes of its results. What a module declares to be dynamic is
//! only a hint, as it is to XLA.

mod reshape;
mod rules;

use ferrule_graph::{Builder, Comparison, ElementType, Elementwise, TensorType, Value};
use itertools::Itertools;

use super::operations::Site;
use super::proto::Instruction;
use crate::error::{Result, ensure, invalid};
use crate::lower::bits::with;
use crate::lower::{Closure, check_axes, check_types, shape};

/// Axes in ascending order, each with its size as an `i32` scalar.
type Sizes = Vec<(usize, Value)>;

#[derive(Clone)]
pub(super) struct Array {
    pub data: Value,
    sizes: Sizes,
}

impl From<Value> for Array {
    fn from(data: Value) -> Self {
        Self { data, sizes: Sizes::new() }
    }
}

impl Array {
    /// Keeps the first size for each axis, unless that is the bound itself.
    fn new(b: &Builder, data: Value, sizes: impl IntoIterator<Item = (usize, Value)>) -> Self {
        let is_dynamic = |&(axis, size): &(usize, Value)| {
            b.shape(data).get(axis).is_some_and(|&n| b.splat_integer(size) != Some(n as i128))
        };
        let sizes = sizes.into_iter().filter(is_dynamic).sorted_by_key(|&(axis, _)| axis);
        Self { data, sizes: sizes.dedup_by(|x, y| x.0 == y.0).collect() }
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.sizes.iter().map(|&(_, size)| size).chain([self.data])
    }

    pub fn map(&self, change: impl Fn(Value) -> Value) -> Self {
        let sizes = self.sizes.iter().map(|&(axis, size)| (axis, change(size))).collect();
        Self { data: change(self.data), sizes }
    }

    fn dynamic_size(&self, axis: usize) -> Option<Value> {
        self.sizes.iter().find(|size| size.0 == axis).map(|size| size.1)
    }

    fn size(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        self.dynamic_size(axis).map_or_else(|| shape::extent(b, self.data, axis), Ok)
    }

    /// The sizes of some axes, each under the new number that comes with it.
    fn moved(&self, moves: impl IntoIterator<Item = (usize, usize)>) -> Sizes {
        moves.into_iter().filter_map(|(from, to)| Some((to, self.dynamic_size(from)?))).collect()
    }
}

/// Pairs of a position in a list of arrays and an axis that is dynamic there, in ascending order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct DynamicAxes(pub Vec<(usize, usize)>);

impl DynamicAxes {
    pub fn of(arrays: &[Array]) -> Self {
        let pairs = arrays.iter().enumerate();
        Self(pairs.flat_map(|(i, x)| x.sizes.iter().map(move |&(axis, _)| (i, axis))).collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.iter().merge(&other.0).copied().dedup().collect())
    }

    /// The types of what [`Self::pack`] gives.
    pub fn with_sizes(&self, mut types: Vec<TensorType>) -> Result<Vec<TensorType>> {
        let exists = |&(i, axis): &(usize, usize)| types.get(i).is_some_and(|ty| axis < ty.rank());
        ensure!(self.0.iter().all(exists), "a computation does not fit its operands");
        types.extend(self.0.iter().map(|_| TensorType::scalar(ElementType::I32)));
        Ok(types)
    }

    /// The arrays' data, and then the size of each of these axes.
    pub fn pack(&self, b: &mut Builder, arrays: &[Array]) -> Result<Vec<Value>> {
        let sizes = self.0.iter().map(|&(index, axis)| {
            arrays.get(index).ok_or_else(|| invalid!("a value is missing"))?.size(b, axis)
        });
        arrays.iter().map(|array| Ok(array.data)).chain(sizes).collect()
    }

    pub fn unpack(&self, values: &[Value]) -> Vec<Array> {
        let (data, sizes) = values.split_at(values.len() - self.0.len());
        let mut arrays = data.iter().copied().map(Array::from).collect_vec();
        for (&(index, axis), &size) in self.0.iter().zip(sizes) {
            arrays[index].sizes.push((axis, size));
        }
        arrays
    }
}

/// Imports any instruction that calls no computation on whole tensors.
pub(super) fn import(
    b: &mut Builder,
    instruction: &Instruction,
    mut arrays: Vec<Array>,
    result_types: &[TensorType],
    callees: Vec<Closure>,
) -> Result<Vec<Array>> {
    let operands = arrays.iter().map(|array| array.data).collect();
    let mut site = Site { b, instruction, operands, result_types: result_types.into(), callees };
    match (&*instruction.opcode, &arrays[..]) {
        ("tuple" | "copy" | "opt-barrier" | "domain", _) => Ok(arrays),
        ("add-dependency", [.., _token]) => {
            arrays.pop();
            Ok(arrays)
        }
        ("custom-call", _) if matches!(&*instruction.target, "Sharding" | "SetBound") => Ok(arrays),
        ("get-dimension-size", [x]) => Ok(vec![x.size(site.b, instruction.axis()?)?.into()]),
        ("set-dimension-size", [x, size]) => {
            let axis = instruction.axis()?;
            check_axes(&[axis], site.b.ty(x.data).rank())?;
            let size = within_bound(site.b, size.data, site.b.shape(x.data)[axis])?;
            let others = x.sizes.iter().copied().filter(|size| size.0 != axis);
            Ok(vec![Array::new(site.b, x.data, others.chain([(axis, size)]))])
        }
        ("dynamic-reshape", [x, sizes @ ..]) => Ok(vec![reshape::to_sizes(&mut site, x, sizes)?]),
        _ if arrays.iter().all(|array| array.sizes.is_empty()) => {
            Ok(site.import()?.into_iter().map(Array::from).collect())
        }
        _ => rules::import(&mut site, &arrays),
    }
}

/// A size that the program computed, kept from 0 to the bound.
fn within_bound(b: &mut Builder, size: Value, bound: usize) -> Result<Value> {
    check_types(b, &[size], &[TensorType::scalar(ElementType::I32)], "the sizes")?;
    ensure!(i32::try_from(bound).is_ok(), "{bound} is too large a bound");
    let size = with(b, Elementwise::Max, size, 0);
    Ok(with(b, Elementwise::Min, size, bound as i128))
}

/// Whether each element of a tensor of this shape lies before `size` along `axis`.
fn is_inside(b: &mut Builder, shape: &[usize], axis: usize, size: Value) -> Value {
    let (positions, size) = (b.iota(ElementType::I32, axis, shape), b.broadcast(size, &[], shape));
    b.compare(Comparison::Lt, positions, size)
}

/// `x` with `fill`, a scalar or a tensor like it, past some sizes.
fn mask(b: &mut Builder, mut x: Value, sizes: &[(usize, Value)], fill: Value) -> Value {
    let (shape, fill) = (b.dims(x), b.convert(fill, b.element(x)));
    let fill = if b.shape(fill).is_empty() { b.broadcast(fill, &[], &shape) } else { fill };
    for &(axis, size) in sizes {
        let inside = is_inside(b, &shape, axis, size);
        x = b.select(inside, x, fill);
    }
    x
}
