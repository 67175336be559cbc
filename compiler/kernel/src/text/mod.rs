//! The text form: one instruction a line, as `results = name attributes operands`.
//!
//! ```text
//! %0:pointer = binding 0
//! %1:f32x16 = load %0
//! %5:f32x16 = loop %1 { %2:f32x16
//!   %3:f32x16 = mul %2 %2
//!   %4:bool = constant 0
//! } %4 %3
//! store %0 %5
//! ```
//!
//! A block's arguments follow its opening brace, and its results its closing one. A `#` starts a
//! comment. A GPU kernel opens with a line such as `invocations 64`, and one such as
//! `shared f32 256` for each shared array.

mod parse;
mod print;

pub use parse::ParseError;
