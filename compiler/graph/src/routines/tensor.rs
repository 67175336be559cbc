//! The operations on whole tensors that routines are written in.

use std::cell::RefCell;
use std::sync::Arc;

use crate::expand::formula::Expr;
use crate::{Builder, Dims, ElementType, Elementwise, Graph, Op, Value};

impl<'a> Expr<'a> {
    pub(super) fn dims(self) -> Dims {
        self.with_builder(|b| b.dims(self.value))
    }

    pub(super) fn reshape(self, shape: &[usize]) -> Self {
        self.build(|b| b.reshape(self.value, shape))
    }

    pub(super) fn slice(self, axis: usize, start: usize, extent: usize) -> Self {
        self.build(|b| b.slice(self.value, axis, start, extent))
    }

    pub(super) fn reverse(self, axes: &[usize]) -> Self {
        self.build(|b| b.reverse(self.value, axes))
    }

    pub(super) fn join(self, after: Self, axis: usize) -> Self {
        self.build(|b| b.concatenate(&[self.value, after.value], axis))
    }

    /// Stretches a scalar, or the axes of extent 1.
    pub(super) fn stretch(self, shape: &[usize]) -> Self {
        let axes: Dims = (0..self.dims().len()).collect();
        self.build(|b| b.broadcast(self.value, &axes, shape))
    }

    /// Stretched to the shape of `other`.
    pub(super) fn over(self, other: Self) -> Self {
        self.stretch(&other.dims())
    }

    /// Each element's `i32` index along an axis.
    pub(super) fn index(self, axis: usize) -> Self {
        let shape = self.dims();
        self.build(|b| b.iota(ElementType::I32, axis, &shape))
    }

    /// Indices are clamped, and stretched along the other axes.
    pub(super) fn take(self, axis: usize, indices: Self) -> Self {
        let mut shape = self.dims();
        shape[axis] = indices.dims().get(axis).map_or(1, |&extent| extent);
        let indices = indices.stretch(&shape);
        self.build(|b| b.take_along(self.value, indices.value, axis))
    }

    /// Combines along an axis, which stays with an extent of 1.
    pub(super) fn fold(self, op: Elementwise, axis: usize) -> Self {
        let (element, mut shape) = (self.element(), self.dims());
        shape[axis] = 1;
        let folded = self.build(|b| {
            // Complex numbers are only summed.
            let initial = b.splat(element, op.identity(element).unwrap_or(0), &[]);
            b.reduce(&[self.value], &[initial], &[axis], Graph::combiner(op, element))[0]
        });
        folded.reshape(&shape)
    }

    pub(super) fn real(self) -> Self {
        if self.element().is_complex() { self.unary(Elementwise::Real) } else { self }
    }

    pub(super) fn imaginary(self) -> Self {
        if self.element().is_complex() { self.unary(Elementwise::Imag) } else { self.like(0.0) }
    }

    /// A number of this one's type from its parts.
    pub(super) fn with_parts(self, real: Self, imaginary: Self) -> Self {
        if self.element().is_complex() {
            real.binary(Elementwise::Complex, imaginary)
        } else {
            real
        }
    }

    pub(super) fn conjugate(self) -> Self {
        self.with_parts(self.real(), -self.imaginary())
    }

    /// A loop of `count` trips. `body` takes the trip's `i32` number, what is carried, and what is
    /// only read.
    pub(super) fn repeat<const N: usize, const M: usize>(
        count: usize,
        carried: [Self; N],
        read: [Self; M],
        body: impl for<'b> FnOnce(Expr<'b>, [Expr<'b>; N], [Expr<'b>; M]) -> [Expr<'b>; N],
    ) -> [Self; N] {
        let last = carried[0].with_builder(|b| {
            let counter = b.splat(ElementType::I32, 0, &[]);
            let operands: Vec<Value> =
                [counter].into_iter().chain(carried.iter().chain(&read).map(|x| x.value)).collect();
            let types = b.types(&operands);
            let inner = RefCell::new(Builder::new(types.clone()));
            let parameter = |index: usize| Expr::new(&inner, Value(index as u32));
            let [carried, read] = [1, 1 + N].map(|start| move |i| parameter(start + i));
            let next = body(parameter(0), std::array::from_fn(carried), std::array::from_fn(read));
            let results: Vec<Value> =
                [parameter(0) + 1].iter().chain(&next).map(|x| x.value).collect();
            let body = Arc::new(inner.into_inner().finish(&results));
            b.add(Op::Repeat { count: count as u64, body }, &operands, &types[..=N])
        });
        std::array::from_fn(|i| carried[0].build(|_| last[1 + i]))
    }
}
