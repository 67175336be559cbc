//! The tensor IR: a small set of operations on statically shaped tensors, and the passes over it.
//!
//! It knows no wire format, no device and no memory. A [`Builder`] simplifies and shares what it
//! is given, so a pass is a walk that copies one graph into a new builder.

mod affine;
mod builder;
mod construct;
mod cost;
mod elementwise;
mod expand;
mod graph;
mod literal;
mod liveness;
mod op;
mod origin;
mod passes;
mod routines;
mod simplify;
mod spmd;
mod text;
mod verify;

pub use affine::{AffineIndex, AffineMap};
pub use builder::Builder;
pub use elementwise::{Comparison, Elementwise};
pub use expand::expand_types;
pub use expand::formula::Expr;
pub use ferrule_program::{Dims, ElementKind, ElementType, TensorType};
pub use graph::{Graph, Node, Value, Values};
pub use literal::Literal;
pub use op::{Addressing, Contraction, Factors, Op, Padding, Region};
pub use origin::Origin;
pub use passes::optimize;
pub use routines::expand_routines;
pub use spmd::{Axes, Constraint, Directive, Mesh, Partitioned, Sharding, partition};
pub use text::ParseError;
pub use verify::{VerifyError, verify};
