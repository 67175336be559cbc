//! Writes the text form.

use std::fmt::{self, Display, Formatter};

use crate::{Block, GpuOp, Kernel, Op, Scalar, Type, Value};

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.scalar),
            lanes => write!(f, "{}x{lanes}", self.scalar),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.workgroup.invocations > 0 {
            writeln!(f, "invocations {}", self.workgroup.invocations)?;
        }
        for array in &self.workgroup.shared {
            writeln!(f, "shared {} {}", array.scalar, array.length)?;
        }
        self.write_block(f, &self.body, 0)
    }
}

fn write_all<T: Display>(f: &mut Formatter<'_>, items: &[T]) -> fmt::Result {
    items.iter().try_for_each(|item| write!(f, " {item}"))
}

fn write_constant(f: &mut Formatter<'_>, scalar: Scalar, bits: u64) -> fmt::Result {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match scalar {
        Scalar::F32 if !single.is_nan() => write!(f, "constant {single:?}"),
        Scalar::F64 if !double.is_nan() => write!(f, "constant {double:?}"),
        Scalar::F16 | Scalar::F32 | Scalar::F64 => write!(f, "constant {bits:#x}"),
        Scalar::Bool => write!(f, "constant {bits}"),
        _ => write!(f, "constant {}", scalar.signed(bits)),
    }
}

fn write_gpu_op(f: &mut Formatter<'_>, op: GpuOp) -> fmt::Result {
    use GpuOp::*;
    f.write_str(op.into())?;
    match op {
        SharedLoad(array) | SharedStore(array) | TileLoad(array) | TileStore(array) => {
            write!(f, " {array}")
        }
        NarrowLoad(bits) | NarrowStore(bits) => write!(f, " {bits}"),
        Atomic(op) => write!(f, " {op}"),
        _ => Ok(()),
    }
}

impl Kernel {
    fn write_op(&self, f: &mut Formatter<'_>, op: &Op, results: &[Value]) -> fmt::Result {
        let name: &str = op.into();
        match op {
            Op::Constant(bits) => write_constant(f, self.ty(results[0]).scalar, *bits),
            Op::Unary(op) => op.fmt(f),
            Op::Binary(op) => op.fmt(f),
            Op::Compare(predicate) => predicate.fmt(f),
            Op::Gpu(op) => write_gpu_op(f, *op),
            Op::Cast(cast) => write!(f, "{name} {cast}"),
            Op::Binding(index) | Op::PushConstant(index) => write!(f, "{name} {index}"),
            Op::Table(words) => f.write_str(name).and_then(|()| write_all(f, words)),
            Op::Shuffle(picks) => f.write_str(name).and_then(|()| write_all(f, picks)),
            Op::Load { invariant: true } | Op::Gather { invariant: true } => {
                write!(f, "{name} invariant")
            }
            _ => f.write_str(name),
        }
    }

    fn write_block(&self, f: &mut Formatter<'_>, block: &Block, indent: usize) -> fmt::Result {
        for instruction in &block.instructions {
            write!(f, "{:indent$}", "")?;
            instruction.results.iter().try_for_each(|&x| write!(f, "{x}:{} ", self.ty(x)))?;
            f.write_str(if instruction.results.is_empty() { "" } else { "= " })?;
            self.write_op(f, &instruction.op, &instruction.results)?;
            write_all(f, &instruction.operands)?;
            for inner in instruction.op.blocks() {
                f.write_str(" {")?;
                inner.arguments.iter().try_for_each(|&x| write!(f, " {x}:{}", self.ty(x)))?;
                writeln!(f)?;
                self.write_block(f, inner, indent + 2)?;
                write!(f, "{:indent$}}}", "")?;
                write_all(f, &inner.results)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
