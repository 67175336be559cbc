//! The text form of a graph, which prints with `Display` and parses back with `FromStr`.
//!
//! ```text
//! (%0: f32[2,3]) {
//!   %1: f32[3,2] = view[i1, -i0+2](%0)
//!   %2: f32[] = constant[0.0]()
//!   %3: f32[3] = reduce[1](%1, %2) (%0: f32[], %1: f32[]) {
//!     %2: f32[] = add(%0, %1)
//!     return %2
//!   }
//!   return %3
//! }
//! ```
//!
//! The parser also takes any word for a value's name, and `//` comments. It does not [`verify`].
//! A node is its results, its name, `[attributes]`, `(operands)` and its regions. The attributes:
//!
//! | Operation | Attributes |
//! |---|---|
//! | `constant` | every element, or its bits as `0x..`; a complex one is two numbers |
//! | `view` | an index for each axis of the operand, where `iN` runs along the result's axis `N` |
//! | `gather`, `scatter` | a map as for `view`, `;`, and the axes that have starts |
//! | `pad` | `low:high:interior` for each axis |
//! | `dot` | the left operand's loops, `;`, and the right one's |
//! | `scan` | the operation, the axis, and `forward` or `reverse` |
//! | `routine`, `spmd` | the routine or the directive, in RON |
//! | `host`, `host_effect` | the call in RON, `;`, the client's operand types, `;`, its result types |
//! | the others | their one field, if they have one |
//!
//! [`verify`]: crate::verify

mod parse;
mod print;

pub use parse::ParseError;
