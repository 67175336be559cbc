//! Shorthands that work out an operation's result types.

use std::sync::Arc;

use ferrule_program::{HostCall, Routine};

use crate::literal::encode_number;
use crate::{
    Addressing, AffineIndex, AffineMap, Builder, Comparison, Contraction, Dims, ElementType,
    Elementwise, Graph, Literal, Op, Padding, Region, TensorType, Value, Values,
};

impl Builder {
    pub fn element(&self, value: Value) -> ElementType {
        self.ty(value).element
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.shape(value).into()
    }

    pub fn constant(&mut self, literal: Literal, ty: TensorType) -> Value {
        self.add_one(Op::Constant(literal), &[], ty)
    }

    /// A tensor whose every element has the low bits of `bits`.
    pub fn splat(&mut self, element: ElementType, bits: u128, shape: &[usize]) -> Value {
        let scalar = self.constant(Literal::from_bits(element, bits), TensorType::scalar(element));
        self.broadcast(scalar, &[], shape)
    }

    /// A tensor whose every element is the nearest to `number`.
    pub fn full(&mut self, element: ElementType, number: f64, shape: &[usize]) -> Value {
        if let Some(bits) = encode_number(element, number) {
            return self.splat(element, bits, shape);
        }
        let wide = self.full(ElementType::F32, number, shape);
        self.convert(wide, element)
    }

    pub fn full_like(&mut self, like: Value, number: f64) -> Value {
        self.full(self.element(like), number, &self.dims(like))
    }

    /// An integer tensor of the type of `like`, whose every element is `integer`, wrapped.
    pub fn integer_like(&mut self, like: Value, integer: i128) -> Value {
        self.splat(self.element(like), integer as u128, &self.dims(like))
    }

    /// Each element's index along `axis`, converted to any element type.
    pub fn iota(&mut self, element: ElementType, axis: usize, shape: &[usize]) -> Value {
        let fits = i32::try_from(shape[axis]).is_ok();
        let counter = if fits { ElementType::I32 } else { ElementType::I64 };
        let line = self.add_one(Op::Iota(0), &[], TensorType::new(counter, &[shape[axis]]));
        let line = self.convert(line, element);
        self.broadcast(line, &[axis], shape)
    }

    pub fn elementwise(&mut self, op: Elementwise, operands: &[Value]) -> Value {
        let last = self.ty(operands[operands.len() - 1]);
        let ty = TensorType::new(op.result_element(last.element), &last.shape);
        self.add_one(Op::Elementwise(op), operands, ty)
    }

    pub fn unary(&mut self, op: Elementwise, x: Value) -> Value {
        self.elementwise(op, &[x])
    }

    pub fn binary(&mut self, op: Elementwise, x: Value, y: Value) -> Value {
        self.elementwise(op, &[x, y])
    }

    pub fn compare(&mut self, comparison: Comparison, x: Value, y: Value) -> Value {
        self.binary(Elementwise::Compare(comparison), x, y)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.elementwise(Elementwise::Select, &[condition, if_true, if_false])
    }

    pub fn convert(&mut self, x: Value, to: ElementType) -> Value {
        if self.element(x) == to { x } else { self.unary(Elementwise::Convert(to), x) }
    }

    pub fn bitcast(&mut self, x: Value, to: ElementType) -> Value {
        if self.element(x) == to { x } else { self.unary(Elementwise::Bitcast(to), x) }
    }

    pub fn view(&mut self, x: Value, map: AffineMap, shape: &[usize]) -> Value {
        self.add_one(Op::View(map), &[x], TensorType::new(self.element(x), shape))
    }

    /// Axis `i` of `x` becomes axis `axes[i]` of the result; one of extent 1 may stretch.
    pub fn broadcast(&mut self, x: Value, axes: &[usize], shape: &[usize]) -> Value {
        let index = |(&axis, &extent): (&usize, &usize)| match extent {
            1 => AffineIndex::constant(0),
            _ => AffineIndex::axis(axis),
        };
        self.view(x, AffineMap(axes.iter().zip(self.shape(x)).map(index).collect()), shape)
    }

    /// Axis `i` of the result is axis `permutation[i]` of `x`.
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        let shape: Dims = permutation.iter().map(|&axis| self.shape(x)[axis]).collect();
        let mut inverse = Dims::from_elem(0, permutation.len());
        permutation.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        self.broadcast(x, &inverse, &shape)
    }

    /// `extent` neighbours from `start` along one axis.
    pub fn slice(&mut self, x: Value, axis: usize, start: usize, extent: usize) -> Value {
        let mut shape = self.dims(x);
        let mut map = AffineMap::identity(shape.len());
        (map.0[axis].offset, shape[axis]) = (start as i64, extent);
        self.view(x, map, &shape)
    }

    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> Value {
        let shape = self.dims(x);
        let mut map = AffineMap::identity(shape.len());
        for &axis in axes {
            map.0[axis] = AffineIndex::strided(axis, shape[axis] as i64 - 1, -1);
        }
        self.view(x, map, &shape)
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        self.add_one(Op::Reshape, &[x], TensorType::new(self.element(x), shape))
    }

    pub fn pad(&mut self, x: Value, fill: Value, padding: &[Padding]) -> Value {
        let extents = padding.iter().zip(self.shape(x)).map(|(p, &n)| p.padded_extent(n) as usize);
        let ty = TensorType { element: self.element(x), shape: extents.collect() };
        self.add_one(Op::Pad(padding.to_vec()), &[x, fill], ty)
    }

    pub fn concatenate(&mut self, parts: &[Value], axis: usize) -> Value {
        let mut ty = self.ty(parts[0]).clone();
        ty.shape[axis] = parts.iter().map(|&part| self.shape(part)[axis]).sum();
        self.add_one(Op::Concatenate(axis), parts, ty)
    }

    pub fn gather(
        &mut self,
        x: Value,
        addressing: Addressing,
        starts: &[Value],
        shape: &[usize],
    ) -> Value {
        let ty = TensorType::new(self.element(x), shape);
        self.add_one(Op::Gather(addressing), &[&[x], starts].concat(), ty)
    }

    /// `result[.., i, ..] = x[.., indices[.., i, ..], ..]` along `axis`.
    pub fn take_along(&mut self, x: Value, indices: Value, axis: usize) -> Value {
        let shape = self.dims(indices);
        let mut map = AffineMap::identity(shape.len());
        map.0[axis] = AffineIndex::constant(0);
        self.gather(x, Addressing { map, axes: [axis][..].into() }, &[indices], &shape)
    }

    pub fn scatter(
        &mut self,
        targets: &[Value],
        updates: &[Value],
        starts: &[Value],
        addressing: Addressing,
        combiner: Option<Region>,
    ) -> Values {
        let operands = [targets, updates, starts].concat();
        self.add(Op::Scatter { addressing, combiner }, &operands, &self.types(targets))
    }

    pub fn reduce(
        &mut self,
        inputs: &[Value],
        initial: &[Value],
        axes: &[usize],
        combiner: Region,
    ) -> Values {
        let mut axes = Dims::from(axes);
        axes.sort_unstable();
        let kept = self.shape(inputs[0]).iter().enumerate().filter(|(i, _)| !axes.contains(i));
        let shape: Dims = kept.map(|(_, &extent)| extent).collect();
        let types: Vec<_> =
            inputs.iter().map(|&input| TensorType::new(self.element(input), &shape)).collect();
        self.add(Op::Reduce { axes, combiner }, &[inputs, initial].concat(), &types)
    }

    /// `rank` is the result's, and tells its loops from those that are summed over.
    pub fn dot(&mut self, lhs: Value, rhs: Value, contraction: Contraction, rank: usize) -> Value {
        let extents = contraction.extents(self.shape(lhs), self.shape(rhs));
        let ty = TensorType::new(self.element(lhs), &extents[..rank]);
        self.add_one(Op::Dot(contraction), &[lhs, rhs], ty)
    }

    pub fn host(
        &mut self,
        call: HostCall,
        has_effects: bool,
        operands: &[Value],
        types: &[TensorType],
    ) -> Values {
        let (operand_types, result_types) = (self.types(operands), types.to_vec());
        self.add(Op::Host { call, has_effects, operand_types, result_types }, operands, types)
    }

    /// The results have the routine's own shapes.
    pub fn routine(&mut self, routine: Routine, operands: &[Value]) -> Values {
        let types = routine.result_types();
        self.add(Op::Routine(routine), operands, &types)
    }
}

impl Graph {
    /// The combiner that applies one binary operation.
    pub fn combiner(op: Elementwise, element: ElementType) -> Region {
        let mut builder = Builder::new(vec![TensorType::scalar(element); 2]);
        let combined = builder.binary(op, Value(0), Value(1));
        Arc::new(builder.finish(&[combined]))
    }

    /// The operation of a combiner that is one associative and commutative operation.
    pub fn as_monoid(&self) -> Option<Elementwise> {
        use Elementwise::{Add, And, Max, Min, Mul, Or, Xor};
        let ([node], 2) = (self.nodes(), self.parameter_types().len()) else { return None };
        match (&node.op, &node.operands[..]) {
            (
                &Op::Elementwise(op @ (Add | Mul | Max | Min | And | Or | Xor)),
                [Value(0), Value(1)] | [Value(1), Value(0)],
            ) if self.results[..] == node.results[..] => Some(op),
            _ => None,
        }
    }
}
