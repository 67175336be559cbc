//! Rewrites of the operations that only move elements.

use ferrule_program::row_major_strides;

use crate::{
    Addressing, AffineIndex, AffineMap, Builder, Dims, Graph, Literal, Op, Padding, TensorType,
    Value, Values,
};

impl Graph {
    /// The tensor that a value is a view of, and how.
    pub fn as_view(&self, value: Value) -> Option<(Value, &AffineMap)> {
        let node = self.definition(value)?;
        if let Op::View(map) = &node.op { Some((node.operands[0], map)) } else { None }
    }

    /// The earliest value that has the same elements in the same row-major order.
    pub fn before_reshapes(&self, mut value: Value) -> Value {
        while let Some(node) = self.definition(value) {
            let keeps_order = match &node.op {
                Op::View(map) => map.is_reshape(self.shape(node.operands[0]), self.shape(value)),
                op => *op == Op::Reshape,
            };
            if !keeps_order {
                break;
            }
            value = node.operands[0];
        }
        value
    }
}

impl AffineMap {
    /// Whether viewing a tensor of shape `from` gives all its elements in their order.
    fn is_reshape(&self, from: &[usize], to: &[usize]) -> bool {
        let flat = |shape: &[usize]| {
            let strides = row_major_strides(shape).into_iter().map(|stride| stride as i64);
            Self(vec![AffineIndex { offset: 0, terms: strides.enumerate().collect() }])
        };
        from.iter().product::<usize>() == to.iter().product()
            && flat(from).after(self).normalized(to) == flat(to).normalized(to)
    }

    /// The map for a reshape that merges no axes.
    fn splitting(from: &[usize], to: &[usize]) -> Option<Self> {
        let mut axes = (0..to.len()).rev();
        let mut indices = vec![AffineIndex::default(); from.len()];
        for (index, &extent) in indices.iter_mut().zip(from).rev() {
            let mut covered = 1;
            while covered < extent {
                let axis = axes.next()?;
                index.terms.push((axis, covered as i64));
                covered *= to[axis];
            }
            if covered != extent {
                return None;
            }
        }
        Some(Self(indices))
    }
}

impl Builder {
    pub(super) fn simplify_view(
        &mut self,
        map: &AffineMap,
        x: Value,
        shape: &[usize],
    ) -> Option<Value> {
        let normal = map.normalized(shape);
        if normal != *map {
            return Some(self.view(x, normal, shape));
        }
        if self.shape(x) == shape && map.is_reshape(shape, shape) {
            return Some(x);
        }
        let node = self.definition(x)?;
        let (source, map) = match &node.op {
            Op::View(inner) => (node.operands[0], inner.after(map)),
            Op::Concatenate(axis) => self.viewed_part(*axis, &node.operands, map, shape)?,
            Op::Constant(literal) if !map.0.is_empty() && map.used_axes(shape.len()).is_empty() => {
                let TensorType { element, shape: from } = self.ty(x);
                let strides = row_major_strides(from).into_iter().zip(&map.0);
                let at: usize = strides.map(|(stride, index)| stride * index.offset as usize).sum();
                let bytes = &literal.0[at * element.bytes()..][..element.bytes()];
                return Some(self.splat(*element, Literal(bytes.into()).bits(), shape));
            }
            _ => return None,
        };
        Some(self.view(source, map, shape))
    }

    /// The one part of a concatenation that a view sees, and the view of that part.
    fn viewed_part(
        &self,
        axis: usize,
        parts: &[Value],
        map: &AffineMap,
        shape: &[usize],
    ) -> Option<(Value, AffineMap)> {
        let (low, high) = map.0[axis].range(shape);
        let mut start = 0;
        for &part in parts {
            let end = start + self.shape(part)[axis] as i64;
            if start <= low && high < end {
                let mut map = map.clone();
                map.0[axis].offset -= start;
                return Some((part, map));
            }
            start = end;
        }
        None
    }

    pub(super) fn simplify_reshape(&mut self, x: Value, shape: &[usize]) -> Option<Value> {
        if let Some(bits) = self.splat_bits(x) {
            return Some(self.splat(self.element(x), bits, shape));
        }
        let source = self.before_reshapes(x);
        for candidate in [source, x] {
            if let Some(map) = AffineMap::splitting(self.shape(candidate), shape) {
                return Some(self.view(candidate, map, shape));
            }
        }
        (source != x).then(|| self.reshape(source, shape))
    }

    pub(super) fn simplify_pad(
        &mut self,
        padding: &[Padding],
        operands: &[Value],
        shape: &[usize],
    ) -> Option<Value> {
        let (x, fill) = (operands[0], operands[1]);
        let is_all_fill = self.as_view(x).is_some_and(|(source, _)| source == fill);
        if is_all_fill || self.ty(x).element_count() == 0 {
            return Some(self.broadcast(fill, &[], shape));
        }
        let only_trims = padding.iter().all(|p| p.low <= 0 && p.high <= 0 && p.interior == 0);
        let trimmed = |(axis, p): (usize, &Padding)| AffineIndex::strided(axis, -p.low, 1);
        let map = AffineMap(padding.iter().enumerate().map(trimmed).collect());
        only_trims.then(|| self.view(x, map, shape))
    }

    pub(super) fn simplify_concatenate(&mut self, axis: usize, parts: &[Value]) -> Option<Value> {
        let filled: Values = parts.iter().copied().filter(|&p| self.shape(p)[axis] > 0).collect();
        match filled[..] {
            [only] => Some(only),
            _ => (filled.len() < parts.len()).then(|| self.concatenate(&filled, axis)),
        }
    }

    pub(super) fn simplify_gather(
        &mut self,
        addressing: &Addressing,
        operands: &[Value],
        ty: &TensorType,
    ) -> Option<Value> {
        let (x, starts) = (operands[0], &operands[1..]);
        if let Some(bits) = self.splat_bits(x).or((self.ty(x).element_count() == 0).then_some(0)) {
            return Some(self.splat(ty.element, bits, &ty.shape));
        }
        let mut map = addressing.map.normalized(&ty.shape);
        let (mut axes, mut unknown) = (Dims::new(), Values::new());
        for (&axis, &start) in addressing.axes.iter().zip(starts) {
            let (low, high) = addressing.start_range(axis, self.shape(x), &ty.shape);
            match self.splat_integer(start).or((low == high).then_some(low.into())) {
                Some(known) => map.0[axis].offset += known.clamp(low.into(), high.into()) as i64,
                None => {
                    axes.push(axis);
                    unknown.push(start);
                }
            }
        }
        if axes.is_empty() {
            return Some(self.view(x, map, &ty.shape));
        }
        let simpler = Addressing { map, axes };
        (simpler != *addressing).then(|| self.gather(x, simpler, &unknown, &ty.shape))
    }

    pub(super) fn simplify_scatter(
        &mut self,
        addressing: &Addressing,
        operands: &[Value],
    ) -> Option<Values> {
        let count = (operands.len() - addressing.axes.len()) / 2;
        let (target, update) = (self.shape(operands[0]), self.shape(operands[count]));
        let never_fits = |&axis: &usize| {
            let (low, high) = addressing.start_range(axis, target, update);
            low > high
        };
        (update.contains(&0) || addressing.axes.iter().any(never_fits))
            .then(|| operands[..count].into())
    }
}
