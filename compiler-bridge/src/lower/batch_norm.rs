//! Batch normalisation and its gradient.

use ferrule_graph::Elementwise::{Add, Div, Mul, Sqrt, Sub};
use ferrule_graph::{Builder, Dims, Elementwise, Graph, TensorType, Value};

use super::{check_axes, check_types, other_axes};
use crate::error::{Result, ensure};

/// Relates a tensor to vectors with one element for each of its features.
pub(crate) struct BatchNorm {
    shape: Dims,
    feature_axis: usize,
    epsilon: f64,
}

impl BatchNorm {
    pub fn new(b: &Builder, x: Value, feature_axis: usize, epsilon: f64) -> Result<Self> {
        ensure!(b.element(x).is_float(), "the operand is not a float");
        check_axes(&[feature_axis], b.ty(x).rank())?;
        Ok(Self { shape: b.dims(x), feature_axis, epsilon })
    }

    fn check_vectors(&self, b: &Builder, x: Value, vectors: &[Value]) -> Result<()> {
        let ty = TensorType::new(b.element(x), &[self.shape[self.feature_axis]]);
        check_types(b, vectors, &vec![ty; vectors.len()], "the statistics")
    }

    /// `op` on a tensor and, for each feature, a vector's element.
    fn apply(&self, b: &mut Builder, op: Elementwise, x: Value, vector: Value) -> Value {
        let spread = b.broadcast(vector, &[self.feature_axis], &self.shape);
        b.binary(op, x, spread)
    }

    fn batch_axes(&self) -> Dims {
        other_axes(&[self.feature_axis], self.shape.len())
    }

    fn sum(&self, b: &mut Builder, x: Value) -> Value {
        let element = b.element(x);
        let zero = b.full(element, 0.0, &[]);
        b.reduce(&[x], &[zero], &self.batch_axes(), Graph::combiner(Add, element))[0]
    }

    fn mean(&self, b: &mut Builder, x: Value) -> Value {
        let sum = self.sum(b, x);
        let count: usize = self.batch_axes().iter().map(|&axis| self.shape[axis]).product();
        let count = b.full_like(sum, count as f64);
        b.binary(Div, sum, count)
    }

    fn deviation(&self, b: &mut Builder, variance: Value) -> Value {
        let epsilon = b.full_like(variance, self.epsilon);
        let steadied = b.binary(Add, variance, epsilon);
        b.unary(Sqrt, steadied)
    }

    fn standardize(&self, b: &mut Builder, x: Value, mean: Value, variance: Value) -> Value {
        let (centred, deviation) = (self.apply(b, Sub, x, mean), self.deviation(b, variance));
        self.apply(b, Div, centred, deviation)
    }

    pub fn inference(&self, b: &mut Builder, operands: [Value; 5]) -> Result<Value> {
        let [x, scale, offset, mean, variance] = operands;
        self.check_vectors(b, x, &operands[1..])?;
        let standard = self.standardize(b, x, mean, variance);
        let scaled = self.apply(b, Mul, standard, scale);
        Ok(self.apply(b, Add, scaled, offset))
    }

    /// The normalised tensor, the mean and the variance.
    pub fn training(&self, b: &mut Builder, [x, scale, offset]: [Value; 3]) -> Result<Vec<Value>> {
        let mean = self.mean(b, x);
        let centred = self.apply(b, Sub, x, mean);
        let squares = b.binary(Mul, centred, centred);
        let variance = self.mean(b, squares);
        Ok(vec![self.inference(b, [x, scale, offset, mean, variance])?, mean, variance])
    }

    /// The gradients of the operand, the scale and the offset.
    pub fn gradient(&self, b: &mut Builder, operands: [Value; 5]) -> Result<Vec<Value>> {
        let [x, scale, mean, variance, upstream] = operands;
        self.check_vectors(b, x, &[scale, mean, variance])?;
        check_types(b, &[upstream], &b.types(&[x]), "the gradients")?;
        let standard = self.standardize(b, x, mean, variance);
        let weighted = b.binary(Mul, upstream, standard);
        let (shift, slope) = (self.mean(b, upstream), self.mean(b, weighted));
        let (centred, trend) =
            (self.apply(b, Sub, upstream, shift), self.apply(b, Mul, standard, slope));
        let (residual, deviation) = (b.binary(Sub, centred, trend), self.deviation(b, variance));
        let gain = b.binary(Div, scale, deviation);
        Ok(vec![self.apply(b, Mul, residual, gain), self.sum(b, weighted), self.sum(b, upstream)])
    }
}
