//! Portable expansions of the instructions that only some targets have.

use std::borrow::Cow;

use crate::{Binary, Block, Builder, Cast, Instruction, Kernel, Op, Predicate, Unary, Value};

impl Op {
    /// Whether [`Kernel::portable`] replaces it.
    pub fn is_optional(&self) -> bool {
        use Unary::{Exponent, Mantissa, RsqrtEstimate};
        matches!(self, Op::Unary(RsqrtEstimate | Mantissa | Exponent) | Op::Binary(Binary::Scale))
    }
}

impl Kernel {
    /// An equal kernel with no optional instruction.
    pub fn portable(&self) -> Cow<'_, Self> {
        let mut found = false;
        self.body.walk(&mut |instruction| found |= instruction.op.is_optional());
        if !found {
            return Cow::Borrowed(self);
        }
        let copies = vec![Value(0); self.types.len()];
        let mut copier = Copier { kernel: self, builder: Builder::default(), copies };
        copier.block(&self.body);
        Cow::Owned(copier.builder.finish())
    }
}

struct Copier<'a> {
    kernel: &'a Kernel,
    builder: Builder,
    copies: Vec<Value>,
}

impl Copier<'_> {
    fn copies_of(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.copies[value.index()]).collect()
    }

    fn record(&mut self, values: &[Value], copies: Vec<Value>) {
        values.iter().zip(copies).for_each(|(value, copy)| self.copies[value.index()] = copy);
    }

    fn block(&mut self, block: &Block) -> Vec<Value> {
        for instruction in &block.instructions {
            let copies = self.instruction(instruction);
            self.record(&instruction.results, copies);
        }
        self.copies_of(&block.results)
    }

    fn instruction(&mut self, Instruction { op, operands, results }: &Instruction) -> Vec<Value> {
        let operands = self.copies_of(operands);
        let types: Vec<_> = results.iter().map(|&result| self.kernel.ty(result)).collect();
        let b = &mut self.builder;
        match op {
            Op::Loop(body) => {
                let arguments = b.begin_loop(&operands);
                self.record(&body.arguments, arguments);
                let next = self.block(body);
                self.builder.end_loop(next[0], &next[1..])
            }
            Op::If(branches) => {
                b.begin_if(operands[0]);
                let first = self.block(&branches[0]);
                self.builder.begin_else(&first);
                let second = self.block(&branches[1]);
                self.builder.end_if(&second)
            }
            Op::Pin | Op::Store | Op::Scatter | Op::Load { invariant: false } => {
                b.ordered(op.clone(), &operands, &types)
            }
            Op::Gather { invariant: false } => b.ordered(op.clone(), &operands, &types),
            Op::Unary(Unary::RsqrtEstimate) => vec![reciprocal_root(b, operands[0])],
            Op::Unary(Unary::Mantissa) => vec![mantissa(b, operands[0])],
            Op::Unary(Unary::Exponent) => vec![exponent(b, operands[0])],
            Op::Binary(Binary::Scale) => vec![scale(b, operands[0], operands[1])],
            _ => vec![b.pure(op.clone(), &operands, types[0])],
        }
    }
}

fn reciprocal_root(b: &mut Builder, x: Value) -> Value {
    let (one, root) = (b.float(b.ty(x), 1.0), b.unary(Unary::Sqrt, x));
    b.binary(Binary::Div, one, root)
}

/// The bits of `x` less those of the least mantissa, and the latter.
fn bits_past_least_mantissa(b: &mut Builder, x: Value) -> [Value; 2] {
    let (integer, least) = (b.ty(x).scalar.as_integer(), b.float(b.ty(x), 0.75));
    let [bits, least] = [x, least].map(|value| b.cast(Cast::Bits, value, integer));
    [b.sub(bits, least), least]
}

fn mantissa(b: &mut Builder, x: Value) -> Value {
    let float = b.ty(x).scalar;
    let [past, least] = bits_past_least_mantissa(b, x);
    let fraction = b.binary_integer(Binary::And, past, (1 << float.mantissa_bits()) - 1);
    let bits = b.add(fraction, least);
    b.cast(Cast::Bits, bits, float)
}

fn exponent(b: &mut Builder, x: Value) -> Value {
    let ty = b.ty(x);
    let [past, _] = bits_past_least_mantissa(b, x);
    let whole = b.binary_integer(Binary::ShiftRightArithmetic, past, ty.scalar.mantissa_bits());
    // Few targets convert vectors of 64-bit integers.
    let whole = b.cast(Cast::Signed, whole, crate::Scalar::I32);
    let whole = b.cast(Cast::Signed, whole, ty.scalar);
    let [zero, infinity, negative_infinity, nan] =
        [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|number| b.float(ty, number));
    let (finite, positive) =
        (b.compare(Predicate::Lt, x, infinity), b.compare(Predicate::Lt, zero, x));
    let is_zero = b.compare(Predicate::Eq, x, zero);
    let of_positive = b.select(finite, whole, infinity);
    let of_others = b.select(is_zero, negative_infinity, nan);
    b.select(positive, of_positive, of_others)
}

/// Multiplies by two powers of two, since one may be out of range when the product is not.
fn scale(b: &mut Builder, x: Value, exponent: Value) -> Value {
    let ty = b.ty(x);
    let (mantissa_bits, bias) = (ty.scalar.mantissa_bits(), ty.scalar.exponent_bias());
    // The sum's low bits hold the exponent with both factors' biases.
    let shifter = b.float(ty, ((1 << mantissa_bits) + 2 * bias) as f64);
    let sum = b.add(exponent, shifter);
    let both = b.cast(Cast::Bits, sum, ty.scalar.as_integer());
    let first = b.binary_integer(Binary::ShiftRightLogical, both, 1);
    let second = b.sub(both, first);
    [first, second].into_iter().fold(x, |product, biased| {
        let bits = b.binary_integer(Binary::ShiftLeft, biased, mantissa_bits);
        let factor = b.cast(Cast::Bits, bits, ty.scalar);
        b.mul(product, factor)
    })
}
