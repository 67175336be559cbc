//! The kernel IR: small, typed, structured code on explicit vectors, with the index algebra and
//! the maths library that are written in it.
//!
//! It knows neither tensors nor any code generator. Code generators run no passes, so the
//! [`Builder`] folds, shares and hoists as it goes.

mod builder;
mod expand;
mod fold;
mod formula;
mod gpu;
mod index;
mod instruction;
mod ir;
mod legalize;
pub mod maths;
mod prune;
mod text;
mod verify;

pub use builder::Builder;
pub use formula::{Expr, Term};
pub use gpu::{GpuOp, SharedArray, Unsupported, Workgroup};
pub use index::{Atom, Index, Symbol};
pub use ir::{Binary, Block, Cast, Instruction, Kernel, Op, Predicate, Scalar, Type, Unary, Value};
pub use legalize::Capabilities;
pub use text::ParseError;
pub use verify::{VerifyError, verify};
