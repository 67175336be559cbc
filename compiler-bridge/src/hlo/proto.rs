//! The fields of `HloModuleProto` that bear on a program's meaning.
//!
//! Computations and instructions stay encoded until they are needed, so that memory stays in
//! proportion to the input.

use prost::bytes::Bytes;

use crate::error::{Result, invalid};

/// Declares messages, with each field as `number => name: Type as (prost's kind)`.
macro_rules! messages {
    ($($(#[$meta:meta])* $name:ident {
        $($tag:tt => $field:ident: $ty:ty as ($($kind:tt)*),)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
        pub(crate) struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $ty,)*
        }
    )*};
}

pub(crate) use messages;

pub(super) fn decode<M: prost::Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|error| invalid!("the HLO is malformed: {error}"))
}

/// An instruction within its computation. Some writers put the computation's id in 32 more bits,
/// which decoding drops.
pub(super) type Id = u32;

messages! {
    Module {
        1 => name: String as (string),
        3 => computations: Vec<Bytes> as (bytes = "bytes", repeated),
        4 => program_shape: Bytes as (bytes = "bytes"),
        6 => entry: i64 as (int64),
        8 => aliases: Aliases as (message, required),
        18 => donors: Donors as (message, required),
    }
    ModuleWithConfig {
        1 => module: Bytes as (bytes = "bytes"),
        2 => config: Config as (message, required),
    }
    Config {
        1 => program_shape: Bytes as (bytes = "bytes"),
        4 => replicas: i64 as (int64),
        5 => partitions: i64 as (int64),
    }
    Aliases {
        1 => entries: Vec<Alias> as (message, repeated),
    }
    Alias {
        1 => result_path: Vec<i64> as (int64, repeated),
        2 => parameter: i64 as (int64),
        3 => parameter_path: Vec<i64> as (int64, repeated),
    }
    Donors {
        1 => entries: Vec<Donor> as (message, repeated),
    }
    Donor {
        1 => parameter: i64 as (int64),
        2 => parameter_path: Vec<i64> as (int64, repeated),
    }
    Computation {
        2 => instructions: Vec<Bytes> as (bytes = "bytes", repeated),
        5 => id: i64 as (int64),
        6 => root: Id as (uint32),
    }
    /// Enough of an instruction to tell whether it is needed.
    Outline {
        2 => opcode: Bytes as (bytes = "bytes"),
        9 => parameter_number: i64 as (int64),
        35 => id: Id as (uint32),
        36 => operands: Vec<Id> as (uint32, repeated),
        65 => has_side_effect: bool as (bool),
    }
    Instruction {
        2 => opcode: String as (string),
        3 => shape: Shape as (message, required),
        7 => metadata: Metadata as (message, required),
        8 => literal: Bytes as (bytes = "bytes"),
        13 => tuple_index: i64 as (int64),
        14 => dimensions: Vec<i64> as (int64, repeated),
        15 => window: Window as (message, required),
        16 => convolution: ConvolutionAxes as (message, required),
        17 => slices: Vec<Slice> as (message, repeated),
        18 => exponent_bits: i64 as (int64),
        19 => mantissa_bits: i64 as (int64),
        20 => slice_sizes: Vec<i64> as (int64, repeated),
        21 => padding: Padding as (message, required),
        23 => distribution: i64 as (int64),
        24 => epsilon_bits: u32 as (fixed32),
        25 => feature_index: i64 as (int64),
        26 => channel: i64 as (int64),
        28 => target: String as (string),
        30 => dot: DotAxes as (message, required),
        31 => fft_type: i64 as (int64),
        32 => fft_length: Vec<i64> as (int64, repeated),
        33 => gather: IndexAxes as (message, required),
        38 => callees: Vec<i64> as (int64, repeated),
        43 => backend_config: Bytes as (bytes = "bytes"),
        47 => is_host_transfer: bool as (bool),
        48 => scatter: IndexAxes as (message, required),
        50 => feature_groups: i64 as (int64),
        51 => precision: Precision as (message, required),
        52 => source_target_pairs: Vec<Bytes> as (bytes = "bytes", repeated),
        58 => batch_groups: i64 as (int64),
        59 => triangular_solve: TriangularSolve as (message, required),
        62 => cholesky: Cholesky as (message, required),
        63 => comparison_direction: String as (string),
        70 => rng_algorithm: i64 as (int64),
        72 => comparison_type: String as (string),
        81 => k: i64 as (int64),
        85 => largest: bool as (bool),
        102 => comparison_order: String as (string),
    }
    Shape {
        2 => element: i64 as (int64),
        3 => extents: Vec<i64> as (int64, repeated),
        4 => members: Vec<Shape> as (message, repeated),
        5 => layout: Layout as (message, required),
        6 => is_dynamic: Vec<bool> as (bool, repeated),
    }
    Layout {
        1 => minor_to_major: Vec<i64> as (int64, repeated),
    }
    Metadata {
        2 => name: Bytes as (bytes = "bytes"),
        3 => file: Bytes as (bytes = "bytes"),
        4 => line: i64 as (int64),
    }
    Window {
        1 => axes: Vec<WindowAxis> as (message, repeated),
    }
    WindowAxis {
        1 => size: i64 as (int64),
        2 => stride: i64 as (int64),
        3 => low: i64 as (int64),
        4 => high: i64 as (int64),
        5 => dilation: i64 as (int64),
        6 => base_dilation: i64 as (int64),
        7 => is_reversed: bool as (bool),
    }
    ConvolutionAxes {
        3 => kernel_input: i64 as (int64),
        4 => kernel_output: i64 as (int64),
        6 => kernel_spatial: Vec<i64> as (int64, repeated),
        7 => input_batch: i64 as (int64),
        8 => input_feature: i64 as (int64),
        9 => output_batch: i64 as (int64),
        10 => output_feature: i64 as (int64),
        11 => input_spatial: Vec<i64> as (int64, repeated),
        12 => output_spatial: Vec<i64> as (int64, repeated),
    }
    Slice {
        1 => start: i64 as (int64),
        2 => limit: i64 as (int64),
        3 => stride: i64 as (int64),
    }
    Padding {
        1 => axes: Vec<PaddingAxis> as (message, repeated),
    }
    PaddingAxis {
        1 => low: i64 as (int64),
        2 => high: i64 as (int64),
        3 => interior: i64 as (int64),
    }
    Precision {
        1 => operands: Vec<i64> as (int64, repeated),
        2 => algorithm: i64 as (int64),
    }
    DotAxes {
        1 => lhs_contracting: Vec<i64> as (int64, repeated),
        2 => rhs_contracting: Vec<i64> as (int64, repeated),
        3 => lhs_batch: Vec<i64> as (int64, repeated),
        4 => rhs_batch: Vec<i64> as (int64, repeated),
    }
    /// A gather's and a scatter's, whose fields correspond.
    IndexAxes {
        1 => window: Vec<i64> as (int64, repeated),
        2 => collapsed: Vec<i64> as (int64, repeated),
        3 => indexed: Vec<i64> as (int64, repeated),
        4 => component: i64 as (int64),
        5 => operand_batch: Vec<i64> as (int64, repeated),
        6 => index_batch: Vec<i64> as (int64, repeated),
    }
    TriangularSolve {
        1 => left: bool as (bool),
        2 => lower: bool as (bool),
        3 => unit_diagonal: bool as (bool),
        4 => transpose: i64 as (int64),
    }
    Cholesky {
        1 => lower: bool as (bool),
    }
}
